"""hrt.Checkpoints, and the stats of hrt.Writer."""

import multiprocessing
import random
import re
import shutil
import time
import urllib.request

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from conftest import ROOT
from states import assert_same, load_with_stock
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def at(step, size=100):
    return {"w": torch.arange(size, dtype=torch.int32) + step, "step": step}


def loaded(run, step=None, size=100):
    state = at(-1, size)
    step = run.load(state, step)
    assert_same(state, at(step, size))
    return step


def names_in(folder):
    """Without their random parts."""
    paths = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return sorted(re.sub("[0-9a-f]{16,}", "", path) for path in paths)


def files_of(*steps):
    forms = ".headrace-v1-step-{}-", "step-{}/.metadata", "step-{}/__0_.distcp"
    return sorted(form.format(step) for step in steps for form in forms)


def open_uploads(store):
    with urllib.request.urlopen(f"{store.endpoint}/bucket?uploads") as reply:
        return re.findall("<Key>(.*?)</Key>", reply.read().decode())


@pytest.fixture
def place(request, tmp_path, serve):
    """A URL, its options, the folder behind it and its server."""
    if request.param == "local":
        return tmp_path / "run", {}, tmp_path / "run", None
    store = serve()
    url = f"{request.param}://bucket/run"
    return url, {"storage_options": store.storage_options}, store.bucket / "run", store


@pytest.mark.parametrize("place", ["local", "s3", "gs"], indirect=True)
def test_it_keeps_the_last_steps_and_loads_any_of_them(place):
    url, options, folder, _ = place
    run = hrt.Checkpoints(url, keep=2, **options)
    assert (run.steps(), run.latest()) == ([], None)
    with pytest.raises(hr.NotFoundError, match="no complete checkpoint"):
        run.load(at(0))
    for step in (0, 9, 10, 100):
        run.save(step, at(step))
    run = hrt.Checkpoints(url, **options)
    assert (run.steps(), run.latest()) == ([10, 100], 100)
    assert (loaded(run), loaded(run, 10)) == (100, 10)
    with pytest.raises(hr.NotFoundError, match="step-9"):
        run.load(at(0), 9)
    assert names_in(folder) == files_of(10, 100)
    assert not (folder / "step-9").exists()
    assert_same(load_with_stock(folder / "step-100"), at(100))


