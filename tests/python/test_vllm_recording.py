"""The part of the vLLM plug-in that needs only torch: whatever a weight loader does with deferred
tensors, the model ends up as it would with real ones."""

import itertools
import json
import random

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

import headrace as hr
from headrace._load import core_options
from headrace.vllm._files import mirror, url_of, weight_urls
from headrace.vllm._geometry import Region, as_box
from headrace.vllm._shared_load import Part, SharedLoad

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def stored_tensors():
    generator = torch.Generator().manual_seed(0)
    shapes = {"a": (8, 12), "b": (8, 12), "experts": (4, 6, 12), "scale": (), "empty": (0, 12)}
    state = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return state | {"codes": torch.arange(160, 256, dtype=torch.uint8).view(8, 12)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_file(stored_tensors(), path)
    return str(path)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name, dtype in (("p", torch.float32), ("h", torch.bfloat16), ("i", torch.int8)):
            setattr(self, name, torch.nn.Parameter(torch.ones(16, 24, dtype=dtype), False))


def tensors_of(model):
    kept = {name: item for name, item in vars(model).items() if isinstance(item, torch.Tensor)}
    return model.state_dict(keep_vars=True) | kept


def check(loader, path, group=None, device="cpu"):
    """Compares `loader(model, weights)` on deferred tensors with the same on real ones."""
    expected, model = Model().to(device), Model().to(device)
    loader(expected, load_file(path))
    load = SharedLoad([Part(path)], core_options({}), group)
    with load.recording(model) as weights:
        names = load_file(path).keys()
        loader(model, dict(itertools.islice(weights, len(names))))
    torch.testing.assert_close(tensors_of(model), tensors_of(expected), rtol=0, atol=0)
    assert list(map(type, tensors_of(model).values())) == list(
        map(type, tensors_of(expected).values())
    )
    return load


def rows_and_padding(m, w):
    m.p.data[:4, :12].copy_(w["a"].narrow(0, 4, 4))
    m.p.data[4:].fill_(0)


def columns_side_by_side(m, w):
    m.p[:8, :6].copy_(w["a"][:, 6:])
    m.p[:8, 6:12].copy_(w["b"][:, :6])
    m.p[:, 12:].zero_()


def interleaved(m, w):
    m.p[:8, 0::2].copy_(w["a"])
    m.p[:8, 1::2].copy_(w["b"])


def transposed(m, w):
    m.p[:12, :8].copy_(w["a"].t())
    m.h[:12, :6].copy_(w["experts"].transpose(-1, -2)[2].contiguous())


def fused_experts(m, w):
    for number, expert in enumerate(w["experts"].unbind()):
        gate, up = expert.chunk(2)
        m.p.view(4, 4, 24)[number, :3, :12] = up
        m.h.view(4, 4, 24)[number, :3, :12] = gate


def reshaped(m, w):
    m.p.view(-1)[:96].copy_(w["a"].flatten())
    m.p[8:12].view(2, 4, 12).copy_(w["b"].reshape(2, 4, 12))
    m.h.view(-1, 12)[:12].copy_(w["experts"].view(24, 12)[6:18])


def scalars_and_nothing(m, w):
    m.p.data[3, 4] = w["scale"]
    m.p[5, :1].copy_(w["scale"].reshape(1))
    m.p[:0, :12].copy_(w["empty"])


def converted_or_cloned(m, w):
    m.h[:8, :12].copy_(w["a"].to(torch.bfloat16))
    for ours, theirs in zip(m.p[:8, :6].chunk(2), w["b"][:, 3:9].clone().chunk(2), strict=True):
        ours.copy_(theirs)
    m.i[:8, :12].copy_(w["codes"].view(torch.int8))


def written_twice(m, w):
    m.p[:8, :12].copy_(w["a"])
    m.p[:8, :12].copy_(w["b"])


def into_meta(m, w):
    torch.empty(8, 12, device="meta").copy_(w["a"])
    m.p[:8, :12].copy_(w["a"])


RECORDED = [
    *(rows_and_padding, columns_side_by_side, interleaved, transposed, fused_experts, reshaped),
    *(scalars_and_nothing, converted_or_cloned, written_twice, into_meta),
]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("loader", RECORDED)
def test_copies_of_boxes_all_wait_for_the_shared_load(path, loader, inference):
    with torch.inference_mode(inference):
        load = check(loader, path)
    assert load.bytes_alone == 0 < load.bytes_shared


def test_only_the_boxes_are_loaded(path):
    assert check(rows_and_padding, path).bytes_shared == 4 * 12 * 4


def computed(m, w):
    m.p[:8, :12].copy_(w["a"] * 2 + w["b"])
    m.p[8:].copy_(torch.cat([w["a"], w["b"]], dim=1))


def inspected(m, w):
    m.p[0, 0] = w["scale"].item() + w["a"].tolist()[1][2] + float(w["b"].numpy()[3, 4])


def permuted_heads(m, w):
    m.p[:8, :12].copy_(w["a"].view(2, 2, 2, 12).transpose(1, 2).reshape(8, 12))


def not_a_box(m, w):
    m.p[:8, :6].copy_(w["a"][:, ::2])
    m.p[8, :20].copy_(w["b"].view(-1)[5:25])
    m.h.copy_(w["scale"])


def rounded_on_the_way(m, w):
    m.p[:8, :12].copy_(w["a"].bfloat16())
    m.p[8:, :12].copy_(w["b"].half().float())
    m.h[:8, :12].copy_(w["codes"].view(torch.int8))
    m.h[8:, :3].copy_(w["codes"].view(torch.int32))


def read_back(m, w):
    m.p[:8, :12].copy_(w["a"])
    m.p.copy_(-torch.exp(m.p))
    m.h[:8, :12].copy_(w["b"])
    m.copy = m.h.t().reshape(-1)


def read_back_raw(m, w):
    m.p[:8, :12].copy_(w["a"])
    m.h[0, 0] = float(m.p.numpy()[2, 3])
    m.i[:8, :12].copy_(w["codes"])
    m.h[0, 1] = m.i.tolist()[2][3]


def partly_overwritten(m, w):
    m.p[:8, :12].copy_(w["a"])
    m.p[4:12, 6:18].copy_(w["b"])
    m.p[5].zero_()


def changed_in_place(m, w):
    view, before = w["a"][2:6], w["a"].clone()
    m.h[:8, :12].copy_(w["a"])
    w["a"].mul_(3)
    m.p[:4, :12].copy_(view)
    m.p[8:, :12].copy_(before)
    m.p[:12, 12:20].copy_(w["b"].t_())
    m.i[0, 0] = w["b"].shape[0]


def kept(m, w):
    m.p.data = w["a"][:4]
    m.extra = torch.nn.Parameter(w["b"].t(), requires_grad=False)
    m.register_buffer("buffer", w["codes"])
    m.plain = w["experts"][1]


def through_a_temporary(m, w):
    padded = torch.zeros(16, 24)
    padded[:8, :12].copy_(w["a"])
    m.h.copy_(padded)


NEEDING_VALUES = [
    *(computed, inspected, permuted_heads, not_a_box, rounded_on_the_way, read_back),
    *(read_back_raw, partly_overwritten, changed_in_place, kept, through_a_temporary),
]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("loader", NEEDING_VALUES)
def test_anything_else_gets_real_values(path, loader, inference):
    with torch.inference_mode(inference):
        assert check(loader, path).bytes_alone > 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "loader", RECORDED + [each for each in NEEDING_VALUES if each not in (read_back_raw, kept)]
)
def test_parameters_on_a_gpu(path, loader):
    assert (check(loader, path, device="cuda").bytes_alone == 0) == (loader in RECORDED)


