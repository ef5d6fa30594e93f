"""The loader's order, state, errors and resources."""

import contextlib
import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from images import (
    WRITERS,
    delivered,
    encode,
    numbered,
    photo,
    tiny_loader,
    write_folders,
    write_tars,
)

import headrace as hr

SAMPLES = Path(__file__).parents[1] / "samples"
COUNT = 53


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    roots = {kind: tmp_path_factory.mktemp(kind) for kind in WRITERS}
    for kind, root in roots.items():
        WRITERS[kind](root, COUNT)
    return {kind: hr.list_images(root) for kind, root in roots.items()}


@pytest.fixture(params=WRITERS)
def dataset(request, datasets):
    return datasets[request.param]


def ranks_of(dataset, world_size, **options):
    return [
        tiny_loader(dataset, rank=r, world_size=world_size, **options) for r in range(world_size)
    ]


def run_python(script, *args, **options):
    command = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("world_size", [1, 2, 7, COUNT + 2])
def test_each_sample_comes_once_and_ranks_take_equal_steps(dataset, world_size):
    loaders = ranks_of(dataset, world_size)
    epochs = [list(loader) for loader in loaders]
    assert sorted(itertools.chain(*map(delivered, epochs))) == list(range(COUNT))
    assert len({tuple(map(len, batches)) for batches in epochs}) == 1
    assert len(epochs[0]) == len(loaders[0])
    for batch in itertools.chain(*epochs):
        assert np.array_equal(batch.labels, dataset.labels[batch.indices])


@pytest.mark.parametrize("write", [write_folders, lambda root, count: write_tars(root, count, 1)])
def test_17_images_on_2_ranks_are_padded_or_dropped(tmp_path, write):
    write(tmp_path, 17)
    first, second = ([batch.valid.tolist() for batch in each] for each in ranks_of(tmp_path, 2))
    assert first == [[True] * 4, [True] * 4, [True]]
    assert second == [[True] * 4, [True] * 4, [False]]
    dropped = [delivered(each) for each in ranks_of(tmp_path, 2, drop_last=True)]
    assert list(map(len, dropped)) == [8, 8]
    assert len(set(itertools.chain(*dropped))) == 16


def test_order_follows_only_seed_and_epoch(dataset):
    loader = tiny_loader(dataset, seed=5)
    first, second = delivered(loader), delivered(loader)
    assert sorted(first) != first != second
    assert delivered(tiny_loader(dataset, seed=6)) != first
    other = tiny_loader(dataset, 7, seed=5, threads=5, max_in_flight=1, memory_budget=1)
    assert delivered(other) == first
    other.set_epoch(0)
    assert delivered(other) == first
    assert delivered(tiny_loader(dataset, shuffle=False)) == list(range(COUNT))


@pytest.mark.parametrize("kind", WRITERS)
def test_augmentation_is_that_of_decode_on_any_rank(tmp_path, kind):
    file = encode(photo(40, 30))
    WRITERS[kind](tmp_path, 9, content=lambda _: file)
    transform = hr.TrainTransform(16)
    loader = hr.ImageLoader(tmp_path, 9, transform, seed=4, rank=1, world_size=2)
    for epoch in range(2):
        (batch,) = loader
        files = [file] * len(batch)
        expected = hr.decode(files, transform, seed=4, epoch=epoch, indices=batch.indices)
        assert np.array_equal(batch.images, expected)


def test_rank_and_world_size_default_to_torchruns(dataset, monkeypatch):
    expected = delivered(tiny_loader(dataset, rank=2, world_size=3))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert delivered(tiny_loader(dataset)) == expected
    assert len(delivered(tiny_loader(dataset, world_size=1))) == COUNT


