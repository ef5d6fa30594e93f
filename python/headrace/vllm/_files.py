"""A model's files as vLLM sees them: which hold its weights, and a local folder for the rest."""

import hashlib
import json
import os
import re
import secrets
import struct
import urllib.parse
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import torch

import headrace as hr
from headrace._open import StorageOptions
from headrace.torch._targets import describe

_WEIGHT_FILES = [
    f"*.{suffix}"
    for suffix in (
        *("safetensors", "bin", "pt", "pth", "ckpt", "distcp", "tensors"),
        *("gguf", "onnx", "onnx_data", "h5", "msgpack", "ot", "tflite"),
    )
]
# The folders of sentence-transformers, such as 2_Dense, whose weights vLLM opens by itself.
_MODULE_FOLDER = re.compile(r"\d+_\w+/")


def url_of(model: str, revision: str | None = None, subfolder: str | None = None) -> str:
    """Of what vLLM calls a model: a URL, a local path, or else a repository of the Hub."""
    if "://" not in model and not os.path.exists(model):
        model = f"hf://{model}" + (f"@{urllib.parse.quote(revision, safe='')}" if revision else "")
    return _join(model, subfolder) if subfolder else model


def _join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    """As `glob`, whose `*` stays within a folder and passes over hidden files."""
    return [
        name
        for name in names
        if name.count("/") == pattern.count("/")
        and PurePosixPath(name).match(pattern)
        and not name.startswith(".")
    ]


def weight_urls(
    folder: str, patterns: Sequence[str] | None, storage_options: StorageOptions | None
) -> list[str]:
    """The checkpoints that hold the files which vLLM's default loader would take from `folder`.

    `patterns` are those that a model may give; the first that matches a file counts.
    """
    names = [file.name for file in hr.list_files(folder, storage_options=storage_options)]
    if patterns is not None:
        files = next(filter(None, (_matching(names, pattern) for pattern in patterns)), None)
        if files is None:
            raise hr.NotFoundError(f"{folder}: has no file like {patterns}, which the model needs")
        return [_join(folder, name) for name in files]
    mistral = _matching(names, "consolidated*.safetensors")
    index = f"{'consolidated' if mistral else 'model'}.safetensors.index.json"
    if index in names:
        return [_join(folder, index)]
    files = mistral or _matching(names, "*.safetensors")
    # As one checkpoint, shards load in one go.
    if not files or (not mistral and all(re.search(r"-\d+-of-\d+\.", name) for name in files)):
        return [folder]
    return [_join(folder, name) for name in files]


def mirror(
    url: str, cache: Path, dtypes: Mapping[str, torch.dtype], storage_options: StorageOptions | None
) -> str:
    """Downloads all of a model but its weights into a folder of `cache`, and returns that.

    Each safetensors file is there as its header alone. From those vLLM learns whether the output
    layer is tied and which layers are quantized; `dtypes` are the names that it knows in them.
    """
    files = hr.list_files(url, storage_options=storage_options)
    names = [file.name for file in files]
    # A file that has left the store must not linger, so another listing gets another folder.
    folder = cache / hashlib.sha256(json.dumps([url, names]).encode()).hexdigest()[:16]
    if not _matching(names, "*.json") and not _matching(names, "*.model"):
        raise hr.NotFoundError(f"{url}: has no config.json; give the folder that holds the model")
    hr.download(url, folder, exclude=_WEIGHT_FILES, storage_options=storage_options)
    if modules := {found[0] for name in names if (found := _MODULE_FOLDER.match(name))}:
        hr.download(url, folder, include=modules, storage_options=storage_options)
    dtype_names = {dtype: name for name, dtype in dtypes.items()}

    def write_header(name: str) -> None:
        checkpoint = hr.open(_join(url, name), storage_options=storage_options)
        unfinished = folder / f".{secrets.token_hex(8)}"
        unfinished.write_bytes(_header_of(checkpoint, dtype_names))
        unfinished.replace(folder / name)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(write_header, _matching(names, "*.safetensors")))
    return str(folder)


def _header_of(checkpoint: hr.Checkpoint, dtype_names: Mapping[torch.dtype, str]) -> bytes:
    header, offset = {}, 0
    for name, info in checkpoint.tensors.items():
        dtype = dtype_names.get(describe(checkpoint, name).dtype, info.dtype)
        span = [offset, offset := offset + info.nbytes]
        header[name] = {"dtype": dtype, "shape": info.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text