def test_a_copy_of_the_wrong_shape_fails_as_with_real_tensors(path):
    load, model = SharedLoad([Part(path)], core_options({})), Model()
    with pytest.raises(RuntimeError, match="must match"), load.recording(model) as weights:
        model.p[:12, :8].copy_(dict(weights)["a"])


def random_view(rng, tensor):
    for _ in range(rng.randrange(4)):
        if tensor.ndim == 0:
            break
        dim = rng.randrange(tensor.ndim)
        start = rng.randrange(tensor.shape[dim])
        part = slice(start, rng.randint(start + 1, tensor.shape[dim]), rng.choice([1, 1, 1, 2]))
        tensor = rng.choice(
            [
                lambda t: t[(slice(None),) * dim + (part,)],  # noqa: B023
                lambda t: t[(slice(None),) * dim + (part,)],  # noqa: B023
                lambda t: t.select(dim, start),  # noqa: B023
                lambda t: t.transpose(0, dim),  # noqa: B023
                lambda t: t.unsqueeze(dim),  # noqa: B023
                lambda t: t.flatten(dim),  # noqa: B023
            ]
        )(tensor)
    return tensor


def test_random_programs_give_what_real_tensors_give(path):
    def program(m, w):
        rng = random.Random(seed)
        for _ in range(8):
            source = random_view(rng, w[rng.choice(["a", "b", "experts"])])
            source = rng.choice([source, source, source.clone(), source.bfloat16()])
            flat = rng.choice([m.p, m.h]).view(-1)
            start = rng.randint(0, len(flat) - source.numel())
            place = flat[start : start + source.numel()]
            place.view(source.shape[::-1]).permute(list(range(source.ndim))[::-1]).copy_(source)
            if rng.random() < 0.1:
                random_view(rng, rng.choice([m.p, m.h, w["a"]])).neg_()

    shared = 0
    for seed in range(60):  # noqa: B007
        shared += check(program, path).bytes_shared
    assert shared > 0


