"""The random choices of native steps have the distributions of the library's own.

Both sides are seeded, and only their outputs are compared.
"""

import numpy as np
import pytest
import timm.data
from images import photo
from PIL import Image
from scipy import stats
from timm.data import auto_augment, random_erasing
from timm.data import transforms as timm_transforms
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2
from transforming import ours, theirs

DRAWS = 1200
SIGNIFICANCE = 1e-4
IMAGE = photo(36, 28)
FILL = (250, 10, 128)


def ramps(width, height):
    """A pixel's red and green tell where it was."""
    x, y = np.meshgrid(np.linspace(1, 255, width), np.linspace(1, 255, height))
    return Image.fromarray(np.dstack([x, y, np.full_like(x, 99)]).astype(np.uint8))


def features(images):
    height, width = images.shape[2:]
    corners = images[:, :2, :: height - 1, :: width - 1].reshape(len(images), -1)
    middle = images[:, :, height // 2, width // 2]
    spans = (images[:, :2, -1, -1] - images[:, :2, 0, 0]).T
    roughness = [np.abs(np.diff(images, axis=axis)).mean(axis=(1, 2, 3)) for axis in (2, 3)]
    means, deviations = images.mean(axis=(2, 3)).T, images.std(axis=(2, 3)).T
    return [*corners.T, *middle.T, *spans, *roughness, *means, *deviations]


def assert_same_distribution(transform, image=IMAGE, level=1):
    got, expected = ours(transform, image, 4 * DRAWS), theirs(transform, image, DRAWS)
    assert got.shape[1:] == expected.shape[1:]
    blur = np.random.default_rng(0)
    for number, pair in enumerate(zip(features(got), features(expected), strict=True)):
        # Without noise, a fraction of a level would part values that are otherwise the same.
        a, b = (values + blur.normal(0, level, len(values)) for values in pair)
        assert stats.ks_2samp(a, b).pvalue > SIGNIFICANCE, f"feature {number}"


def assert_same_outcomes(transform, image=IMAGE):
    """For a transform with few: each is within a level of the library's, and as frequent."""
    draws = (ours(transform, image, DRAWS), theirs(transform, image, DRAWS))
    kinds, counts = [], []
    for side, images in enumerate(draws):
        outcomes = {}
        for each in images:
            outcomes.setdefault(each.tobytes(), []).append(each)
        for same in outcomes.values():
            near = [i for i, kind in enumerate(kinds) if np.abs(kind - same[0]).mean() < 1]
            if not near:
                kinds.append(same[0])
                counts.append([0, 0])
            counts[near[0] if near else -1][side] += len(same)
    assert len(kinds) > 1
    assert all(min(pair) > 0 or max(pair) < 10 for pair in counts), counts
    assert stats.chi2_contingency(counts).pvalue > SIGNIFICANCE


LIBRARIES = pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])


@LIBRARIES
@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.RandomResizedCrop(20),
        lambda t: t.RandomResizedCrop((12, 20), (0.6, 1), (0.4, 1)),
        lambda t: t.RandomCrop((50, 30), (1, 2, 3, 4), pad_if_needed=True, fill=200),
        lambda t: t.RandomRotation((-10, 70)),
        lambda t: t.RandomAffine(20, (0.1, 0.3), (0.7, 1.5), (-9, 20, 0, 15)),
    ],
)
def test_random_geometry(library, make):
    assert_same_distribution(make(library), ramps(48, 36))


@LIBRARIES
@pytest.mark.parametrize(
    "make", [lambda t: t.ColorJitter(0.4, 0.6, 0.9, 0.2), lambda t: t.GaussianBlur(5)]
)
def test_random_colour(library, make):
    assert_same_distribution(make(library))


