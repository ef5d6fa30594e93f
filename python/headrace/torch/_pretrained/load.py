"""`from_pretrained` for a folder in any store."""

import json
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from headrace._errors import UsageError
from headrace._files import download
from headrace._load import LoadOptions
from headrace._open import StorageOptions, Url
from headrace._progress import shown
from headrace.torch._group import ranks_of
from headrace.torch._pretrained.folder import ModelFolder
from headrace.torch._pretrained.internals import streaming
from headrace.torch._pretrained.weights import Settings
from headrace.torch._read_ahead import DEFAULT_READ_AHEAD, batches_of

_HUB_URL = re.compile(r"hf://(?:models/)?(?P<name>[^/@]+/[^/@]+)(?P<rest>.*)", re.IGNORECASE)


def _with_hub_arguments(
    url: str, storage_options: StorageOptions | None, kwargs: dict[str, Any]
) -> tuple[str, StorageOptions | None]:
    """transformers sees a local folder, and so would ignore `revision` and `token`."""
    if not (hub := _HUB_URL.fullmatch(url)):
        return url, storage_options
    if revision := kwargs.get("revision"):
        if hub["rest"].startswith("@"):
            raise UsageError(f"{url}: names a revision already; leave out revision={revision!r}")
        url = f"hf://{hub['name']}@{urllib.parse.quote(revision, safe='')}{hub['rest']}"
    token = kwargs.get("token")
    login = {"anonymous": "true"} if token is False else {}
    login |= {"token": token} if isinstance(token, str) else {}
    return url, {**login, **(storage_options or {})}


def _remote_base_of_adapter(folder: Path) -> str | None:
    adapter = folder / "adapter_config.json"
    if not adapter.exists() or (folder / "config.json").exists():
        return None
    base = json.loads(adapter.read_bytes()).get("base_model_name_or_path") or ""
    return base if "://" in base else None


def _may_share_options(url: str, other: str) -> bool:
    """A token for one web server is not for another."""
    first, second = urllib.parse.urlsplit(url), urllib.parse.urlsplit(other)
    is_web = first.scheme.startswith("http")
    return first.scheme == second.scheme and (not is_web or first.netloc == second.netloc)


def _name_after(result: Any, url: str) -> None:
    """PEFT and trainers record this name, and the local folder is of no use to them."""
    model = result[0] if isinstance(result, tuple) else result
    if isinstance(model, torch.nn.Module) and "name_or_path" in vars(model) and "://" in url:
        hub, parts = _HUB_URL.fullmatch(url.rstrip("/")), urllib.parse.urlsplit(url)
        public = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        name = hub["name"] if hub and not hub["rest"] else url if hub else public
        model.__dict__["name_or_path"] = model.config.name_or_path = name  # type: ignore[union-attr]


def from_pretrained(
    cls: Any,
    url: Url,
    *args: Any,
    storage_options: StorageOptions | None = None,
    group: dist.ProcessGroup | None = None,
    ranks_per_host: int | None = None,
    read_ahead: int = DEFAULT_READ_AHEAD,
    verify: bool = True,
    **kwargs: Any,
) -> Any:
    """Returns what `cls.from_pretrained` would if the folder at `url` were on a local disk.

    `cls` is a model, tokenizer, processor or pipeline class of transformers or diffusers, Auto
    classes included. Small files go into Headrace's cache. Weights never touch the disk: they go
    to their device and dtype as they arrive. Any other class gets a download of the whole folder.

    `args` and `kwargs` are those of `cls.from_pretrained`, such as `dtype`, `device_map` and
    `distributed_config`, and the tuning options of `load_into`, such as `progress`. The ranks of a
    distributed model each take their own part, and each byte leaves the store once. `group` does
    the same for replicas; the call is then collective. While transformers quantises or offloads,
    at most `read_ahead` bytes wait for it.
    """
    if not (isinstance(cls, type) and hasattr(cls, "from_pretrained")):
        raise UsageError(
            f"got {cls!r} for the class; call from_pretrained(AutoModelForCausalLM, url)"
        )
    options = {name: kwargs.pop(name) for name in LoadOptions.__annotations__ if name in kwargs}
    settings = Settings(group, ranks_per_host, read_ahead, verify, options)
    settings.core_options()
    batches_of([], read_ahead)
    libraries = {base.__module__.partition(".")[0] for base in cls.__mro__}
    if ranks_of(group) and "transformers" not in libraries:
        raise UsageError(f"group= is for the models of transformers, not for {cls.__name__}")
    url, storage_options = _with_hub_arguments(os.fspath(url).strip(), storage_options, kwargs)
    progress = shown(options.get("progress"))
    if not libraries & {"transformers", "diffusers"}:
        whole = download(url, storage_options=storage_options, progress=progress)
        return cls.from_pretrained(whole, *args, **kwargs)

    subfolder, gguf = kwargs.get("subfolder") or "", kwargs.get("gguf_file")
    also = [os.path.join(subfolder, gguf)] if gguf else []
    folder = ModelFolder(url, storage_options, progress, subfolder, kwargs.get("variant"), also)
    is_model = issubclass(cls, torch.nn.Module) or cls.__name__.startswith("AutoModel")
    if is_model and (base := _remote_base_of_adapter(Path(folder.path, subfolder))):
        kwargs.pop("subfolder", None)
        adapter_name = kwargs.pop("adapter_name", "default")
        shared = storage_options if _may_share_options(url, base) else None
        result = _load(cls, base, ModelFolder(base, shared, progress), settings, args, kwargs)
        model = result[0] if isinstance(result, tuple) else result
        model.load_adapter(os.path.join(folder.path, subfolder), adapter_name)
        return result
    return _load(cls, url, folder, settings, args, kwargs)


def _load(
    cls: Any, url: str, folder: ModelFolder, settings: Settings, args: Any, kwargs: dict[str, Any]
) -> Any:
    try:
        with streaming(folder, settings):
            result = cls.from_pretrained(folder.path, *args, **kwargs)
    except (OSError, ValueError) as error:
        # The framework's message names the local folder, which the user has never seen.
        if folder.path != url and error.args and isinstance(error.args[0], str):
            error.args = (error.args[0].replace(folder.path, url), *error.args[1:])
        raise
    if not Path(folder.path, "adapter_config.json").exists():
        _name_after(result, url)
    return result