def test_boxes_and_overlaps_agree_with_the_elements_themselves():
    rng, whole = random.Random(0), torch.arange(4 * 6 * 5).view(4, 6, 5)
    boxes = apart = 0
    for _ in range(3000):
        a, b = (random_view(rng, whole) for _ in range(2))
        if not all(view.untyped_storage() is whole.untyped_storage() for view in (a, b)):
            continue
        if not Region.of(a).may_overlap(Region.of(b)):
            apart += 1
            assert not set(a.flatten().tolist()) & set(b.flatten().tolist())
        destination = torch.zeros(a.shape, dtype=a.dtype)
        if box := as_box(whole, a, destination):
            boxes += 1
            origin, view = box
            view.copy_(
                whole[tuple(slice(o, o + n) for o, n in zip(origin, view.shape, strict=True))]
            )
            assert torch.equal(destination, a)
    assert boxes > 1000 and apart > 100


@pytest.mark.parametrize(
    "use", [lambda place, w: place.fill_(w.item()), lambda p, w: p.copy_(w) + 1]
)
def test_inspecting_many_like_tensors_takes_few_requests(serve, use):
    server = serve()
    scales = {f"experts.{n}.scale": torch.tensor(float(n)) for n in range(300)}
    save_file(scales, server.bucket / "model.safetensors")
    model, parts = Model(), [Part("s3://bucket/model.safetensors")]
    load = SharedLoad(parts, core_options({}), storage_options=server.storage_options)
    with load.recording(model) as weights:
        for name, scale in weights:
            use(model.p.view(-1)[int(name.split(".")[1])], scale)
    assert model.p.view(-1)[:300].tolist() == list(range(300))
    assert server.meter()["requests"] < 10


def test_parameters_are_filled_once_the_weights_run_out(path):
    model = Model()
    behind_our_back = model.p.numpy()
    parts = [Part(path, is_unused=lambda name: name != "a"), Part(path, "second.")]
    with SharedLoad(parts, core_options({})).recording(model) as weights:
        for name, tensor in weights:
            assert name == "a" or name.startswith("second.")
            if name in ("a", "second.b"):
                model.p[:8].chunk(2, dim=1)[name != "a"].copy_(tensor)
        seen = behind_our_back[:8].tolist()
    state = stored_tensors()
    assert seen == torch.cat([state["a"], state["b"]], dim=1).tolist()


def take_columns(url, storage_options, ranks_per_host):
    rank, model = dist.get_rank(), torch.nn.Linear(128, 512).requires_grad_(False)
    load = SharedLoad(
        [Part(url)], core_options({}), dist.group.WORLD, ranks_per_host, storage_options
    )
    with load.recording(model) as weights:
        for name, tensor in weights:
            if name == "wide":
                model.weight.copy_(tensor.chunk(4, dim=1)[rank])
                if rank == 1:
                    break
            elif rank == 2:
                model.bias.copy_(tensor + 1)
    assert torch.equal(model.weight, torch.arange(512 * 512.0).view(512, 512).chunk(4, 1)[rank])
    assert rank != 2 or bool((model.bias == 2).all())


