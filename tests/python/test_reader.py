"""hrt.Reader behind stock dcp.load, in one process."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, blank, holding, noise, size_of, weights, write
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Schedule:
    def __init__(self, step):
        self.step = step


def cause_of(state, reader, **arguments):
    with pytest.raises(dcp.CheckpointException) as raised:
        dcp.load(state, storage_reader=reader, **arguments)
    return raised.value.failures[0][0]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_fills_plain_converted_and_strided_tensors(tmp_path, format):
    state = blank(weights())
    state["embed.weight"] = torch.zeros(301, 512)
    state["layers.0.weight"] = torch.zeros(1024, 640).T
    reader = hrt.Reader(write(weights(), tmp_path, format))
    dcp.load(state, storage_reader=reader)
    assert_same(state, weights() | {"embed.weight": weights()["embed.weight"].float()})
    assert reader.stats.bytes_needed == size_of(weights())


def test_metadata_is_what_torch_reads(tmp_path):
    path = write({"model": weights(), "groups": [{"lr": 0.1}]}, tmp_path, "dcp")
    ours, theirs = hrt.Reader(path).read_metadata(), dcp.FileSystemReader(path).read_metadata()
    assert ours.state_dict_metadata == theirs.state_dict_metadata
    assert ours.planner_data == theirs.planner_data


def test_a_planner_can_build_the_state_from_the_metadata(tmp_path):
    state = {"model": {"w": noise(3)}, "step": 4}
    reader = hrt.Reader(write(state, tmp_path, "dcp"))
    assert_same(_load_state_dict_from_keys(set(state), storage_reader=reader), state)


def test_a_planner_may_lend_one_temporary_for_every_item(tmp_path):
    class Doubling(dcp.DefaultLoadPlanner):
        scratch = torch.empty(1 << 22, dtype=torch.uint8)

        def resolve_tensor(self, read_item):
            self.pending = read_item, super().resolve_tensor(read_item)
            like = self.pending[1]
            return self.scratch[: like.nbytes].view(like.dtype).view(like.shape)

        def commit_tensor(self, read_item, tensor):
            assert self.pending[0] is read_item
            self.pending[1].copy_(tensor * 2)

    state = blank(weights())
    reader = hrt.Reader(write(weights(), tmp_path, "dcp"), memory_budget=1 << 20)
    dcp.load(state, storage_reader=reader, planner=Doubling())
    assert_same(state, {name: tensor * 2 for name, tensor in weights().items()})


def test_a_planner_that_only_resolves_gets_each_item_before_the_next(tmp_path):
    class Lagging(dcp.DefaultLoadPlanner):
        """Empties its one buffer when it is asked for the next."""

        scratch, last = torch.empty(8), None

        def flush(self):
            if self.last is not None:
                self.last.copy_(self.scratch)

        def resolve_tensor(self, read_item):
            self.flush()
            self.last = super().resolve_tensor(read_item)
            return self.scratch

    saved = {f"t{number}": noise(8, seed=number) for number in range(5)}
    path = write(saved, tmp_path, "dcp")
    for reader in (dcp.FileSystemReader(path), hrt.Reader(path)):
        state, planner = blank(saved), Lagging()
        dcp.load(state, storage_reader=reader, planner=planner)
        planner.flush()
        assert_same(state, saved)


@pytest.mark.parametrize("batches", [False, True])
def test_a_planner_says_whether_it_may_resolve_in_batches(tmp_path, batches):
    class Watching(dcp.DefaultLoadPlanner):
        supports_batched_resolve = batches

        def transform_tensor(self, read_item, tensor):
            filled.append(sum(each.item() == 1 for each in state.values()))
            return tensor

    saved = {name: torch.ones(1) for name in "abc"}
    state, filled = blank(saved), []
    dcp.load(state, storage_reader=hrt.Reader(write(saved, tmp_path, "pt")), planner=Watching())
    assert filled == ([0, 0, 0] if batches else [0, 1, 2])
    assert_same(state, saved)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_planner_commits_in_the_mode_of_the_caller(tmp_path, mode):
    class Committing(dcp.DefaultLoadPlanner):
        def commit_tensor(self, read_item, tensor):
            parameter.copy_(tensor)

    parameter = torch.nn.Parameter(torch.zeros(3))
    reader = hrt.Reader(write({"w": noise(3)}, tmp_path, "pt"))
    with mode():
        dcp.load({"w": torch.zeros(3)}, storage_reader=reader, planner=Committing())
    assert_same(parameter.detach(), noise(3))


@pytest.mark.torch_from("2.16")
def test_a_checkpointable_tensor_is_filled_as_torch_fills_it(tmp_path):
    def state():
        shards = ((1, 2), (0, 1), (2, 3)), ((6, 0), (3, 0), (2, 5))
        return {"w": holding(torch.zeros(6, 5), (8, 5), *shards)}

    path = write({"w": noise(8, 5)}, tmp_path, "dcp")
    theirs, by_reader, directly = state(), state(), state()
    dcp.load(theirs, checkpoint_id=path)
    dcp.load(by_reader, storage_reader=hrt.Reader(path))
    hrt.load_into(directly, path)
    assert theirs["w"].count_nonzero() == 16
    assert_same([by_reader, directly], [theirs, theirs])


def test_a_failure_of_the_planner_reaches_the_caller(tmp_path):
    class Failing(dcp.DefaultLoadPlanner):
        def commit_tensor(self, read_item, tensor):
            raise ZeroDivisionError

    reader = hrt.Reader(write({"w": noise(3)}, tmp_path, "pt"))
    assert isinstance(cause_of({"w": noise(3)}, reader, planner=Failing()), ZeroDivisionError)


def test_a_failure_to_open_keeps_its_cause_and_the_reader_can_be_used_again(tmp_path):
    reader = hrt.Reader(tmp_path / "model.dcp")
    with pytest.raises(hr.NotFoundError):
        reader.read_metadata()
    cause = cause_of({"step": 0}, reader)
    assert isinstance(cause, hr.NotFoundError) and "model.dcp" in str(cause)
    write({"step": 1}, tmp_path, "dcp")
    state = {"step": 0}
    dcp.load(state, storage_reader=reader)
    assert state == {"step": 1}
    dcp.load(state, storage_reader=reader, checkpoint_id=write({"step": 2}, tmp_path, "pt"))
    assert state == {"step": 2}


def test_an_unknown_class_is_unpickled_only_if_trusted(tmp_path):
    path = write({"schedule": Schedule(9)}, tmp_path, "dcp")
    state = {"schedule": Schedule(0)}
    cause = cause_of(state, hrt.Reader(path))
    assert isinstance(cause, hr.InvalidDataError)
    assert "Schedule" in str(cause) and "trusted=True" in str(cause)
    dcp.load(state, storage_reader=hrt.Reader(path, trusted=True))
    assert state["schedule"].step == 9