@pytest.mark.parametrize("steps", [0, 1, 4, 7])
@pytest.mark.parametrize("window", [500, 1 << 20])
def test_a_restored_loader_goes_on_as_the_first_does(dataset, steps, window):
    settings = {"rank": 1, "world_size": 2, "shuffle_window": window}
    loader = tiny_loader(dataset, **settings)
    batches = itertools.chain.from_iterable(itertools.repeat(loader, 2))
    delivered(itertools.islice(batches, steps))
    restored = tiny_loader(dataset, **settings)
    restored.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    restored.set_epoch(restored.epoch)
    rest = itertools.chain.from_iterable(itertools.repeat(restored, 2 - restored.epoch))
    assert delivered(rest) == delivered(batches)


def test_resuming_at_other_world_sizes_loses_and_repeats_nothing(datasets):
    state, seen = None, []
    for world_size, batch_size, steps in [(3, 4, 2), (5, 1, 1), (2, 3, None)]:
        loaders = ranks_of(datasets["folders"], world_size, batch_size=batch_size)
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += delivered(itertools.islice(loader, steps))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == list(range(COUNT))
    assert (state["epoch"], state["position"]) == (1, 0)
    assert sum(loader.stats()["requests"] for loader in loaders) == COUNT - 3 * 4 * 2 - 5


def test_a_state_is_refused_for_other_data_or_another_order(tmp_path):
    paths = write_folders(tmp_path / "a", 9)
    state = tiny_loader(tmp_path / "a").state_dict()
    write_folders(tmp_path / "copy", 9)
    tiny_loader(tmp_path / "copy").load_state_dict(state)
    with pytest.raises(hr.UsageError, match="seed=0"):
        tiny_loader(tmp_path / "a", seed=1).load_state_dict(state)
    for bad, message in [({}, "not one"), (state | {"version": 3}, "version 3"), (None, "not one")]:
        with pytest.raises(hr.UsageError, match=message):
            tiny_loader(tmp_path / "a").load_state_dict(bad)
    for change in (lambda: paths[3].write_bytes(numbered(3, padding=1)), paths[3].unlink):
        change()
        with pytest.raises(hr.ChangedError, match="changed"):
            tiny_loader(tmp_path / "a").load_state_dict(state)


