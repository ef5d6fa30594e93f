"""Transforms in the loader: their objects, Python steps, views and our own steps."""

import gc
import logging
import pickle
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import timm.data
import torch
from images import WRITERS, photo, write_folders
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from transforming import png, python_ops, theirs

import headrace as hr
from headrace import steps

COUNT = 12
PHOTOS = [photo(60 + 3 * i, 70 - i, i) for i in range(COUNT)]
FILES = [png(image) for image in PHOTOS]
SHRINK = v1.Resize((16, 20), v1.InterpolationMode.BICUBIC)
NORMALIZE = v1.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_folders(root, COUNT, FILES.__getitem__)
    return root


def in_order(source, transform, **options):
    loader = hr.ImageLoader(source, COUNT, transform, **{"shuffle": False, "threads": 2} | options)
    (batch,) = loader
    return batch.images, loader.stats()["python_ops"]


def deit():
    return timm.data.create_transform(
        32, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    )


class Mirror(v1.RandomHorizontalFlip):
    def forward(self, image):
        return v1.functional.vflip(image)


def test_timms_transform_runs_natively_and_gives_tensors(folder):
    loader = hr.ImageLoader(folder, 5, deit())
    batches = list(loader)
    assert [batch.images.shape for batch in batches] == [(n, 3, 32, 32) for n in (5, 5, 2)]
    assert all(isinstance(each, torch.Tensor) for each in batches[0])
    assert loader.stats()["python_ops"] == []


@pytest.mark.parametrize(
    "transform",
    [deit(), v1.Compose([SHRINK, v1.AugMix(), v1.RandomPerspective(), v1.ColorJitter(0.5)])],
    ids=["native", "python"],
)
def test_only_seed_epoch_and_index_decide_a_row(folder, transform):
    state = torch.get_rng_state()
    expected = hr.decode(FILES, transform, seed=3, epoch=1, threads=1)
    loader = hr.ImageLoader(folder, 5, pickle.loads(pickle.dumps(transform)), seed=3, threads=4)
    first, second = ([(batch.images, batch.indices) for batch in loader] for _ in range(2))
    assert all(images.equal(expected[indices]) for images, indices in second)
    assert not any(images.equal(expected[indices]) for images, indices in first)
    assert torch.get_rng_state().equal(state)


def test_crop_and_flip_is_the_same_kernel_as_ours():
    transform = v1.Compose([v1.Resize(32), v1.CenterCrop(24), v1.PILToTensor()])
    expected = hr.decode(FILES, hr.EvalTransform(24, resize=32, dtype="uint8"))
    assert np.array_equal(hr.decode(FILES, transform), expected)


def with_attribute(step, name, value):
    setattr(step, name, value)
    return step


def with_hook(step):
    step.register_forward_hook(lambda module, inputs, output: output.rotate(180))
    return step


@pytest.mark.parametrize(
    ("items", "names"),
    [
        ([SHRINK, Mirror(), v1.RandomInvert(1), v1.ToTensor()], ["Mirror"]),
        ([lambda image: image.crop((3, 3, 40, 50)), SHRINK, v1.ToTensor()], ["<lambda>"]),
        ([SHRINK, v1.RandomApply([Mirror()], 1), v1.ToTensor()], ["RandomApply(Mirror)"]),
        ([SHRINK, with_attribute(v1.RandomInvert(1), "newer", 1)], ["RandomInvert"]),
        ([SHRINK, with_hook(v2.RandomInvert(1))], ["RandomInvert"]),
        ([v1.PILToTensor(), v1.Resize((9, 9), antialias=False), v1.RandomInvert(1)], ["Resize"]),
        ([SHRINK, v1.ToTensor(), NORMALIZE, v1.Lambda(lambda x: x[1:].half())], ["Lambda"]),
        ([SHRINK, v1.Grayscale(), v1.ToTensor()], ["Grayscale", "ToTensor"]),
        (
            [SHRINK, v1.ToTensor(), v1.RandomSolarize(2 / 3, 0), NORMALIZE],
            ["RandomSolarize", "Normalize"],
        ),
    ],
)
def test_what_has_no_native_step_runs_in_python_and_is_named(folder, caplog, items, names):
    transform = v1.Compose(items)
    with caplog.at_level(logging.WARNING, "headrace"):
        images, named = in_order(folder, transform)
    assert named == names
    assert [record.getMessage().rpartition(": ")[2] for record in caplog.records] == [
        ", ".join(names)
    ]
    expected = np.concatenate([theirs(transform, image) for image in PHOTOS])
    assert images.shape == expected.shape
    assert np.abs(images.float().numpy() - expected).mean() < np.ptp(expected) / 255


