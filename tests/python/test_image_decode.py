"""Decoding and the transforms, against PIL and torchvision."""

import io
import pickle
import struct
import zlib

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch
from images import encode, photo
from PIL import Image, ImageOps
from torchvision.transforms import v2

import headrace as hr

pytestmark = pytest.mark.usefixtures("one_torch_thread")

LEVELS = {"dtype": "uint8", "layout": "NHWC"}
SIZES = [(500, 375), (333, 500), (224, 224), (97, 61), (903, 711), (17, 700), (1, 1)]
FORMATS = {
    "4:4:4": lambda image: encode(image, quality=95, subsampling=0),
    "4:2:2": lambda image: encode(image, subsampling=1, optimize=True),
    "4:2:0": lambda image: encode(image, subsampling=2),
    "restarts": lambda image: encode(image, restart_marker_blocks=5),
    "progressive": lambda image: encode(image, progressive=True),
    "grey": lambda image: encode(image.convert("L")),
    "cmyk": lambda image: encode(image.convert("CMYK")),
    "rgb": lambda image: encode(image, keep_rgb=True),
    "png": lambda image: encode(image, "PNG", compress_level=1),
    "png alpha": lambda image: encode(with_alpha(image), "PNG", compress_level=1),
    "png palette": lambda image: encode(image.convert("P"), "PNG", compress_level=1),
    "png grey": lambda image: encode(image.convert("LA"), "PNG", compress_level=1),
    "webp": lambda image: encode(image, "WEBP", method=0),
    "webp lossless": lambda image: encode(with_alpha(image), "WEBP", lossless=True, method=0),
    "gif": lambda image: encode(image.convert("P"), "GIF"),
    "bmp": lambda image: encode(image, "BMP"),
}


def with_alpha(image):
    return Image.merge("RGBA", [*image.split(), image.getchannel(0)])


