"""GIF, BMP and the places where files state their orientation, against PIL."""

import io
import struct
import zlib

import numpy as np
import pytest
from images import encode, photo
from PIL import Image, ImageOps

import headrace as hr

SIDE = 21
PICTURE = photo(SIDE, SIDE)
INDEXED = PICTURE.quantize(13)
WHOLE = hr.EvalTransform(SIDE, resize=SIDE, dtype="uint8", layout="NHWC", exif_orientation=True)


def as_pil_shows(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"), int)


def gif(image=INDEXED, **options):
    return encode(image, "GIF", **options)


def moved_frame(screen, corner, **options):
    """A GIF whose one frame of 10 x 10 lies somewhere on its screen."""
    file = gif(INDEXED.crop((0, 0, 10, 10)), optimize=False, **options)
    frame = file.index(b",\0\0\0\0\x0a\0\x0a\0") + 1
    size, place = struct.pack("<HH", screen, screen), struct.pack("<HH", *corner)
    return file[:6] + size + file[10:frame] + place + file[frame + 4 :]


def bmp(bits, pixels, tables=b"", *, compression=0, header=40, height=SIDE, gap=0):
    if header == 12:
        info = struct.pack("<IHHHH", header, SIDE, height, 1, bits)
    else:
        colors = len(tables) // 4 if bits <= 8 else 0
        info = struct.pack("<IiiHHI12xI4x", header, SIDE, height, 1, bits, compression, colors)
    front = (info + tables if bits > 8 else info.ljust(header, b"\0") + tables).ljust(header, b"\0")
    return b"BM" + struct.pack("<8xI", 14 + len(front) + gap) + front + bytes(gap) + pixels


def noise(count):
    return np.random.default_rng(count).bytes(count)


def rows(bits):
    return noise((SIDE * bits + 31) // 32 * 4 * SIDE)


RUNS_8 = b"".join(bytes([9, y, 0, 5, 1, 2, 3, 4, 5, 0, 7, y + 3, 0, 0]) for y in range(SIDE))
RUNS_4 = b"".join(bytes([9, y * 9, 0, 5, 0x12, 0x34, 0x50, 0, 7, y, 0, 0]) for y in range(SIDE))
FILES = {
    "gif": gif(interlace=False),
    "gif interlaced": gif(interlace=True),
    "gif grey": gif(PICTURE.convert("L")),
    "gif transparent": gif(transparency=3),
    "gif animated": gif(save_all=True, append_images=[INDEXED.rotate(90)], comment="x" * 600),
    "gif local colours": gif(include_color_table=True),
    "gif small frame": moved_frame(SIDE, (3, 7)),
    "gif small transparent frame": moved_frame(SIDE, (3, 7), transparency=5),
    "gif frame past the screen": moved_frame(4, (11, 11)),
    "gif without its end": gif()[:-1],
    **{f"bmp {mode}": encode(PICTURE.convert(mode), "BMP") for mode in ("1", "L", "RGB", "RGBA")},
    "bmp few colours": encode(INDEXED, "BMP"),
    "bmp 4 bits": bmp(4, rows(4), noise(64)),
    "bmp 555": bmp(16, rows(16)),
    "bmp 565": bmp(16, rows(16), struct.pack("<3I", 0xF800, 0x7E0, 0x1F), compression=3),
    "bmp masks": bmp(
        32,
        rows(32),
        struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF << 24),
        compression=3,
        header=124,
    ),
    "bmp top down": bmp(24, rows(24), height=-SIDE),
    "bmp gap": bmp(24, rows(24), gap=2000),
    "bmp os/2": bmp(8, rows(8), noise(768), header=12),
    "bmp runs of 8": bmp(8, RUNS_8 + b"\0\1", noise(128), compression=1),
    "bmp runs of 4": bmp(4, RUNS_4 + b"\0\1", noise(64), compression=2),
    "bmp jump": bmp(8, b"\0\2\0\2" + RUNS_8[28:] + b"\0\1", noise(128), compression=1),
}


@pytest.mark.parametrize("kind", FILES)
def test_gif_and_bmp_have_pils_pixels(kind):
    expected = as_pil_shows(FILES[kind])
    rounding = 1 if kind in ("bmp 555", "bmp 565") else 0
    assert np.abs(hr.decode([FILES[kind]], WHOLE)[0] - expected).max() <= rounding
    middle = hr.EvalTransform(9, resize=SIDE, dtype="uint8", layout="NHWC")
    assert np.abs(hr.decode([FILES[kind]], middle)[0] - expected[6:15, 6:15]).max() <= rounding


@pytest.mark.parametrize("kind", FILES)
def test_cut_files_are_refused_and_damaged_ones_do_no_harm(kind):
    file = FILES[kind]
    for length in (7, 20, len(file) // 2 if "animated" not in kind else 99):
        with pytest.raises(hr.InvalidDataError):
            hr.decode([file[:length]], WHOLE)
    random = np.random.default_rng(0)
    small = hr.EvalTransform(8, resize=8, max_pixels=1 << 16)
    for _ in range(60):
        damaged = bytearray(file)
        damaged[random.integers(2, 90)] = random.choice([0, 1, 4, 128, 255])
        try:
            assert np.isfinite(hr.decode([bytes(damaged)], small, threads=1)).all()
        except hr.InvalidDataError as error:
            assert "image 0" in str(error)


def test_declared_sizes_past_the_limit_are_refused():
    runs = FILES["bmp runs of 8"]
    for file in (
        moved_frame(60000, (0, 0)),
        runs[:18] + struct.pack("<ii", 60000, 60000) + runs[26:],
    ):
        with pytest.raises(hr.InvalidDataError, match=r"60000 x 60000 .* raise max_pixels"):
            hr.decode([file])


def test_folders_hold_them_under_any_name(tmp_path):
    (tmp_path / "cat").mkdir()
    names = {"a.gif": "gif", "b.BMP": "bmp RGB", "c.jpg": "gif grey", "d.jpg": "bmp 1"}
    for name, kind in names.items():
        (tmp_path / "cat" / name).write_bytes(FILES[kind])
    (batch,) = hr.ImageLoader(tmp_path, 4, WHOLE, shuffle=False)
    assert np.array_equal(batch.images, [as_pil_shows(FILES[kind]) for kind in names.values()])


PREFIX = b"Exif\0\0"


def tiff(value, kind=3, tag=274, count=1):
    data = {3: struct.pack(">H", value), 5: struct.pack(">II", 3 * value, 3), 6: bytes([value])}
    data = data.get(kind, struct.pack(">I", value)) * count
    field = data.ljust(8, b"\0") if len(data) <= 4 else struct.pack(">I4x", 26) + data
    return b"MM\0*" + struct.pack(">IHHHI", 8, 1, tag, kind, count) + field


def xmp(value):
    return b'<rdf:Description tiff:Orientation="%d"/>' % value


def jpeg_with(*segments):
    file = encode(PICTURE, quality=100, subsampling=0)
    added = b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in segments)
    return file[:2] + added + file[2:]


def png_with(kind, content, last=False):
    file = encode(PICTURE, "PNG")
    at = len(file) - 12 if last else 33
    body = kind + content
    chunk = struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))
    return file[:at] + chunk + file[at:]