@pytest.mark.parametrize("ranks_per_host", [None, 2])
def test_ranks_read_each_byte_once_whatever_each_does(on_all_ranks, serve, ranks_per_host):
    server = serve()
    file = server.bucket / "model.safetensors"
    state = {"bias": torch.ones(512), "wide": torch.arange(512 * 512.0).view(512, 512)}
    save_file(state, file)
    url = "s3://bucket/model.safetensors"
    hr.open(url, storage_options=server.storage_options)
    header = server.meter()["bytes_sent"]
    on_all_ranks(take_columns, url, server.storage_options, ranks_per_host)
    assert server.meter()["bytes_sent"] - 5 * header <= 1.01 * file.stat().st_size


def fail_on_one_rank(path, late):
    model = Model()
    load = SharedLoad([Part(path)], core_options({}), dist.group.WORLD)
    failing = dist.get_rank() == 2
    with (
        pytest.raises(KeyError if failing else hr.UnavailableError, match="no such layer"),
        load.recording(model) as weights,
    ):
        for _ in weights:
            if failing and not late:
                break
        if failing:
            raise KeyError("no such layer")
    check(transposed, path, dist.group.WORLD)


@pytest.mark.parametrize("late", [False, True])
def test_a_loader_that_fails_on_one_rank_fails_on_all(on_all_ranks, path, late):
    on_all_ranks(fail_on_one_rank, path, late)


INDEX, MISTRAL_INDEX = "model.safetensors.index.json", "consolidated.safetensors.index.json"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.mark.parametrize(
    ("files", "patterns", "chosen"),
    [
        ([*SHARDS, INDEX, "model.safetensors"], None, [INDEX]),
        (SHARDS, None, [""]),
        (["pytorch_model.bin", "sub/x.safetensors", "._x.safetensors"], None, [""]),
        (["model.safetensors", "mtp.safetensors"], None, ["model.safetensors", "mtp.safetensors"]),
        ([*SHARDS, INDEX, "consolidated.safetensors"], None, ["consolidated.safetensors"]),
        (["consolidated-1.safetensors", MISTRAL_INDEX], None, [MISTRAL_INDEX]),
        (["a.pt", "tower/b.pt", "x/tower/c.pt"], ["*.bin", "[tv]*er/*.pt"], ["tower/b.pt"]),
    ],
)
def test_the_files_are_those_that_vllm_would_take(tmp_path, files, patterns, chosen):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    assert weight_urls(str(tmp_path), patterns, None) == [str(tmp_path / name) for name in chosen]


def test_a_name_that_is_no_path_or_url_is_on_the_hub(tmp_path):
    assert url_of("org/name", "refs/pr/1", "audio") == "hf://org/name@refs%2Fpr%2F1/audio"
    assert url_of(str(tmp_path), "main") == str(tmp_path)
    assert url_of("s3://models/m/", None, "audio") == "s3://models/m/audio"


def test_the_local_folder_has_headers_in_place_of_weights(serve, tmp_path):
    server = serve()
    (server.bucket / "m" / "2_Dense").mkdir(parents=True)
    for name in ("config.json", "stale.json", "pytorch_model.bin", "2_Dense/pytorch_model.bin"):
        (server.bucket / "m" / name).write_text("{}")
    save_file({"lm_head.weight": torch.zeros(3, 500)}, server.bucket / "m" / "model.safetensors")

    def files():
        folder = mirror("s3://bucket/m", tmp_path, {"F32": torch.float32}, server.storage_options)
        return {file.name: tmp_path / folder / file.name for file in hr.list_files(folder, "[!.]*")}

    assert "stale.json" in files()
    (server.bucket / "m" / "stale.json").unlink()
    assert set(files()) == {"config.json", "model.safetensors", "2_Dense/pytorch_model.bin"}
    assert json.loads(files()["model.safetensors"].read_bytes()[8:]) == {
        "lm_head.weight": {"dtype": "F32", "shape": [3, 500], "data_offsets": [0, 6000]}
    }
