"""A local folder that stands for a remote one, so that a framework chooses its own files."""

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from headrace import _core
from headrace._errors import PermissionDeniedError, UsageError
from headrace._files import FileInfo, list_files
from headrace._open import StorageOptions, text_options

# Weights, which stay in the store. PEFT and torch open adapters and per-rank shards themselves.
_STREAMED = re.compile(r"(?!adapter_model|shard-\d{5}-)(.*\.safetensors|.*model.*\.bin)")
_WEIGHTS = re.compile(r".*\.safetensors|.*model.*\.bin")
_INDEX = re.compile(r".*\.index(\.[^.]+)?\.json")
# Model cards, training state, and weights for other runtimes.
_UNUSED = re.compile(
    r"optimizer.*|.*\.(md|pdf|png|jpe?g|gif|webp|mp[34]|wav|flac|distcp|ckpt|pth|onnx|onnx_data|"
    r"h5|msgpack|ot|gguf|tflite|mlmodel|nemo)"
)
_LARGEST_SIDE_FILE = 128 << 20
_SIDE_FOLDER = re.compile(r"additional_chat_templates|[^/]*(tokenizer|processor)")

_USUAL_SIDE_FILES = """
    config.json generation_config.json preprocessor_config.json processor_config.json
    video_preprocessor_config.json tokenizer.json tokenizer_config.json tokenizer.model spiece.model
    sentencepiece.bpe.model vocab.json vocab.txt merges.txt special_tokens_map.json
    added_tokens.json chat_template.jinja chat_template.json adapter_config.json
    adapter_model.safetensors adapter_model.bin .headrace-unfinished
""".split()  # noqa: SIM905


def _usual_names(subfolder: str, variant: str | None) -> list[str]:
    names, mark = list(_USUAL_SIDE_FILES), f".{variant}" if variant else ""
    for stem in ("model", "pytorch_model", "diffusion_pytorch_model"):
        for suffix in ("safetensors", "bin"):
            names += [f"{stem}{mark}.{suffix}", f"{stem}.{suffix}.index{mark}.json"]
    return [str(PurePosixPath(subfolder, name)) for name in names]


def _files_of(
    url: str, subfolder: str, variant: str | None, storage_options: StorageOptions | None
) -> list[FileInfo]:
    """Those of the folders that a framework may look into."""
    try:
        files = list_files(url.rstrip("/") + "/", storage_options=storage_options)
    except (UsageError, PermissionDeniedError):  # A web server, or a bucket that hides its listing.
        usual = _usual_names(subfolder, variant)
        return list_files(url.rstrip("/") + "/", usual, storage_options=storage_options)
    is_pipeline = any(file.name.endswith("model_index.json") for file in files)

    def is_looked_into(folder: PurePosixPath) -> bool:
        if folder.is_relative_to(subfolder):
            folder = folder.relative_to(subfolder)
        return not folder.parts or is_pipeline or bool(_SIDE_FOLDER.fullmatch(str(folder)))

    return [file for file in files if is_looked_into(PurePosixPath(file.name).parent)]


def _is_side_file(file: FileInfo) -> bool:
    name = PurePosixPath(file.name).name
    if _WEIGHTS.fullmatch(name):
        return not _STREAMED.fullmatch(name)
    return file.size <= _LARGEST_SIDE_FILE and not _UNUSED.fullmatch(name)


def _is_below(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/"))


def _shards_of(index: Path) -> set[str]:
    """Empty for a file that is no index, which is the framework's to report if it needs it."""
    try:
        return {str(name) for name in json.loads(index.read_bytes())["weight_map"].values()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return set()


def _link_folder(url: str, downloads: Path, linked: Iterable[str], empty: Iterable[str]) -> Path:
    """Named for its contents, so that processes can make it at once and none ever changes it."""
    contents = repr([url, downloads, sorted(linked), sorted(empty)]).encode()
    cache = Path(os.fsdecode(_core.cache_directory())).absolute()
    folder = cache / "models" / hashlib.sha256(contents).hexdigest()[:16]
    for name in [*linked, *empty]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in linked:
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(downloads / name)
    for name in empty:
        (folder / name).touch()
    return folder


class ModelFolder:
    """`path` has a remote folder's configuration, tokenizers and code, and an empty file in place
    of each file of weights. Whoever reads one of those without asking `open` fails, so no model
    is left unloaded in silence. A local folder stands for itself.
    """

    def __init__(
        self,
        url: str,
        storage_options: StorageOptions | None,
        progress: bool | None,
        subfolder: str = "",
        variant: str | None = None,
        also: Iterable[str] = (),
    ) -> None:
        """`also` names files to download whatever they are."""
        self._url, self._options, self._lookups = url, text_options(storage_options), b""
        files = _files_of(url, subfolder, variant, storage_options)
        sides = sorted({file.name for file in files if _is_side_file(file)} | set(also))
        is_local = os.path.isdir(url)
        downloads = Path(url) if is_local else self._download(sides, progress)

        self._indexes: dict[frozenset[str], str] = {}
        for name in sides:
            if _INDEX.fullmatch(name):
                parent, shards = PurePosixPath(name).parent, _shards_of(downloads / name)
                self._indexes[frozenset(str(parent / shard) for shard in shards)] = name
        names = {file.name for file in files}.union(*self._indexes)
        self._streamed = {
            name
            for name in names.difference(sides)
            if _STREAMED.fullmatch(PurePosixPath(name).name) and _is_below(name)
        }
        self.path = url if is_local else str(_link_folder(url, downloads, sides, self._streamed))

    def _download(self, names: Sequence[str], progress: bool | None) -> Path:
        if not names:
            return Path()
        source, globs = os.fsencode(self._url.rstrip("/") + "/"), list(map(glob.escape, names))
        shown = False if progress is False else None
        folder, self._lookups = _core.download(source, self._options, None, globs, [], shown, True)
        return Path(os.fsdecode(folder)).absolute()

    def _name_of(self, file: object) -> str:
        return os.path.relpath(file, self.path) if isinstance(file, str | os.PathLike) else ""

    def streams(self, file: object) -> bool:
        """Whether `file` is the path of weights that are to be read with `open`."""
        return self._name_of(file) in self._streamed

    def open(self, files: Sequence[str]) -> list[_core.Checkpoint]:
        """One checkpoint for the shards of an index among `files`, and one for each other file."""
        names = [self._name_of(file) for file in files]
        if covered := [shards for shards in self._indexes if shards and shards <= set(names)]:
            shards = max(covered, key=len)
            names = [self._indexes[shards], *(name for name in names if name not in shards)]
        base = self._url.rstrip("/")
        return [
            _core.open_checkpoint(f"{base}/{name}", self._options, None, "", self._lookups)
            for name in names
        ]
