"""With its choices fixed, each step is within a level of the library that it stands for."""

import io

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from images import encode, photo
from PIL import Image, ImageFilter, ImageOps
from timm.data import auto_augment
from timm.data import transforms as timm_transforms
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2
from transforming import hard_images, noise, ours, png, python_ops, theirs

import headrace as hr

FILL = (250, 10, 128)
SMOOTH = [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC]


def assert_within_a_level(transform, images=None, level=1):
    for image in images or hard_images():
        got, expected = ours(transform, image), theirs(transform, image)
        assert got.shape == expected.shape
        assert np.abs(got - expected).mean() < level, (transform, image)


def fixed(name, *args, pil_only=False, **options):
    return pytest.param(name, args, options, pil_only, id=f"{name}{args}{options}")


FIXED = [
    *(
        fixed("Resize", size, mode, pil_only=mode in (Mode.BOX, Mode.HAMMING, Mode.LANCZOS))
        for mode in Mode
        for size in [30, (150, 19)]
    ),
    fixed("Resize", 40, max_size=45),
    fixed("RandomResizedCrop", (30, 50), (2, 2), (2, 2), Mode.BICUBIC),
    fixed("CenterCrop", 30),
    fixed("CenterCrop", (100, 37)),
    fixed("Pad", (3, 5), 77),
    fixed("Pad", (1, -2, 3, 4), FILL, pil_only=True),
    *(fixed("Pad", (9, 2, 0, 30), padding_mode=mode) for mode in ["edge", "reflect", "symmetric"]),
    fixed("Pad", 200, padding_mode="reflect", pil_only=True),
    fixed("RandomHorizontalFlip", 1),
    fixed("RandomVerticalFlip", 1),
    *(
        fixed("ColorJitter", **{name: (factor, factor)})
        for name in ["brightness", "contrast", "saturation"]
        for factor in [0.35, 1.95]
    ),
    *(fixed("ColorJitter", hue=(turn, turn)) for turn in [-0.5, -0.07, 0.002, 0.3]),
    fixed("Grayscale", 3),
    fixed("RandomGrayscale", 1),
    fixed("RandomInvert", 1),
    fixed("RandomPosterize", 3, 1),
    fixed("RandomSolarize", 115, 1),
    fixed("RandomSolarize", 114.5, 1),
    fixed("RandomAdjustSharpness", 0.1, 1),
    fixed("RandomAdjustSharpness", 1.9, 1),
    fixed("RandomAutocontrast", 1),
    fixed("RandomEqualize", 1),
    *(fixed("GaussianBlur", taps, sigma) for taps, sigma in [(9, 0.1), (9, 2), ((23, 3), 0.7)]),
    *(
        case
        for mode in SMOOTH
        for pil in [mode == Mode.BICUBIC]
        for case in [
            fixed("RandomRotation", (-27, -27), mode, fill=FILL, pil_only=pil),
            fixed("RandomRotation", (131, 131), mode, center=(10, 20), pil_only=pil),
            fixed("RandomRotation", (33, 33), mode, expand=True, pil_only=True),
            fixed("RandomRotation", (90, 90), mode, expand=True, pil_only=True),
            fixed(
                "RandomAffine", (9, 9), None, (0.8, 0.8), (5, 5, -20, -20), mode, 9, pil_only=pil
            ),
        ]
    ),
]


@pytest.mark.parametrize(("name", "args", "options", "pil_only"), FIXED)
def test_a_torchvision_step_with_fixed_choices(name, args, options, pil_only):
    for library in (v1, v2):
        step = getattr(library, name)(*args, **options)
        assert_within_a_level(step)
        on_tensors = library.Compose([library.PILToTensor(), step])
        if library is v1 and "Resize" in name and Mode.BICUBIC in args:  # It resizes floats.
            assert python_ops(on_tensors, photo(9, 9)) == [name]
        elif not pil_only:
            assert_within_a_level(on_tensors)


