"""Input past a limit gets one message that names it, within a cap on memory."""

import hashlib
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

import headrace as hr

# The CPU seconds are far above what a refusal takes; they end a parser that runs away.
CAPPED = ["prlimit", "--data=1000000000", "--cpu=20"]


def safetensors_file(header):
    return struct.pack("<Q", len(header)) + header


def torch_file(opcodes):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + opcodes + b".")
    return stream.getvalue()


def many_tensors():
    entry = b'"%x":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    return safetensors_file(b"{%s}" % b",".join(entry % i for i in range(1_000_001)))


def many_dimensions():
    entry = {"dtype": "U8", "shape": [0] * 1_000_000, "data_offsets": [0, 0]}
    return safetensors_file(json.dumps({"w": entry}).encode())


CHECKPOINTS = {
    "tensors": (many_tensors, "1,000,000"),
    "dimensions": (many_dimensions, "64"),
    "json depth": (lambda: safetensors_file(b'{"w":{"x":' + b"[" * 10**7), "100"),
    "json name": (lambda: safetensors_file(b'{"' + b"n" * 2**21 + b'":1}'), "1 MiB"),
    "values": (lambda: torch_file(b"}(" + b"NN" * 1_000_001 + b"u"), "1,000,000"),
    "pickle name": (lambda: torch_file(b"}X\1\4\0\0" + b"n" * 1025 + b"Ns"), "1024"),
    "pickle depth": (lambda: torch_file(b"N" + b"\x85" * 10**6), "100"),
    "pickle cycle": (lambda: torch_file(b"]q\0h\0a"), "100"),
    "pickle doubling": (lambda: torch_file(b"N" + b"q\0h\0\x86" * 90), "expand"),
    "pickle objects": (lambda: torch_file(b"]" * 17_000_000), "16,000,000"),
    "pickle memo": (lambda: torch_file(b"Nr\xff\xff\xff\x7f"), "16,000,000"),
}


@pytest.fixture
def refusal(cli):
    def run(*args):
        done = cli(*args, status=2, under=CAPPED)
        [message] = done.stderr.splitlines()
        assert len(message) < 2000
        return message.replace(str(args[1]), "FILE")

    return run


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_past_a_limit(refusal, tmp_path, name):
    content, limit = CHECKPOINTS[name]
    (tmp_path / "model").write_bytes(content())
    message = refusal("inspect", tmp_path / "model")
    assert "FILE" in message
    assert limit in message


@pytest.mark.parametrize(
    ("name", "head", "limit"),
    [
        ("model.safetensors", struct.pack("<Q", 1 << 33) + b"{", "100 MB"),
        ("model.safetensors.index.json", b"{", "100 MB"),
        (".metadata", b"\x80\x04", "4.00 GB"),
    ],
)
def test_huge_metadata_is_not_read(refusal, tmp_path, name, head, limit):
    with open(tmp_path / name, "wb") as file:
        file.write(head)
        file.truncate(1 << 34)
    assert limit in refusal("inspect", tmp_path)


@pytest.mark.parametrize("path", ["../outside", "a/../../outside", "{}/outside"])
def test_an_index_cannot_leave_its_folder(refusal, tmp_path, path):
    header = b'{"w":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}'
    (tmp_path / "outside").write_bytes(safetensors_file(header))
    (tmp_path / "model" / "a").mkdir(parents=True)
    index = {"weight_map": {"w": path.format(tmp_path)}}
    (tmp_path / "model" / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "inside" in refusal("inspect", tmp_path / "model")


def merges_of_merges():
    rows = [f"&m{i + 1} {{<<: [{', '.join([f'*m{i}'] * 9)}]}}" for i in range(14)]
    return f"<<: [&m0 {{ranks: 1}}, {', '.join(rows)}]"


SUITES = {
    "sweep": ("".join(f"{k}: {[*range(1, 999)]}\n" for k in ("ranks", "repeats")), "10000 cases"),
    "aliases": (merges_of_merges(), "200000 values"),
    "depth": ("ranks: " + "[" * 100_000, "nested too deeply"),
    "size": ("#" * (2 << 20), "1.05 MB"),
    "ranks": ("ranks: 1000000", "4096"),
}


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_past_a_limit(refusal, tmp_path, name):
    text, limit = SUITES[name]
    suite = tmp_path / "suite.yaml"
    suite.write_text(f"cases: [{{workload: weights, source: 'model:tiny'}}]\n{text}\n")
    assert limit in refusal("run", suite, "--dry-run").replace(",", "")


def test_an_image_past_the_pixel_limit(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(bytes(10**6)), b"IEND"])
    done = subprocess.run(
        [*CAPPED, sys.executable, "-c", "import headrace; headrace.decode([open(0, 'rb').read()])"],
        input=b"\x89PNG\r\n\x1a\n" + b"".join(chunks),
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        check=False,
    )
    assert b"max_pixels" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("blocks", [[], [(1, 9), (0, 9)], [(0, 1 << 63 | 1)]])
def test_a_manifest_whose_blocks_are_impossible(tmp_path, blocks):
    def numbers(*values):
        return struct.pack(f"<{len(values)}Q", *values)

    def text(value):
        return numbers(len(value)) + value

    rows = b"".join(numbers(shard, 0, size, i, 1) for i, (shard, size) in enumerate(blocks))
    shard = text(bytes(tmp_path / "0.tar")) + numbers(1024) + text(b"")
    content = b"headrace-manifest 1\n" + text(b"tar") + text(numbers(0) * len(blocks))
    content += numbers(0, 2) + 2 * shard + text(rows) + text(numbers(0, 9) * len(blocks))
    (tmp_path / "a.manifest").write_bytes(content + hashlib.sha256(content).hexdigest().encode())
    with pytest.raises(hr.InvalidDataError, match="damaged"):
        hr.list_images(str(tmp_path / "a.manifest"))
