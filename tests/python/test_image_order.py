"""Weights, repeats, samplers, mixes, sorted shards, and resuming all of them."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from images import (
    WRITERS,
    delivered,
    encode,
    numbered,
    numbers_in,
    photo,
    tiny_loader,
    write,
    write_folders,
    write_tar,
    write_tars,
)
from torch.utils import data

import headrace as hr

SAMPLES = Path(__file__).parents[1] / "samples"
COUNT = 60


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    roots = {kind: tmp_path_factory.mktemp(kind) for kind in WRITERS}
    for kind, root in roots.items():
        WRITERS[kind](root, COUNT)
    return {kind: hr.list_images(root) for kind, root in roots.items()}


@pytest.fixture(params=["folders", "tar"])
def dataset(request, datasets):
    return datasets[request.param]


def ranks_of(dataset, size, **options):
    return [tiny_loader(dataset, rank=rank, world_size=size, **options) for rank in range(size)]


def dealt(shares):
    """The job's order, from the ranks' shares of it."""
    return [i for step in itertools.zip_longest(*shares) for i in step if i is not None]


def test_weights_decide_how_often_a_sample_comes(dataset):
    weights = np.tile([0, 0.1, 0.9, 3], COUNT // 4)
    loader = tiny_loader(dataset, 30, weights=torch.tensor(weights * 1e300))
    epochs = [delivered(loader) for _ in range(30)]
    counts = np.array([np.bincount(epoch, minlength=COUNT) for epoch in epochs])
    assert (counts.sum(axis=1) == COUNT).all()
    assert np.abs(counts - weights).max() < 2
    assert not counts[:, ::4].any()
    assert counts.reshape(-1, 4).mean(axis=0) == pytest.approx(weights[:4], abs=0.05)
    assert sorted(epochs[0]) != epochs[0] != epochs[1]
    assert dealt(map(delivered, ranks_of(dataset, 7, weights=weights))) == epochs[0]


def test_repeats_go_to_different_ranks(dataset):
    once = delivered(tiny_loader(dataset))
    loaders = ranks_of(dataset, 3, repeats=3)
    assert [delivered(loader) for loader in loaders] == [once] * 3
    assert len(loaders[0]) == COUNT // 4


@pytest.mark.parametrize(
    "options", [{"repeats": 3}, {"sampler": [1, 1, 0, 1], "repeats": 2}, {"weights": [0, 1, 0, 0]}]
)
def test_each_appearance_is_augmented_anew(tmp_path, options):
    file = encode(photo(80, 60))
    write_folders(tmp_path, 4, content=lambda _: file)
    (batch,) = hr.ImageLoader(tmp_path, 64, hr.TrainTransform(8), **options)
    assert len(np.unique(batch.images, axis=0)) == len(batch) > len(set(batch.indices))


def test_a_samplers_order_is_followed_and_divided(dataset):
    order = [5, 59, 5, 0, 17, 3, 8]
    for sampler in (order, np.array(order, np.uint8), torch.tensor(order)):
        assert delivered(tiny_loader(dataset, sampler=sampler)) == order
    loaders = ranks_of(dataset, 3, sampler=order, batch_size=2)
    assert dealt(map(delivered, loaders)) == order
    assert len(loaders[0]) == 2


def test_a_distributed_sampler_is_not_divided_again(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    ours, theirs = (data.DistributedSampler(range(COUNT), 3, 1, seed=4) for _ in range(2))
    loader = tiny_loader(dataset, sampler=ours)
    next(iter(loader))
    for epoch, announce in [(0, None), (1, None), (7, ours.set_epoch), (3, loader.set_epoch)]:
        if announce:
            announce(epoch)
        theirs.set_epoch(epoch)
        assert delivered(loader) == list(theirs)
    assert len(loader) == 5


class Shuffling:
    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(np.random.permutation(random.sample(range(COUNT), COUNT)))


SAMPLERS = {
    "random": lambda: data.RandomSampler(range(COUNT)),
    "own generator": lambda: data.RandomSampler(range(COUNT), generator=torch.Generator()),
    "weighted": lambda: data.WeightedRandomSampler(range(1, COUNT + 1), COUNT, replacement=False),
    "other generators": Shuffling,
}


@pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)
def test_a_random_sampler_follows_only_seed_and_epoch(datasets, make):
    loader = tiny_loader(datasets["folders"], sampler=make())
    first, second = delivered(loader), delivered(loader)
    assert first != second
    shares = []
    for rank in range(2):
        before = torch.manual_seed(rank).get_state(), random.getstate()
        loader = tiny_loader(datasets["folders"], sampler=make(), rank=rank, world_size=2)
        loader.set_epoch(1)
        shares.append(delivered(loader))
        assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()
    assert dealt(shares) == second
    assert sorted(second) == list(range(COUNT))


def test_a_mix_draws_from_each_dataset_by_its_weight(tmp_path):
    write_tars(tmp_path / "a", 90)
    write_tars(tmp_path / "b", 10, content=lambda i: numbered(90 + i))
    mix = [hr.list_images(tmp_path / name) for name in "ab"]
    assert sorted(delivered(tiny_loader(mix))) == list(range(100))
    loader = tiny_loader(mix, 50, weights=[7, 3])
    batches = list(loader)
    counts = Counter(delivered(batches))
    assert [counts[i] for i in range(90, 100)] == [3] * 10
    assert sorted(counts[i] for i in range(90)) == [0] * 20 + [1] * 70
    assert set(delivered(loader)) != set(counts)
    labels = np.concatenate([each.labels for each in mix])
    assert all(np.array_equal(batch.labels, labels[batch.indices]) for batch in batches)
    assert all(5 < (batch.indices >= 90).sum() < 25 for batch in batches)


ORDERS = {
    "weights": lambda: {"weights": np.arange(COUNT)},
    "repeats": lambda: {"repeats": 2},
    "sampler": lambda: {"sampler": data.WeightedRandomSampler(range(COUNT), 75)},
}


@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_every_order_resumes_exactly_at_another_world_size(dataset, options):
    whole = tiny_loader(dataset, **options())
    whole.set_epoch(2)
    loaders = ranks_of(dataset, 3, **options())
    for loader in loaders:
        loader.set_epoch(2)
    start = dealt(delivered(itertools.islice(loader, 2)) for loader in loaders)
    state = json.loads(json.dumps(loaders[1].state_dict()))
    loaders = ranks_of(dataset, 5, **options())
    for loader in loaders:
        loader.load_state_dict(state)
    assert start + dealt(map(delivered, loaders)) == delivered(whole)
    with pytest.raises(hr.UsageError, match="other weights, repeats"):
        tiny_loader(dataset).load_state_dict(state)


def test_a_state_is_refused_when_the_sampler_gives_another_order(dataset):
    loader = tiny_loader(dataset, sampler=range(20))
    next(iter(loader))
    other = tiny_loader(dataset, sampler=range(1, 21))
    other.load_state_dict(loader.state_dict())
    with pytest.raises(hr.UsageError, match="another order for epoch 0"):
        iter(other)


@pytest.mark.parametrize("options", [{"sampler": range(10)}, {"weights": [1] * 10 + [0] * 40}])
def test_a_stand_in_is_never_a_sample_that_was_left_out(tmp_path, options):
    write_folders(tmp_path, 50, content=lambda i: b"" if i < 3 else numbered(i))
    assert set(delivered(tiny_loader(tmp_path, on_error="replace", **options))) == set(range(3, 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "one for each of the 60 samples"),
        ({"weights": [0] * COUNT}, "all zero"),
        ({"weights": [1, -1] * 30}, r"weights\[1\] is -1"),
        ({"weights": [float("nan")] * COUNT}, r"weights\[0\] is nan"),
        ({"weights": {"ant": 1}}, "list of numbers"),
        ({"weights": []}, "list of numbers"),
        ({"weights": [1] * COUNT, "sampler": [1]}, "give one"),
        ({"repeats": 0}, "repeats is 0"),
        ({"sampler": [COUNT]}, "the index 60"),
        ({"sampler": [-1]}, "the index -1"),
        ({"sampler": []}, "no indices"),
        ({"sampler": [0.5]}, "one integer at a time"),
        ({"sampler": [True, False]}, "one integer at a time"),
        ({"sampler": data.BatchSampler(range(9), 2, False)}, "batch sampler"),
        ({"sampler": iter([1])}, "with a length"),
        ({"sampler": [1], "drop_last": True}, "do not fill one batch"),
    ],
)
def test_bad_orders_are_named(datasets, options, message):
    with pytest.raises(hr.UsageError, match=message):
        list(tiny_loader(datasets["folders"], **options))


def test_what_parquet_cannot_do_is_refused(datasets):
    rows = datasets["parquet"]
    for source, options in [*((rows, make()) for make in ORDERS.values()), ([rows, rows], {})]:
        with pytest.raises(hr.UsageError, match=r"train-000\.parquet: .*whole row groups"):
            tiny_loader(source, **options)


def test_a_mix_of_datasets_that_number_classes_differently_is_refused(datasets, tmp_path):
    write(tmp_path / "bee" / "0.png", numbered(0))
    with pytest.raises(hr.UsageError, match=r"label 0 is 'bee' .* 'ant' .*classes="):
        tiny_loader([datasets["folders"], hr.list_images(tmp_path)])


def write_shards(root, kind, labels, shards, group_rows=None):
    for shard, numbers in enumerate(np.array_split(range(len(labels)), shards)):
        images, own = [numbered(i) for i in numbers.tolist()], [labels[i] for i in numbers]
        if kind == "parquet":
            table = pa.table({"image": images, "label": own})
            pq.write_table(table, root / f"{shard:03}.parquet", row_group_size=group_rows)
            continue
        members = [
            member
            for i, image, label in zip(numbers, images, own, strict=True)
            for member in [(f"{i}.cls", b"%d" % label), (f"{i}.png", image)]
        ]
        write_tar(root / f"{shard:03}.tar", members)
    return hr.list_images(root)


@pytest.mark.parametrize(("kind", "group_rows"), [("tar", None), ("parquet", None), ("parquet", 8)])
def test_shards_that_are_sorted_by_class_give_mixed_batches(tmp_path, kind, group_rows):
    dataset = write_shards(tmp_path, kind, [i // 64 for i in range(512)], 8, group_rows)
    epochs = [list(loader) for loader in ranks_of(dataset, 8, batch_size=32)]
    assert sorted(delivered(itertools.chain(*epochs))) == list(range(512))
    assert min(len(set(batch.labels)) for batch in itertools.chain(*epochs)) >= 6


@pytest.mark.parametrize("kind", ["tar", "parquet"])
@pytest.mark.parametrize(
    ("is_sorted", "options"),
    [(True, {}), (False, {}), (False, {"shuffle_window": 25_000}), (True, {"shuffle": False})],
)
def test_shards_resume_at_other_world_sizes(tmp_path, kind, is_sorted, options):
    labels = [i // 20 if is_sorted else i % 5 for i in range(101)]
    dataset = write_shards(tmp_path, kind, labels, 7, group_rows=9)
    state, seen = None, []
    for size, batch_size, steps in [(3, 4, 2), (5, 1, 1), (5, 2, 1), (1, 7, 3), (44, 3, None)]:
        loaders = ranks_of(dataset, size, batch_size=batch_size, **options)
        lengths = set()
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            batches = list(itertools.islice(loader, steps))
            lengths.add(tuple(map(len, batches)))
            seen += delivered(batches)
        state = json.loads(json.dumps(loaders[0].state_dict()))
        assert len(lengths) == 1 and all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == list(range(101))
    assert state == tiny_loader(dataset, rank=0, world_size=44, **options).state_dict() | {
        "epoch": 1
    }


def test_a_remote_shard_is_read_once_in_an_epoch(serve):
    store = serve()
    write_tars(store.bucket, 48, content=lambda i: numbered(i, padding=50_000))
    dataset = hr.list_images("s3://bucket", storage_options=store.storage_options)
    loaders = ranks_of(dataset, 4)
    assert sorted(dealt(map(delivered, loaders))) == list(range(48))
    assert sum(loader.stats()["bytes_read"] for loader in loaders) < 48 * 53_000


def test_stored_states_of_shards_still_give_the_same_order(tmp_path):
    """Each sample holds a state, and what its version of Headrace gave from there on."""
    write_tars(tmp_path, 30, shards=6, content=lambda i: numbered(i).ljust(200, b"\0"))
    paths = sorted(SAMPLES.glob("shard_loader_state-v*.json"))
    assert len(paths) == 2
    for path in paths:
        sample = json.loads(path.read_text())
        loader = tiny_loader(tmp_path, 2, seed=7, rank=1, world_size=2)
        loader.load_state_dict(sample["state"])
        assert [delivered(loader), delivered(loader)] == sample["epochs"]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize(
    "label",
    [lambda i: i % 3, lambda i: i / 7, lambda i: [i / 3, -0.1]],
    ids=["int", "float", "row"],
)
def test_labels_and_fields_stay_with_their_rows(tmp_path, label, device):
    columns = {"label": list(map(label, range(20))), "text": [f"née {i}" for i in range(20)]}
    images = [b"" if i == 6 else numbered(i) for i in range(20)]
    paths = [str(write(tmp_path / f"{i}.png", image)) for i, image in enumerate(images)]
    pq.write_table(pa.table({"image": images} | columns), tmp_path / "a.parquet", row_group_size=7)
    for source in (pa.table({"url": paths} | columns), tmp_path / "a.parquet"):
        for batch in tiny_loader(source, 8, fields=["text"], device=device, on_error="replace"):
            images, labels = batch
            numbers = numbers_in(images)
            assert isinstance(labels, torch.Tensor if device else np.ndarray)
            assert labels.tolist() == list(map(label, numbers))
            assert batch.fields == {"text": [f"née {i}" for i in numbers]}


@pytest.mark.parametrize("options", [{}, {"shuffle_window": 1}, {"repeats": 2}])
def test_captions_stay_with_their_rows_however_tar_is_read(tmp_path, options):
    parts = lambda i: {"cls": b"%d" % (i // 9), "png": numbered(i), "txt": b"number %d" % i}  # noqa: E731
    members = [(f"{i}.{name}", part) for i in range(18) for name, part in parts(i).items()]
    for batch in tiny_loader(write_tar(tmp_path / "a.tar", members), fields=["txt"], **options):
        assert batch.fields["txt"] == [f"number {i}" for i in numbers_in(batch.images)]