def webp_with(exif):
    file = encode(PICTURE, "WEBP", lossless=True, exif=tiff(1))
    body = file[8 : file.rindex(b"EXIF")] + b"EXIF" + struct.pack("<I", len(exif)) + exif
    return b"RIFF" + struct.pack("<I", len(body)) + body


def profile(value):
    digits = (PREFIX + tiff(value)).hex().encode()
    return b"\nexif\n%8d\n%s\n%s\n" % (len(digits) // 2, digits[:36], digits[36:])


IN_JPEG = b"http://ns.adobe.com/xap/1.0/\0"
IN_PNG = b"XML:com.adobe.xmp\0"
PLACES = {
    "jpeg exif": lambda n: jpeg_with(PREFIX + tiff(n)),
    "jpeg two prefixes": lambda n: jpeg_with(2 * PREFIX + tiff(n)),
    "jpeg two segments": lambda n: jpeg_with(PREFIX + tiff(n)[:9], PREFIX + tiff(n)[9:]),
    "jpeg long": lambda n: jpeg_with(PREFIX + tiff(n, kind=4)),
    "jpeg byte": lambda n: jpeg_with(PREFIX + tiff(n, kind=6)),
    "jpeg fraction": lambda n: jpeg_with(PREFIX + tiff(n, kind=5)),
    "jpeg several values": lambda n: jpeg_with(PREFIX + tiff(n, count=3)),
    "jpeg xmp": lambda n: jpeg_with(IN_JPEG + xmp(n)),
    "jpeg xmp element": lambda n: jpeg_with(IN_JPEG + b"<tiff:Orientation>%d</" % n),
    "jpeg exif before xmp": lambda n: jpeg_with(IN_JPEG + xmp(9 - n), PREFIX + tiff(n)),
    "jpeg exif without the tag": lambda n: jpeg_with(PREFIX + tiff(1, tag=296), IN_JPEG + xmp(n)),
    "png exif": lambda n: png_with(b"eXIf", tiff(n)),
    "png prefix": lambda n: png_with(b"eXIf", PREFIX + tiff(n)),
    "png after the pixels": lambda n: png_with(b"eXIf", tiff(n), last=True),
    "png text": lambda n: png_with(b"tEXt", b"exif\0" + PREFIX + tiff(n)),
    "png profile": lambda n: png_with(b"tEXt", b"Raw profile type exif\0" + profile(n), last=True),
    "png packed profile": lambda n: png_with(
        b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile(n))
    ),
    "png xmp": lambda n: png_with(b"iTXt", IN_PNG + b"\0\0\0\0" + xmp(n)),
    "png packed xmp": lambda n: png_with(b"iTXt", IN_PNG + b"\1\0en\0x\0" + zlib.compress(xmp(n))),
    "webp exif": lambda n: webp_with(tiff(n)),
    "webp prefix": lambda n: webp_with(PREFIX + tiff(n)),
    "webp xmp": lambda n: encode(PICTURE, "WEBP", lossless=True, xmp=xmp(n)),
}


@pytest.mark.filterwarnings("ignore:Metadata Warning")
@pytest.mark.parametrize("place", PLACES)
def test_the_orientation_is_found_where_pil_finds_it(place):
    files = [PLACES[place](value) for value in range(1, 9)]
    expected = np.array([as_pil_shows(file) for file in files])
    assert len(np.unique(expected, axis=0)) == 8
    assert np.abs(hr.decode(files, WHOLE) - expected).max() <= 2