def opened(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


def mean_error(ours, theirs):
    """In levels, between a row of NHWC and a CHW tensor."""
    return np.abs(ours - theirs.permute(1, 2, 0).numpy().astype(float)).mean()


def evaluated(image, size=224, resize=256):
    return v2.CenterCrop(size)(v2.Resize(resize)(v2.functional.pil_to_tensor(image)))


@pytest.fixture(scope="module")
def photos():
    return [photo(*size, seed=seed) for seed, size in enumerate(SIZES)]


@pytest.mark.parametrize("format", FORMATS)
def test_both_transforms_are_within_a_level_of_torchvision(photos, format):
    files = [FORMATS[format](image) for image in photos]
    images = [opened(file) for file in files]
    for ours, image in zip(hr.decode(files, hr.EvalTransform(**LEVELS)), images, strict=True):
        assert mean_error(ours, evaluated(image)) <= 0.5, image.size

    train = hr.TrainTransform(**LEVELS)
    for epoch in range(2):
        batch = hr.decode(files, train, seed=3, epoch=epoch)
        for index, image in enumerate(images):
            crop = train.crop(*image.size, seed=3, epoch=epoch, index=index)
            box = crop.top, crop.left, crop.height, crop.width
            theirs = v2.functional.resized_crop(
                v2.functional.pil_to_tensor(image), *box, [224, 224]
            )
            theirs = theirs.flip(-1) if crop.flip else theirs
            assert mean_error(batch[index], theirs) <= 0.5, (image.size, crop)


@pytest.mark.parametrize("format", FORMATS)
def test_an_image_that_is_not_resized_has_the_pixels_that_pil_gives(format):
    file = FORMATS[format](photo(75, 64))
    (ours,) = hr.decode([file], hr.EvalTransform((64, 64), resize=64, **LEVELS))
    difference = np.abs(ours.astype(int) - np.asarray(opened(file))[:, 6:70])
    assert difference.max() <= (1 if format == "cmyk" else 0)


def test_crops_are_distributed_as_torchvisions():
    def summary(boxes):
        left, top, width, height = np.array(boxes, float).T
        measures = [left / 500, top / 200, width * height / 1e5, width / height]
        return np.quantile(measures, [0.1, 0.5, 0.9], axis=1)

    torch.manual_seed(0)
    sampler = v2.RandomResizedCrop(224, scale=(0.05, 1.0), ratio=(0.75, 1.33))
    draws = [sampler.make_params([torch.empty(1, 200, 500)]) for _ in range(2000)]
    theirs = [[draw[key] for key in ("left", "top", "width", "height")] for draw in draws]
    transform = hr.TrainTransform()
    ours = [transform.crop(500, 200, seed=0, epoch=0, index=i) for i in range(2000)]
    assert np.abs(summary([crop[:4] for crop in ours]) - summary(theirs)).max() < 0.04
    assert 0.45 < np.mean([crop.flip for crop in ours]) < 0.55


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_every_type_and_layout_is_the_same_picture(photos, layout):
    files = [encode(photos[0])]
    settings = {"size": (40, 51), "resize": 60, "mean": (0.1, 0.5, 0.7), "std": (0.2, 0.3, 0.9)}
    levels = hr.decode(files, hr.EvalTransform(**settings, **LEVELS))
    expected = (levels / 255 - settings["mean"]) / settings["std"]
    order = (0, 3, 1, 2) if layout == "NCHW" else (0, 1, 2, 3)

    def decoded(dtype):
        return hr.decode(files, hr.EvalTransform(**settings, dtype=dtype, layout=layout))

    assert np.array_equal(decoded(np.uint8), levels.transpose(order))
    assert np.allclose(decoded(torch.float32), expected.transpose(order), atol=1e-5)
    assert np.array_equal(decoded("bfloat16"), decoded("float32").astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_only_on_request(format, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    file = encode(photo(93, 60), format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    for turn, image in [(False, opened(file)), (True, upright)]:
        (ours,) = hr.decode(
            [file], hr.EvalTransform(32, resize=41, exif_orientation=turn, **LEVELS)
        )
        assert mean_error(ours, evaluated(image, 32, 41)) <= 0.5


def test_a_checkerboard_turns_grey():
    board = Image.fromarray((np.indices((999, 999)).sum(0) % 2 * 255).astype(np.uint8))
    batch = hr.decode([encode(board, "PNG")], hr.EvalTransform(**LEVELS))
    assert np.abs(batch - 127.5).max() <= 1.5


def test_scaled_decoding_stays_close():
    files = [encode(photo(1400, 1100), quality=90)]
    for kind in (hr.EvalTransform, hr.TrainTransform):
        exact, scaled = (
            hr.decode(files, kind(scaled_decode=scaled, **LEVELS), seed=1).astype(int)
            for scaled in (False, True)
        )
        assert 0 < np.abs(exact - scaled).mean() < 3


def test_augmentation_follows_seed_epoch_and_index(photos):
    files = [encode(photos[3])] * 3
    transform = pickle.loads(pickle.dumps(hr.TrainTransform(16)))
    batch = hr.decode(files, transform, seed=1)
    assert np.array_equal(hr.decode(files, transform, seed=1, indices=[2, 1, 0]), batch[::-1])
    assert not np.array_equal(batch[0], batch[1])
    assert not np.array_equal(hr.decode(files, transform, seed=1, epoch=1), batch)
    assert not np.array_equal(hr.decode(files, transform), hr.decode(files, transform))


def test_arrow_columns_decode_as_lists_do(photos):
    files = [encode(image) for image in photos[2:4]]
    expected = hr.decode(files)
    columns = [pa.array([b"", *files], kind)[1:] for kind in (pa.binary(), pa.large_binary())]
    columns += [
        pa.array(files, pa.binary_view()),
        pa.chunked_array([files[:1], [], files[1:]]),
        pa.array([{"path": "x", "bytes": file} for file in [b"", *files]])[1:],
        [bytearray(files[0]), memoryview(files[1])],
    ]
    for column in columns:
        assert np.array_equal(hr.decode(column), expected)
    assert hr.decode([]).shape == (0, 3, 224, 224)
    with pytest.raises(hr.InvalidDataError, match="image 1: the file is empty"):
        hr.decode(pa.array([files[0], None]))
    with pytest.raises(hr.InvalidDataError, match="binary column"):
        hr.decode(pa.array([1]))


@pytest.mark.parametrize("format", ["4:2:0", "restarts", "progressive", "png", "webp"])
def test_a_cut_file_is_refused_wherever_the_crop_lies(format):
    file = FORMATS[format](photo(64, 400))
    for share in (0.02, 0.5, 0.97):
        with pytest.raises(hr.InvalidDataError, match="image 0"):
            hr.decode([file[: int(len(file) * share)]])


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "empty"),
        (b"<html>", "starts with '<html>'"),
        (encode(photo(4, 4), "TIFF"), "starts with 'II"),
    ],
)
def test_other_content_is_refused(file, message):
    with pytest.raises(hr.InvalidDataError, match=message):
        hr.decode([file])


def test_a_declared_size_past_the_limit_is_refused():
    jpeg = encode(photo(8, 8))
    frame = jpeg.index(b"\xff\xc0") + 5
    jpeg = jpeg[:frame] + struct.pack(">HH", 60000, 60000) + jpeg[frame + 4 :]
    png = encode(photo(8, 8), "PNG")
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for file in (jpeg, png):
        with pytest.raises(hr.InvalidDataError, match=r"60000 x 60000 .* raise max_pixels"):
            hr.decode([file])
    webp = encode(photo(8, 8), "WEBP")
    assert len(hr.decode([webp], hr.EvalTransform(max_pixels=64))) == 1
    with pytest.raises(hr.InvalidDataError, match="max_pixels"):
        hr.decode([webp], hr.EvalTransform(max_pixels=63))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.TrainTransform(0), "size"),
        (lambda: hr.TrainTransform((1, 2, 3)), "size"),
        (lambda: hr.TrainTransform(scale=(1.0, 0.5)), "scale"),
        (lambda: hr.TrainTransform(flip=2), "flip"),
        (lambda: hr.TrainTransform(std=(1, 0, 1)), "std"),
        (lambda: hr.TrainTransform(mean=0.5), "mean=0.5"),
        (lambda: hr.TrainTransform(dtype="float16"), "bfloat16"),
        (lambda: hr.TrainTransform(layout="CHW"), "NHWC"),
        (lambda: hr.EvalTransform(300), "resize is 256"),
        (lambda: hr.decode([b""], "resize"), "not a step of a transform"),
        (lambda: hr.decode(["cat.jpg"]), "as bytes"),
        (lambda: hr.decode([b""], indices=[1, 2]), "2 indices for 1"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(hr.UsageError, match=message):
        make()
