"""Images and datasets for tests, written by PIL, tarfile and pyarrow."""

import io
import tarfile

import numpy as np
from PIL import Image

import headrace as hr

# Whole images in levels, so that a row's colour tells which sample it is.
TINY = hr.EvalTransform(8, resize=8, dtype="uint8", layout="NHWC")
CLASSES = ["ant", "bee", "cat"]


def photo(width, height, seed=0):
    """A picture with detail at every scale, down to single pixels."""
    random = np.random.default_rng(seed)
    total = np.zeros((height, width, 3))
    for cell, strength in [(64, 0.5), (12, 0.3), (3, 0.2), (1, 0.1)]:
        noise = random.integers(0, 256, (height // cell + 1, width // cell + 1, 3), np.uint8)
        total += strength * np.asarray(Image.fromarray(noise).resize((width, height)))
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def numbered(number, padding=0):
    """A file whose colour is its number."""
    return encode(Image.new("RGB", (8, 8), (number % 256, number // 256, 7)), "PNG") + bytes(
        padding
    )


def numbers_in(images):
    """The numbers of a batch of TINY images."""
    corners = np.asarray(images)[:, 0, 0].astype(int)
    return (corners[:, 0] + 256 * corners[:, 1]).tolist()


def label_of(number, count):
    return number * len(CLASSES) // count


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_folders(root, count, content=numbered):
    """Class folders in which sample `i` is `content(i)`. Returns the paths."""
    return [
        write(root / CLASSES[label_of(i, count)] / f"{i:05}.png", content(i)) for i in range(count)
    ]


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_tars(root, count, shards=3, content=numbered):
    for shard, numbers in enumerate(np.array_split(range(count), shards)):
        members = []
        for i in numbers.tolist():
            members += [(f"{i:05}.cls", b"%d\n" % label_of(i, count)), (f"{i:05}.png", content(i))]
        write_tar(root / f"train-{shard:03}.tar", members)


def write_parquet(root, count, shards=3, content=numbered):
    import pyarrow as pa
    import pyarrow.parquet as pq

    root.mkdir(parents=True, exist_ok=True)
    for shard, numbers in enumerate(np.array_split(range(count), shards)):
        columns = {
            "image": [content(i) for i in numbers.tolist()],
            "label": [CLASSES[label_of(i, count)] for i in numbers],
        }
        pq.write_table(pa.table(columns), root / f"train-{shard:03}.parquet", row_group_size=4)


WRITERS = {"folders": write_folders, "tar": write_tars, "parquet": write_parquet}


def tiny_loader(source, batch_size=4, **options):
    return hr.ImageLoader(source, batch_size, **{"transform": TINY, "threads": 2} | options)


def delivered(batches):
    """The indices in TINY batches, padding aside, after checking each against its pixels."""
    indices = []
    for batch in batches:
        assert numbers_in(batch.images) == batch.indices.tolist()
        indices += batch.indices[batch.valid].tolist()
    return indices