def test_hue_is_pillows_on_every_flat_colour():
    """One step of its 8-bit hue is six levels, so ties must fall the same way."""
    levels = np.arange(0, 256, 5, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(len(levels), -1, 3)
    step = v1.ColorJitter(hue=(0.1, 0.1))
    image = Image.fromarray(colours)
    assert np.abs(ours(step, image) - theirs(step, image)).mean(axis=1).max() <= 1


@pytest.mark.parametrize("name", sorted(auto_augment.NAME_TO_OP.keys() - {"GaussianBlurRand"}))
def test_an_operation_of_timm_with_a_fixed_magnitude(name):
    moves = name.startswith(("Rotate", "Shear", "Translate"))
    for mode in [Image.NEAREST, Image.BILINEAR, Image.BICUBIC][: 3 if moves else 1]:
        for magnitude in (0, 3, 7.5, 10):
            hparams = {"img_mean": FILL, "translate_const": 21, "interpolation": mode}
            op = auto_augment.AugmentOp(name, 1, magnitude, hparams)
            for image in hard_images()[:5:2]:
                # Some take a random sign, and both must come.
                differences = np.abs(ours(op, image, 8)[:, None] - theirs(op, image, 8))
                means = differences.mean(axis=(2, 3, 4))
                assert max(means.min(axis=0).max(), means.min(axis=1).max()) < 1, (mode, magnitude)


@pytest.mark.parametrize("sigma", [0, 0.1, 0.9, 2, 30])
def test_box_blur_is_pillows_gaussian_blur(sigma):
    transform = hr.Compose([hr.steps.box_blur(sigma)], dtype="uint8")
    for image in hard_images():
        expected = theirs(lambda image: image.filter(ImageFilter.GaussianBlur(sigma)), image)
        assert np.abs(ours(transform, image) - expected).mean() < 1


ONE_LEVEL = 1 / 255 / 0.229


@pytest.mark.parametrize(
    "config",
    [
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"crop_mode": "squash", "interpolation": "lanczos"},
        {"crop_mode": "border", "crop_border_pixels": 3},
        {"input_size": (3, 40, 56)},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_timms_evaluation(config):
    transform = timm.data.create_transform(**{"input_size": 48} | config)
    assert_within_a_level(transform, level=ONE_LEVEL)


def test_the_evaluation_that_torchvisions_weights_come_with():
    preset = torchvision.models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    assert_within_a_level(preset, [photo(500, 375)], ONE_LEVEL)


def test_shrinking_by_hundreds():
    for size in [(3, 5), (40, 20)]:
        assert_within_a_level(v1.Resize(size, Mode.BICUBIC), [noise(3000, 9), noise(9, 3000)])


@pytest.mark.parametrize(
    ("steps", "level"),
    [
        ([v1.ToTensor()], 1e-6),
        ([v1.PILToTensor(), v1.ConvertImageDtype(torch.bfloat16)], 1e-3),
        ([v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([100], [50])], 1e-5),
        ([v1.ToTensor(), v1.Normalize(0.5, 0.25), v1.Normalize((1, 2, 3), (4, 5, 6))], 1e-5),
        ([v1.ToTensor(), v1.Normalize(0.5, 1), v1.Resize(20), v1.RandomVerticalFlip(1)], 1 / 255),
        ([v1.PILToTensor(), v1.ToPILImage(), v2.RGB(), timm_transforms.ToTensor()], 1e-4),
    ],
)
def test_conversions(steps, level):
    transform = v1.Compose(steps)
    assert_within_a_level(transform, level=level)
    image = photo(9, 9)
    assert hr.decode([png(image)], transform).dtype == transform(image).dtype


@pytest.mark.parametrize("orientation", range(1, 9))
def test_steps_see_the_upright_image(orientation):
    image = photo(403, 301)
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encode(image, quality=95, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    crops = [v1.Pad((-40, -3, -11, -70)), v1.RandomVerticalFlip(1)]
    for mode, scaled in [(Mode.BICUBIC, False), (Mode.NEAREST, False), (Mode.BICUBIC, True)]:
        steps = [*crops, v1.Resize((31, 45), mode)]
        transform = hr.Compose(steps, dtype="uint8", exif_orientation=True, scaled_decode=scaled)
        difference = hr.decode([file], transform).numpy() - theirs(v1.Compose(steps), upright)
        assert np.abs(difference).mean() < (2 if scaled else 1)