def test_it_finds_but_never_removes_or_replaces_what_others_saved(tmp_path):
    folder = tmp_path / "run"
    dcp.save(at(1), checkpoint_id=folder / "step-1")
    dcp.save(at(2), storage_writer=hrt.Writer(folder / "step-2"))
    hrt.Checkpoints(tmp_path / "other").save(3, at(3))
    shutil.copytree(tmp_path / "other/step-3", folder / "step-3")
    run = hrt.Checkpoints(folder, keep=1)
    run.save(4, at(4))
    dcp.save(at(4), storage_writer=hrt.Writer(folder / "step-4", overwrite=True))
    for name in ("notes", "step-0/__0_0.distcp", "step-5/notes", "step-05/.metadata"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    others = [name for name in names_in(folder) if not name.startswith(".headrace")]

    assert loaded(run, 1) == 1
    for step in (1, 2, 3, 4):
        with pytest.raises(hr.ChangedError, match="saved in another way"):
            run.save(step, at(0), overwrite=True)
    for step in (0, 5, 6):
        run.save(step, at(step))
    assert run.steps() == [1, 2, 3, 4, 6]
    assert names_in(folder) == sorted(others + files_of(6))


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_it_aborts_the_uploads_of_its_killed_saves_and_no_others(place):
    url, options, folder, store = place
    own, other = (f"step-1/__0_{save_id * 16}{'0' * 16}.distcp" for save_id in "ab")
    (folder / "step-1").mkdir(parents=True)
    (folder / f".headrace-v1-step-1-{'a' * 16}").touch()
    for name in (own, other):
        urllib.request.urlopen(f"{store.endpoint}/bucket/run/{name}?uploads", b"").close()
        (folder / f"{name}.{'0' * 16}-0.headrace-part").touch()
    hrt.Checkpoints(url, **options).save(2, at(2))
    assert open_uploads(store) == [f"run/{other}"]
    parts = [path.name for path in (folder / "step-1").iterdir()]
    assert len(parts) == (1 if url.startswith("gs") else 2)
    assert any("b" * 16 in name for name in parts)


def test_a_step_is_replaced_only_on_request_and_an_earlier_one_outlives_its_save(tmp_path):
    run = hrt.Checkpoints(tmp_path, keep=1)
    run.save(5, at(0))
    with pytest.raises(hr.ChangedError, match="overwrite"):
        run.save(5, at(5))
    run.save(5, at(5), overwrite=True)
    assert names_in(tmp_path) == files_of(5)
    run.save(2, at(2))
    assert (run.steps(), loaded(run)) == ([2, 5], 5)


@pytest.mark.parametrize("damaged", ["*.distcp", ".metadata"])
def test_a_damaged_step_is_passed_over_and_can_be_saved_again(tmp_path, damaged):
    run = hrt.Checkpoints(tmp_path, keep=2)
    for step in (1, 2):
        run.save(step, at(step))
    (file,) = (tmp_path / "step-2").glob(damaged)
    file.write_bytes(file.read_bytes()[:50])
    assert (run.steps(), loaded(run)) == ([1], 1)
    run.save(3, at(3))
    assert run.steps() == [1, 3]
    run.save(2, at(2))
    assert names_in(tmp_path) == files_of(2, 3)


def test_a_save_in_the_background_holds_the_state_at_its_call(serve):
    run = hrt.Checkpoints("s3://bucket/run", None, storage_options=serve("s3").storage_options)
    for step in range(4):
        state = at(step)
        pending = run.save(step, state, background=True)
        assert not pending.done()
        state["w"].zero_()
    assert [loaded(run, step) for step in run.steps()] == [0, 1, 2, 3]
    assert run.stats.bytes_written > 400


def test_a_failure_in_the_background_is_logged_and_raised_by_the_next_call(tmp_path, caplog):
    run = hrt.Checkpoints(tmp_path)
    run.save(1, at(1))
    run.save(2, {"unpicklable": lambda: 0}, background=True)
    assert run.latest() == 1
    assert "step 2 was not saved" in caplog.text
    with pytest.raises(Exception, match="lambda"):
        run.save(3, at(3))
    run.save(3, at(3))
    assert names_in(tmp_path) == files_of(1, 3)


def test_a_new_optimizer_does_not_silently_lose_its_moments(tmp_path):
    model, run = torch.nn.Linear(2, 2), hrt.Checkpoints(tmp_path)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    run.save(1, {"model": model, "optimizer": optimizer}, background=True)
    fresh = torch.nn.Linear(2, 2)
    with pytest.raises(hr.UsageError, match="get_state_dict"):
        run.load({"model": fresh, "optimizer": torch.optim.AdamW(fresh.parameters())})
    run.load({"model": fresh})
    assert_same(fresh.state_dict(), model.state_dict())


def test_bad_arguments_are_named(tmp_path):
    for keep in (0, -1, 1.5, True):
        with pytest.raises(hr.UsageError, match="keep"):
            hrt.Checkpoints(tmp_path, keep)
    for step in (-1, "1", 1.0, 2**63, None):
        with pytest.raises(hr.UsageError, match="step"):
            hrt.Checkpoints(tmp_path).save(step, at(0))
    for state in ({}, torch.nn.Linear(1, 1)):
        with pytest.raises(hr.UsageError, match="must be a dict"):
            hrt.Checkpoints(tmp_path).save(1, state)
    assert names_in(tmp_path) == []


def test_a_stored_run_is_still_recognised_as_its_own(tmp_path):
    shutil.copytree(ROOT / "tests/samples/checkpoints-v1", tmp_path / "run")
    run = hrt.Checkpoints(tmp_path / "run", keep=1)
    assert loaded(run, size=4) == 7
    run.save(8, at(8))
    assert names_in(tmp_path / "run") == files_of(8)


def save_on_all_ranks(folder):
    mesh, rank = init_device_mesh("cpu", (4,)), dist.get_rank()
    whole = torch.arange(64.0).view(8, 8)
    run = hrt.Checkpoints(folder, keep=2)
    if rank == 3:
        assert hrt.Checkpoints(folder).latest() is None
    for step in (1, 2, 3):
        run.save(step, {"w": distribute_tensor(whole + step, mesh, [Shard(0)])}, background=True)
        for _ in range(5):  # Training goes on, with collectives of its own.
            dist.all_reduce(torch.ones(1))
    state = {"w": distribute_tensor(whole * 0, mesh, [Shard(1)])}
    assert run.load(state) == 3
    assert_same(state["w"].full_tensor(), whole + 3)

    with pytest.raises(hr.ChangedError):
        run.save(3, state)
    with pytest.raises(hr.UsageError, match="different steps"):
        run.save(4 + rank // 3, state)
    with pytest.raises(hr.UnavailableError, match="do all ranks"):
        hrt.Checkpoints(folder.with_name(f"disk-{rank}")).save(1, state)
    assert run.steps() == [2, 3]

    pair, _ = dist.new_subgroups(2, backend="gloo")
    run = hrt.Checkpoints(folder.with_name(f"pair-{rank // 2}"), group=pair)
    run.save(rank // 2, at(rank // 2))
    assert loaded(run) == rank // 2


def test_ranks_save_in_the_background_and_fail_together(on_all_ranks, tmp_path):
    on_all_ranks(save_on_all_ranks, tmp_path / "run")


def size_at(step):
    """Every third step takes an upload in parts."""
    return 100 if step % 3 else 4_500_000


def save_until_killed(url, keep, options, pipe):
    torch.set_num_threads(1)
    run = hrt.Checkpoints(url, keep, **options)
    for step in range((run.latest() or 0) + 1, 10**6):
        run.save(step, at(step, size_at(step)), background=step % 2 == 0).result()
        pipe.send(step)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("place", "keep"), [("local", 1), ("s3", 3)], indirect=["place"])
def test_it_survives_kills_at_random_points(place, keep, kills):
    url, options, folder, store = place
    context, chance = multiprocessing.get_context("forkserver"), random.Random(kills)
    context.set_forkserver_preload(["torch.distributed.checkpoint", "torch._dynamo"])
    run, untidy = hrt.Checkpoints(url, keep, **options), 0
    for _ in range(kills):
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=save_until_killed, args=(url, keep, options, theirs))
        process.start()
        theirs.close()
        ours.recv()
        start = time.monotonic()
        returned = ours.recv()
        # Anywhere in the next few saves, however fast the machine is.
        time.sleep(chance.uniform(0, 3) * (time.monotonic() - start))
        process.kill()
        process.join()
        with pytest.raises(EOFError):
            while True:
                returned = ours.recv()

        steps = run.steps()
        assert steps[-1] in (returned, returned + 1)
        assert min(keep, returned) <= len(steps) <= keep + 1
        for step in steps[-keep:]:
            loaded(run, step, size_at(step))
        untidy += names_in(folder) != files_of(*steps)

    if kills >= 100:  # A handful of kills may all fall between saves.
        assert untidy >= kills // 5
    last = run.latest() + 1
    run.save(last, at(last))
    assert names_in(folder) == files_of(*range(last + 1 - keep, last + 1))
    assert len(list(folder.glob("step-*"))) == keep
    if store:
        assert open_uploads(store) == []


def test_the_writer_counts_what_the_server_counts(serve):
    store = serve()
    writer = hrt.Writer("s3://bucket/one", storage_options=store.storage_options, overwrite=True)
    for _ in range(2):
        before = store.meter()
        dcp.save(at(1), storage_writer=writer)
        counted = {name: count - before[name] for name, count in store.meter().items()}
        assert writer.stats.bytes_written == counted["bytes_received"] > 400
        assert writer.stats.num_requests == counted["requests"]
        assert writer.stats.retries == 0 < writer.stats.seconds