def test_a_python_step_gets_the_type_that_it_expects_off_the_training_thread(folder):
    seen = []

    def note(image):
        seen.append((type(image), getattr(image, "dtype", None), threading.get_ident()))
        return image

    floats = v2.ToDtype(torch.float32, scale=True)
    loader = hr.ImageLoader(
        folder, COUNT, v2.Compose([SHRINK, note, v2.ToImage(), note, floats, note]), threads=1
    )
    seen.clear()
    list(loader)
    forms = [
        (Image.Image, None),
        (tv_tensors.Image, torch.uint8),
        (tv_tensors.Image, torch.float32),
    ]
    assert [each[:2] for each in seen] == forms * COUNT
    assert threading.get_ident() not in {each[2] for each in seen}


def test_a_python_step_uses_one_of_torchs_threads_and_leaves_the_rest(folder):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        images, _ = in_order(folder, lambda image: torch.tensor(torch.get_num_threads()))
        assert (images.tolist(), torch.get_num_threads()) == ([1] * COUNT, 3)
    finally:
        torch.set_num_threads(before)


def test_a_transform_for_tensors_is_given_them(folder):
    tail = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])]
    shrink = v2.Resize(SHRINK.size, SHRINK.interpolation)
    for items, names in [
        ([shrink, *tail], []),
        ([shrink, tail[0]], []),
        ([torch.clone, shrink], ["clone"]),
        (
            [SHRINK, *tail],
            ["Resize"],
        ),  # Outside v2, a tensor's bicubic resize rounds in its own way.
    ]:
        images, named = in_order(folder, v2.Compose(items))
        expected = v2.Compose([v2.PILToTensor(), *items])(PHOTOS[0])
        assert (named, images.dtype) == (names, expected.dtype)
        assert (images[0].float() - expected).abs().mean() < expected.max() / 200


def test_a_step_that_only_sometimes_leaves_rgb_takes_the_rest_with_it(folder):
    def grey_if_narrow(image):
        return image.convert("L") if image.width < 70 else image

    transform = v1.Compose([grey_if_narrow, SHRINK, v2.RGB(), v1.PILToTensor()])
    images, named = in_order(folder, transform)
    assert named == ["grey_if_narrow", "Resize", "RGB", "PILToTensor"]
    assert (images - torch.stack([transform(each) for each in PHOTOS]).float()).abs().mean() < 1


def test_a_function_may_give_lists_and_dicts(folder):
    def crops(image):
        corner = np.asarray(image)[:3, :5]
        return {"crops": (corner, corner[0] / 2), "width": image.width}

    loader = hr.ImageLoader(folder, 7, crops, shuffle=False)
    images = list(loader)[1].images
    assert images["width"].tolist() == [image.width for image in PHOTOS[7:]]
    for place, got in enumerate(images["crops"]):
        assert np.array_equal(got, [crops(image)["crops"][place] for image in PHOTOS[7:]])


def test_a_failing_python_step_names_the_image_and_can_be_replaced(folder):
    def picky(image):
        if image.width == PHOTOS[4].width:
            raise ValueError("not this one")
        return image

    transform = v1.Compose([picky, SHRINK])
    with pytest.raises(hr.InvalidDataError, match=r"00004.png: picky raised ValueError: not this"):
        in_order(folder, transform)
    (batch,) = hr.ImageLoader(folder, COUNT, transform, shuffle=False, on_error="replace")
    assert batch.replaced.nonzero().ravel().tolist() == [4]


@pytest.mark.parametrize("kind", WRITERS)
def test_images_of_one_size_need_no_resize(tmp_path, kind):
    WRITERS[kind](tmp_path, COUNT, content=lambda i: png(photo(10, 8, i)))
    images, _ = in_order(tmp_path, v1.PILToTensor())
    assert images[5].equal(v1.PILToTensor()(photo(10, 8, 5)))


@pytest.mark.parametrize("transform", [v1.Resize(20), lambda image: np.asarray(image)])
def test_images_that_end_in_other_sizes_are_refused(folder, transform):
    with pytest.raises(
        hr.InvalidDataError, match=r"00001.png: the transform .* but the batch holds"
    ):
        in_order(folder, transform)


def test_a_loader_in_a_cycle_with_its_python_step_is_collected(folder):
    class Owner:
        def step(self, image):
            return image

    owner = Owner()
    owner.loader = hr.ImageLoader(folder, 2, v1.Compose([SHRINK, owner.step]))
    next(iter(owner.loader))
    gone = weakref.ref(owner)
    owner.loader.close()
    del owner
    gc.collect()
    assert gone() is None