def test_a_stored_manifest_and_state_still_give_the_same_order(serve):
    store = serve()
    for index in range(10):
        (store.bucket / "sample" / "ab"[index // 5]).mkdir(parents=True, exist_ok=True)
        path = store.bucket / "sample" / "ab"[index // 5] / f"{index}.png"
        path.write_bytes(numbered(index).ljust(200, b"\0"))
    loader = tiny_loader(SAMPLES / "images.manifest", seed=7, storage_options=store.storage_options)
    loader.load_state_dict(json.loads((SAMPLES / "image_loader_state.json").read_text()))
    assert (loader.classes, loader.epoch) == (["a", "b"], 1)
    assert delivered(loader) == [5, 8, 3, 9, 1, 6]


def test_leaving_an_epoch_early_skips_its_rest_but_closing_does_not(datasets):
    reference = tiny_loader(datasets["folders"])
    epochs = [delivered(reference) for _ in range(2)]
    loader = tiny_loader(datasets["folders"])
    stale = iter(loader)
    next(stale)
    start = delivered(itertools.islice(loader, 2))
    loader.close()
    assert start + delivered(loader) == epochs[1]
    with pytest.raises(hr.UsageError, match="moved on"):
        next(stale)


def spoilt(number):
    return {20: b"", 70: encode(photo(64, 64))[:900]}.get(number, numbered(number))


@pytest.mark.parametrize("kind", WRITERS)
def test_bad_samples_are_named_or_replaced(tmp_path, kind):
    WRITERS[kind](tmp_path, 100, content=spoilt)
    dataset = hr.list_images(tmp_path)
    loader = tiny_loader(dataset, shuffle=False)
    with pytest.raises(hr.InvalidDataError, match="the file is empty") as error:
        list(loader)
    assert dataset.name(20) in str(error.value)
    assert loader.state_dict()["position"] == 20

    loaders = ranks_of(dataset, 2, on_error="replace")
    epochs = [list(loader) for loader in loaders]
    assert [len(delivered(batches)) for batches in epochs] == [50, 50]
    kept = np.concatenate([batch.indices[~batch.replaced] for batch in itertools.chain(*epochs)])
    assert sorted(kept) == sorted(set(range(100)) - {20, 70})
    assert sum(loader.stats()["replaced"] for loader in loaders) == 2
    assert dataset.name(70) in "".join(loaders[0].errors + loaders[1].errors)
    again = tiny_loader(dataset, rank=0, world_size=2, on_error="replace", threads=1)
    assert delivered(again) == delivered(epochs[0])
    with pytest.raises(hr.InvalidDataError, match=r"more than 1 bad.*max_errors"):
        list(tiny_loader(dataset, on_error="replace", max_errors=1))


def test_a_dataset_of_only_bad_samples_fails_despite_replacing(tmp_path):
    write_folders(tmp_path, 3, content=lambda _: b"")
    with pytest.raises(hr.InvalidDataError, match="stand-ins failed too"):
        list(tiny_loader(tmp_path, on_error="replace"))


def test_files_that_change_after_the_listing_are_named(tmp_path):
    paths = write_folders(tmp_path, 6)
    loader = tiny_loader(tmp_path, shuffle=False)
    paths[5].unlink()
    with pytest.raises(hr.NotFoundError, match=paths[5].name):
        list(loader)
    with paths[5].open("wb") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(hr.InvalidDataError, match="past the limit"):
        list(loader)
    paths[5].write_bytes(numbered(5, padding=1))
    with pytest.raises(hr.ChangedError, match="list the dataset again"):
        list(loader)
    paths[5].write_bytes(numbered(5))
    assert delivered(loader) == [4, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": "8"}, "batch_size='8'"),
        ({"seed": -1}, "seed=-1"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"world_size": 2}, "pass rank"),
        ({"batch_size": 99, "drop_last": True}, "do not fill one batch"),
        ({"on_error": "skip"}, "'replace'"),
        ({"limit": 3}, "listed already"),
    ],
)
def test_bad_options_are_named(datasets, options, message):
    with pytest.raises(hr.UsageError, match=message):
        tiny_loader(datasets["folders"], **options)


def test_the_caller_owns_batches_and_freed_ones_are_reused(dataset):
    loader = tiny_loader(dataset, 1, memory_budget=1)
    addresses = {batch.images.ctypes.data for batch in loader}
    assert len(addresses) <= 6
    kept = list(loader)
    list(loader)
    del loader
    gc.collect()
    assert sorted(delivered(kept)) == list(range(COUNT))


def test_dropping_a_loader_ends_its_threads(dataset):
    def decoders():
        names = []
        for path in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                names.append(path.read_text())
        return names.count("headrace-decode\n")

    gc.collect()
    before = decoders()
    batches = iter(tiny_loader(dataset, 1))
    next(batches)
    assert decoders() > before
    del batches
    wait_until(lambda: decoders() == before)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_threads_can_share_a_loader(dataset):
    loader, done = tiny_loader(dataset, 1), threading.Event()
    positions = []

    def watch():
        while not done.wait(0.001) or not positions:
            positions.append(loader.state_dict()["position"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    assert sorted(delivered(loader)) == list(range(COUNT))
    done.set()
    watcher.join()
    assert max(positions) < COUNT


FORK = """
import itertools, os, sys
import headrace as hr
loader = hr.ImageLoader("s3://bucket", 2, hr.TrainTransform(8))
batches = iter(loader)
next(batches)
child = os.fork()
sums = [int(batch.images.sum() + batch.indices.sum()) for batch in itertools.chain(batches, loader)]
os.write(1, f"{sums}\\n".encode())
sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.parametrize("kind", WRITERS)
def test_a_forked_child_goes_on_in_mid_epoch(serve, kind):
    store = serve("s3")
    WRITERS[kind](store.bucket, 20)
    process = run_python(FORK, env=os.environ | store.environment)
    parent, child = process.communicate(timeout=120)[0].splitlines()
    assert process.returncode == 0
    assert parent == child
    assert len(json.loads(parent)) == 19


INTERRUPTED = """
import sys
import headrace as hr
try:
    exec(sys.argv[2], {"hr": hr, "url": sys.argv[1]})
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(
    "statement", ["list(hr.ImageLoader([url]))", "hr.fetch([url])", "hr.list_images(url[:-6])"]
)
def test_ctrl_c_ends_a_wait_for_the_store(serve, statement):
    store = serve(faults="stall=100%:600s")
    write_folders(store.bucket, 1)
    process = run_python(
        INTERRUPTED, "s3://bucket/ant/00000.png", statement, env=os.environ | store.environment
    )
    wait_until(lambda: store.meter()["requests"] > 0)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=25)[0] == "interrupted\n"


def test_exiting_in_mid_epoch_is_clean(datasets):
    script = "import headrace as hr, sys; it = iter(hr.ImageLoader(sys.argv[1], 1)); next(it)"
    folder = Path(datasets["parquet"].name(0)).parent
    process = run_python(script, folder, stderr=subprocess.STDOUT)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)


MEMORY = """
import sys, time
import headrace as hr

def megabytes(field):
    lines = [line for line in open("/proc/self/status") if line.startswith(field)]
    return int(lines[0].split()[1]) / 1000
"""


def measured(script, *args):
    process = run_python(MEMORY + script, *args)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return [float(word) for word in output.split()]


def test_a_million_records_take_under_200_mb():
    script = """
def rows():
    for name in (f"n{1440764 + i * 9973:08}" for i in range(1000)):
        start = f"s3://training-data/imagenet/ILSVRC/train/{name}/{name}_"
        yield from ((f"{start}{i}.JPEG", name) for i in range(10000, 11000))

before = megabytes("VmRSS")
loader = hr.ImageLoader(rows())
print(len(loader.dataset), megabytes("VmHWM") - before)
"""
    count, growth = measured(script)
    assert count == 1_000_000
    assert growth < 200


@pytest.mark.parametrize("kind", WRITERS)
def test_memory_is_flat_over_epochs_and_with_a_slow_consumer(tmp_path, kind):
    WRITERS[kind](tmp_path, 96, content=lambda number: numbered(number) + os.urandom(500_000))
    script = """
loader = hr.ImageLoader(sys.argv[1], 4, threads=2, memory_budget=24 << 20, shuffle_window=8 << 20)
for epoch in range(10):
    for batch in loader:
        pass
    print(megabytes("VmHWM"))
before = loader.stats()["bytes_read"]
batches = iter(loader)
next(batches)
time.sleep(0.3)
print(megabytes("VmHWM"), loader.stats()["bytes_read"] - before)
"""
    *peaks, read_ahead = measured(script, tmp_path)
    # These eight epochs pass 384 MB of files and 464 MB of batches through the loader. Arrow's
    # allocator takes several of them to reach its high-water mark.
    assert peaks[-1] - peaks[1] < (80 if kind == "parquet" else 30)
    assert read_ahead < (24 << 20) + 16 * 500_000


def test_stats_name_the_bottleneck(serve):
    store = serve(faults="stall=100%:300ms")
    urls = [
        f"s3://bucket/{path.relative_to(store.bucket)}" for path in write_folders(store.bucket, 4)
    ]
    loader = tiny_loader(urls, storage_options=store.storage_options)
    list(loader)
    stats = loader.stats()
    assert (stats["bottleneck"], stats["samples"], stats["peak_in_flight"]) == ("fetch", 4, 4)

    loader = tiny_loader(store.bucket, 1, threads=1, memory_budget=1)
    for _ in loader:
        time.sleep(0.2)
    assert loader.stats()["bottleneck"] == "consumer"