@LIBRARIES
@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.Compose([t.RandomHorizontalFlip(0.3), t.RandomVerticalFlip(0.6)]),
        lambda t: t.RandomApply([t.RandomInvert(), t.RandomGrayscale(0.2)], 0.7),
        lambda t: t.RandomChoice(
            [t.RandomInvert(1), t.RandomEqualize(), t.Grayscale(3)], [1, 5, 2]
        ),
        lambda t: t.RandomOrder([t.RandomInvert(1), t.RandomSolarize(99, 1), t.Grayscale(3)]),
        lambda t: t.RandAugment(1),
        lambda t: t.RandAugment(1, 20, interpolation=Mode.BICUBIC, fill=FILL),
        lambda t: t.Compose([t.PILToTensor(), t.RandAugment(1, 14, 19, Mode.BILINEAR)]),
        lambda t: t.TrivialAugmentWide(3, Mode.BILINEAR),
        lambda t: t.AutoAugment(),
        lambda t: t.AutoAugment(t.AutoAugmentPolicy.SVHN, fill=FILL),
    ],
)
def test_choices_among_steps(library, make):
    assert_same_outcomes(make(library))


@LIBRARIES
def test_rand_augment_of_several_operations(library):
    assert_same_distribution(library.RandAugment(3, 15))


@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "rand-m7-mstd101-n3-p0.9",
        "rand-m14-mmax20-mstd4-tweights",
        "3a",
        "v0",
    ],
)
def test_timms_policies(config):
    make = auto_augment.rand_augment_transform
    if not config.startswith("rand"):
        make = auto_augment.auto_augment_transform
    assert_same_distribution(make(config, {"img_mean": FILL, "translate_const": 12}))


def test_timm_chooses_operations_and_interpolations_as_often():
    assert_same_outcomes(auto_augment.rand_augment_transform("rand-m6-n1-p0.8-inc1"))


@pytest.mark.parametrize("deviation", [2, float("inf")])
def test_timms_noise_on_a_magnitude(deviation):
    assert_same_distribution(
        auto_augment.AugmentOp("Brightness", 1, 8, {"magnitude_std": deviation})
    )


@pytest.mark.parametrize("mode", ["rrc", "rkrc", "rkrr"])
def test_timms_training_crops(mode):
    transform = timm.data.create_transform(
        24, is_training=True, train_crop_mode=mode, color_jitter=None, normalize=False
    )
    assert_same_distribution(transform, ramps(48, 36))


def test_timm_pads_at_random():
    assert_same_distribution(timm_transforms.RandomCropOrPad((40, 30), fill=9), ramps(48, 36))


NORMALIZE = v1.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))


@pytest.mark.parametrize(
    "steps",
    [
        [NORMALIZE, v1.RandomErasing(0.7, value=(3, -3, 5))],
        [v2.RandomErasing(0.9, (0.2, 0.9), (1, 6), "random"), NORMALIZE],
        [v1.RandomErasing(), NORMALIZE],
        [NORMALIZE, random_erasing.RandomErasing(0.8, mode="pixel", max_count=3, device="cpu")],
        [NORMALIZE, random_erasing.RandomErasing(1, min_area=0.2, mode="rand", device="cpu")],
    ],
)
def test_erasing(steps):
    assert_same_distribution(v1.Compose([v1.ToTensor(), *steps]), ramps(24, 18), level=0.01)


def test_the_noise_of_erasing_is_normal_and_independent():
    erase = v1.RandomErasing(1, (0.9, 0.9), (1, 1), "random")
    image = ours(v1.Compose([v1.ToTensor(), erase]), Image.new("RGB", (200, 200)))[0]
    noise = image[:, 11:-11, 11:-11]
    assert stats.kstest(noise.ravel(), "norm").pvalue > SIGNIFICANCE
    for axis in range(3):
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 0.015


def test_a_wrong_distribution_is_noticed(monkeypatch):
    monkeypatch.setattr(v1.RandomRotation, "get_params", lambda self, degrees: 0.0)
    with pytest.raises(AssertionError, match="feature"):
        assert_same_distribution(v1.RandomRotation(5), ramps(48, 36))