def test_a_program_without_torch_can_exit_while_a_python_step_runs(folder):
    program = f"""
import sys, time, headrace as hr
slow = lambda image: time.sleep(0.05) or image
loader = hr.ImageLoader({str(folder)!r}, 1, hr.Compose([slow, hr.steps.resize(8)]))
print(type(next(iter(loader)).images).__name__, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ndarray False\n")
    assert len(done.stderr.splitlines()) == 1


def test_views_draw_apart_from_one_decode(folder):
    wide = v1.Compose([v1.RandomResizedCrop(24), v1.ToTensor()])
    odd = hr.Compose([steps.resize((3, 5), "bicubic")], dtype="uint8", layout="NHWC")
    views = hr.Views(
        [wide, wide, odd, hr.EvalTransform(8, resize=9), v1.Compose([SHRINK, Mirror()])]
    )
    loader = hr.ImageLoader(folder, 7, views, shuffle=False)
    images = list(loader)[1].images
    assert [each.shape[1:] for each in images[:4]] == [(3, 24, 24)] * 2 + [(3, 5, 3), (3, 8, 8)]
    assert not images[0].equal(images[1])
    for view, got in list(zip(views.views, images, strict=True))[2:]:
        assert np.abs(got.numpy() - np.asarray(hr.decode(FILES[7:], view), float)).max() <= 0.04
    again = hr.decode(FILES[7:], views, seed=0, indices=range(7, COUNT))
    assert all(a.equal(b) for a, b in zip(images, again, strict=True))
    assert loader.stats()["python_ops"] == ["Mirror"]


def test_our_steps_compose_with_theirs():
    own = [steps.resize((16, 20), "bicubic"), steps.invert(), steps.hue(0.2)]
    transform = hr.Compose(own, mean=NORMALIZE.mean, std=NORMALIZE.std)
    got = hr.decode(FILES, pickle.loads(pickle.dumps(transform)))
    assert isinstance(got, np.ndarray)
    mixed = hr.Compose(
        [SHRINK, steps.invert(), v2.ColorJitter(hue=(0.2, 0.2)), v1.ToTensor(), NORMALIZE]
    )
    assert python_ops(mixed, PHOTOS[0]) == []
    assert np.allclose(got, hr.decode(FILES, mixed), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
def test_erasing_writes_the_same_place_in_each_type_and_layout(dtype):
    erase = [steps.resize(20), steps.brightness(0), steps.erase(value=(1, 2, 3))]
    plain = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    expected = hr.decode(FILES, hr.Compose(erase, **plain), seed=0)
    assert np.unique(expected[:, 2]).tolist() == [0, 3]
    got = hr.decode(FILES, hr.Compose(erase, **plain, dtype=dtype, layout="NHWC"), seed=0)
    assert np.array_equal(got.astype(np.float32).transpose(0, 3, 1, 2), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: steps.hue((0, 0.7)), "hue can be 0.7; keep it from -0.5 to 0.5"),
        (lambda: steps.brightness(float("nan")), "give finite numbers"),
        (lambda: steps.resize(0), "a side can be 0"),
        (lambda: steps.resize(8, "cubic"), "unknown interpolation 'cubic'; choose from nearest"),
        (lambda: steps.rotate(5, "lanczos"), "take nearest, bilinear or bicubic"),
        (lambda: steps.pad(1, fill=300), "wrong type or range in pad"),
        (lambda: steps.gaussian_blur(4), "give an odd number"),
        (lambda: steps.random_choice([steps.invert()], [0]), "cannot choose among 1"),
        (lambda: steps.random_apply([SHRINK]), "a Resize cannot be part of a step"),
        (lambda: hr.Compose([steps.resize(8), steps.erase(), steps.invert()]), "put erase last"),
        (lambda: hr.Compose([SHRINK, v1.ToTensor(), steps.invert()]), "has become floats"),
        (lambda: hr.Compose([SHRINK, v1.ToTensor()], mean=(0, 0, 0)), "cannot apply mean"),
        (lambda: hr.Views([]), "at least one"),
        (lambda: hr.Views([hr.Views([SHRINK])]), "a Views is not a step"),
        (lambda: hr.Views([hr.EvalTransform(max_pixels=n) for n in (8, 9)]), "share one decode"),
        (lambda: "train", "a str is not a step"),
        (lambda: lambda image: 1 / 0, "fails on an image of 60 x 70 pixels: <lambda> raised Zero"),
    ],
)
def test_a_bad_transform_is_refused_before_any_image(folder, make, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.ImageLoader(folder, 2, make())


def test_a_step_that_would_make_a_huge_image_is_refused_unless_a_crop_follows():
    thin = [png(Image.new("RGB", (1, 60000), "red"))]
    crop = steps.center_crop(8)
    grow = steps.resize_within(4000, interpolation="bicubic")
    assert hr.decode(thin, hr.Compose([grow, crop], dtype="uint8"))[0, :, 4, 4].tolist() == [
        255,
        0,
        0,
    ]
    with pytest.raises(hr.InvalidDataError, match=r"past the limit of .*; raise max_pixels"):
        hr.decode(thin, hr.Compose([grow, steps.invert(), crop]))
