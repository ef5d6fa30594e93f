"""hrt.Reader and hrt.Writer behind stock dcp.load, dcp.save and dcp.async_save, on four ranks."""

import parallel_states
import pytest


@pytest.mark.parametrize("kind", parallel_states.KINDS)
@pytest.mark.parametrize(
    "check",
    [
        parallel_states.reader_restores_what_torch_saved,
        parallel_states.torch_restores_what_writer_saved,
        parallel_states.async_saves_hold_the_state_at_their_call,
        parallel_states.reader_slices_one_file,
    ],
)
def test_parallel_training_state(on_all_ranks, tmp_path, check, kind):
    on_all_ranks(check, str(tmp_path), kind)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]
)
def test_random_topologies_agree_with_stock_torch(on_all_ranks, tmp_path, seed):
    on_all_ranks(parallel_states.random_topologies_agree_with_torch, str(tmp_path), seed)
