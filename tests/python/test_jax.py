"""hrj.load in three JAX processes of two CPU devices each, on files that stock libraries wrote."""

import contextlib
import functools
import multiprocessing
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

import headrace as hr
import headrace.jax as hrj

PROCESSES = 3
SPECS = [P(), P("x"), P("y"), P(None, "x"), P("x", "y"), P(("x", "y")), P(None, ("y", "x"))]


@functools.cache
def stored():
    random = np.random.default_rng(0)
    return {
        "matrix": random.standard_normal((384, 768), np.float32),
        "half": random.standard_normal((12, 18, 5)).astype(jnp.bfloat16),
        "byte": random.standard_normal((6, 6)).astype(jnp.float8_e4m3fn),
        "mask": random.random((6, 12)) < 0.5,
        "empty": np.zeros((0, 6), np.int16),
        "scalar": np.array(2.5, np.float32),
        "step": np.array([7, -1], np.int64),
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    import torch
    import torch.distributed.checkpoint as dcp
    from safetensors.torch import save_file

    def tensor_of(array):
        dtype = getattr(torch, array.dtype.name)
        return torch.tensor(array.astype(np.float64)).to(dtype)

    folder = tmp_path_factory.mktemp("jax") / "bucket"
    folder.mkdir()
    state = {name: tensor_of(array) for name, array in stored().items()}
    save_file(state, folder / "model.safetensors")
    dcp.save(state | {"epoch": 3}, checkpoint_id=folder / "dcp", no_dist=True)
    column_major = state["matrix"].t().contiguous().t()
    torch.save(state | {"matrix": column_major, "epoch": 3}, folder / "model.pt")
    return folder


def join(coordinator, index):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        coordinator,
        PROCESSES,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def call(name, *args):
    try:
        return globals()[name](*args)
    except pytest.fail.Exception as failure:  # It cannot be pickled.
        raise AssertionError(str(failure)) from None


@pytest.fixture(scope="module")
def everywhere():
    """Calls a function of this file in every process, and returns their results."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, join, (coordinator, index)))
            for index in range(PROCESSES)
        ]

        def run(function, *args):
            calls = [pool.submit(call, function.__name__, *args) for pool in pools]
            return [each.result() for each in calls]

        yield run
        run(leave)


def leave():
    jax.distributed.shutdown()


def named(spec, order=range(6), shape=(3, 2)):
    """By default "x" runs over the processes and "y" within them."""
    devices = np.array(jax.devices())[list(order)].reshape(shape)
    return NamedSharding(Mesh(devices, ("x", "y")), spec)


def load_and_check(url, shardings, **settings):
    stats = hrj.LoadStats()
    arrays = hrj.load(url, shardings, stats=stats, **settings)
    assert list(arrays) == list(shardings)
    for name, array in arrays.items():
        whole = stored()[name]
        assert (array.shape, array.dtype) == (whole.shape, whole.dtype)
        assert array.sharding == shardings[name]
        assert len(array.addressable_shards) == len(array.sharding.addressable_devices)
        for shard in array.addressable_shards:
            assert np.asarray(shard.data).tobytes() == whole[shard.index].tobytes(), name
    return stats


def load_every_spec(url):
    for spec in SPECS:
        for order, share in [(range(6), False), (range(6), True), ([4, 0, 3, 5, 1, 2], True)]:
            names = ["matrix", "half", "byte", "mask", "empty"]
            shardings = dict.fromkeys(names, named(spec, order)) | {"scalar": named(P())}
            load_and_check(url, shardings, share=share)


@pytest.mark.parametrize("name", ["model.safetensors", "dcp", "model.pt"])
def test_every_sharding_of_every_format(everywhere, root, name):
    everywhere(load_every_spec, root / name)


def load_matrix(spec, settings):
    scalars = {}

    def listen(event, value):
        scalars[event] = value

    jax.monitoring.register_scalar_listener(listen)
    stats = load_and_check("s3://bucket/model.safetensors", {"matrix": named(spec)}, **settings)
    jax.monitoring.unregister_scalar_listener(listen)
    assert scalars["/jax/headrace/read/bytes_read"] == stats.bytes_read
    assert scalars["/jax/headrace/read/num_reads"] == stats.num_reads
    return stats.bytes_read


@pytest.mark.parametrize(
    ("spec", "settings", "copies"),
    [
        (P(), {}, 1),
        (P(None, ("x", "y")), {}, 1),
        (P(), {"ranks_per_host": 2}, 2),
        (P("x"), {"share": False}, 1),
        (P("x", "y"), {"share": False}, 1),
        (P(None, "y"), {"share": False}, 3),
    ],
)
def test_bytes_are_read_once_and_reported(everywhere, root, serve, spec, settings, copies):
    server = serve(root=root.parent)
    hr.open("s3://bucket/model.safetensors", storage_options=server.storage_options)
    opening = server.meter()["bytes_sent"]
    read = everywhere(load_matrix, spec, settings | {"storage_options": server.storage_options})
    assert sum(read) == copies * stored()["matrix"].nbytes + PROCESSES * opening
    assert server.meter()["bytes_sent"] == sum(read) + opening


def load_on_some_devices(url):
    load_and_check(url, {"matrix": SingleDeviceSharding(jax.local_devices()[1])})
    if jax.process_index() > 0:
        load_and_check(url, {"matrix": named(P("y", "x"), range(2, 6), (2, 2))})
    stages = {"matrix": named(P("x"), [0, 2], (2, 1)), "half": named(P("y"), [4, 5], (1, 2))}
    load_and_check(url, stages)


def test_only_the_processes_of_a_mesh_take_part(everywhere, root):
    everywhere(load_on_some_devices, root / "model.safetensors")


def load_in_waves(url):
    names = ["matrix", "half", "byte", "mask"]
    shardings = dict.fromkeys(names[:: 1 if jax.process_index() else -1], named(P(None, "x")))
    return load_and_check(url, shardings, wave_size=1).bytes_needed


def test_small_waves_and_another_order_of_names_change_nothing(everywhere, root):
    size = sum(stored()[name].nbytes for name in ["matrix", "half", "byte", "mask"])
    assert sum(everywhere(load_in_waves, root / "model.safetensors")) == size


def convert_rename_and_compute(url):
    wanted = {
        "w": jax.ShapeDtypeStruct((384, 768), jnp.bfloat16, sharding=named(P(None, "x"))),
        "step": jax.ShapeDtypeStruct((2,), jnp.int32, sharding=named(P())),
        "absent": named(P()),
    }
    stats = hrj.LoadStats()
    arrays = hrj.load(url, wanted, rename={"matrix": "w"}, strict=False, stats=stats)
    assert stats.missing_keys == ["absent"]
    assert "half" in stats.unexpected_keys
    assert arrays["step"].tolist() == [7, -1]
    doubled = jax.jit(lambda w: w * 2, donate_argnums=0)(arrays["w"])
    expected = stored()["matrix"].astype(jnp.bfloat16) * 2
    assert np.array_equal(process_allgather(doubled, tiled=True), expected)


def test_arrays_can_be_converted_renamed_and_donated(everywhere, root):
    everywhere(convert_rename_and_compute, root / "model.pt")


def refuse_bad_requests(url):
    whole = named(P())
    for shardings, message in [
        ({"matrx": whole}, "has no tensor 'matrx' .it has 'matrix'"),
        ({"epoch": whole}, "has no tensor 'epoch'"),
        ({"half": named(P(None, None, "y"))}, "'half' has shape .* cannot cut evenly"),
        ({"scalar": named(P("x"))}, "'scalar' has shape .* cannot cut evenly"),
        ({"step": whole}, "int64.*jax_enable_x64"),
        ({"mask": jax.ShapeDtypeStruct((6,), bool, sharding=whole)}, r"but \(6,\) was asked for"),
        ({"mask": P("x")}, "must be a sharding"),
        (whole, "must map names to shardings"),
    ]:
        with pytest.raises(hr.Error, match=message):
            hrj.load(url, shardings)


def test_a_bad_request_is_named(everywhere, root):
    everywhere(refuse_bad_requests, root / "model.pt")


def fail_together(url):
    odd_one = jax.process_index() == 2
    shardings = {"matrix": named(P("x"))}
    with pytest.raises(hr.NotFoundError if odd_one else hr.UnavailableError, match="missing"):
        hrj.load(url.with_name("missing.pt") if odd_one else url, shardings)
    with pytest.raises(hr.UsageError, match="different names"):
        hrj.load(url, {"half": named(P())} if odd_one else shardings)
    with pytest.raises(hr.Error, match="must be a sharding"):
        hrj.load(url, shardings | ({"half": P("x")} if odd_one else {}))
    with pytest.raises(hr.NotFoundError, match="none of the names"):
        hrj.load(url, {"params.matrix": named(P())}, strict=False)
    with pytest.raises(hr.ChangedError, match="process 0 and process 2 see different files"):
        hrj.load(url.with_name("dcp") if odd_one else url, shardings, ranks_per_host=1)
    for ranks_per_host in (None, 1):
        breaking = mock.patch("jax.device_put", side_effect=MemoryError("the device is full"))
        with (
            breaking if odd_one else contextlib.nullcontext(),
            pytest.raises((MemoryError, hr.UnavailableError), match="the device is full"),
        ):
            two = shardings | {"half": named(P())}
            hrj.load(url, two, wave_size=1, ranks_per_host=ranks_per_host)
    load_and_check(url, shardings)


def test_one_failure_fails_every_process_and_the_next_load_works(everywhere, root):
    everywhere(fail_together, root / "model.pt")


def load_without_the_service(url):
    """As on a TPU pod, where `jax.distributed.initialize` is optional."""
    with mock.patch.object(jax._src.distributed.global_state, "client", None):
        fail_together(url)
        load_on_some_devices(url)
        return load_and_check(url, {"matrix": named(P())}).bytes_exchanged


def test_processes_meet_without_a_coordination_service(everywhere, root):
    assert sum(everywhere(load_without_the_service, root / "model.pt")) > 0


def load_with_one_late(url):
    shardings, late = {"matrix": named(P("x"))}, jax.process_index() == 1
    process_allgather(np.zeros(1))
    time.sleep(late * 1.5)
    with pytest.raises(hr.UnavailableError, match=None if late else r"process 1 .* within 0.3 s"):
        hrj.load(url, shardings, group_timeout=0.3)
    load_and_check(url, shardings)
    load_and_check(url, shardings)
    return [
        key for key, _ in jax._src.distributed.global_state.client.key_value_dir_get("headrace")
    ]


def test_a_late_process_is_awaited_for_the_timeout_and_then_named(everywhere, root):
    left_behind = everywhere(load_with_one_late, root / "model.pt")[0]
    assert len(left_behind) < 40
