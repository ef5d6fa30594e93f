"""The model loader that vLLM runs for `--load-format headrace`."""

import collections
import copy
import dataclasses
import itertools
import time
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

import headrace.torch as hrt
from headrace._errors import UsageError
from headrace._load import LoadOptions, core_options
from headrace._open import StorageOptions
from headrace.vllm._files import url_of, weight_urls
from headrace.vllm._internals import DefaultModelLoader, loading_group, quantizes_online
from headrace.vllm._shared_load import Part, SharedLoad, Weights

LOAD_FORMAT = "headrace"
_VLLMS_OWN_SETTING = "enable_weights_track"
SECRETS = frozenset(("secret_access_key", "session_token", "token"))


@dataclasses.dataclass
class Settings:
    """What `--model-loader-extra-config` holds."""

    tuning: dict[str, Any]
    storage_options: StorageOptions | None = None
    record: bool = True
    share: bool = True
    verify: bool = True
    ranks_per_host: int | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Settings":
        own = [field.name for field in dataclasses.fields(cls)[1:]]
        known = [*own, *LoadOptions.__annotations__, _VLLMS_OWN_SETTING]
        for key, value in config.items():
            if key not in known:
                raise UsageError(
                    f"--model-loader-extra-config holds {key!r}; with --load-format headrace its "
                    f"keys are {', '.join(known)}"
                )
            if key in ("record", "share", "verify") and not isinstance(value, bool):
                raise UsageError(f"--model-loader-extra-config: {key} must be true or false")
            if key == "storage_options" and not isinstance(value, Mapping):
                raise UsageError(f"--model-loader-extra-config: {key} must be a JSON object")
        if secret := SECRETS.intersection(config.get("storage_options", ())):
            raise UsageError(
                f"--model-loader-extra-config holds {min(secret)}, and vLLM writes that argument "
                "to its log; give credentials through the environment or a profile"
            )
        tuning = {key: config[key] for key in LoadOptions.__annotations__ if key in config}
        core_options(tuning)
        return cls(tuning, **{key: config[key] for key in own if key in config})


class HeadraceLoader(DefaultModelLoader):
    """vLLM's default loader, with its checks for unloaded parameters, on Headrace's reads."""

    def __init__(self, load_config: Any) -> None:
        extra = load_config.model_loader_extra_config
        self._settings = Settings.of(extra)
        self._loading: Weights | None = None
        stock = copy.copy(load_config)
        stock.model_loader_extra_config = {
            k: v for k, v in extra.items() if k == _VLLMS_OWN_SETTING
        }
        super().__init__(stock)
        self.load_config = load_config

    def download_model(self, model_config: Any) -> None:
        """There is nothing to download."""

    def get_all_weights(self, model_config: Any, model: torch.nn.Module) -> Weights:
        """Outside `load_weights`, as for a reload, a rank reads whole tensors by itself."""
        return self._loading or self._stream(self._parts(model_config, model), None)

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        self.counter_before_loading_weights = time.perf_counter()
        settings, parts = self._settings, self._parts(model_config, model)
        group = loading_group() if settings.share else None
        try:
            # Online quantization reads each layer back at once, so nothing could be put off.
            if _on_any_rank(quantizes_online(model) or not settings.record, group):
                self._loading = self._stream(parts, group)
                super().load_weights(model, model_config)
                if group is not None and group.size() > 1:
                    collections.deque(self._loading, maxlen=0)  # Others may still be reading.
            else:
                options = core_options(settings.tuning, settings.verify)
                load = SharedLoad(
                    parts, options, group, settings.ranks_per_host, settings.storage_options
                )
                with load.recording(model) as self._loading:
                    super().load_weights(model, model_config)
        finally:
            self._loading = None

    def _parts(self, model_config: Any, model: torch.nn.Module) -> list[Part]:
        quantization = getattr(model_config.hf_config, "quantization_config", None) or {}
        if quantization.get("quant_method") == "torchao":
            raise UsageError(
                f"{model_config.model_weights or model_config.model}: holds torchao's tensor "
                "classes, which --load-format headrace cannot rebuild; use another load format"
            )
        primary = self.Source(
            model_config.model,
            model_config.revision,
            allow_patterns_overrides=getattr(model, "allow_patterns_overrides", None),
            is_unused_weight=getattr(model, "is_unused_checkpoint_weight", None),
        )
        parts = []
        for source in (primary, *getattr(model, "secondary_weights", ())):
            place = source.model_or_path
            if place == model_config.model:
                place = model_config.model_weights or place
            urls = weight_urls(
                url_of(place, source.revision, source.subfolder),
                source.allow_patterns_overrides,
                self._settings.storage_options,
            )
            parts += [Part(url, source.prefix, source.is_unused_weight) for url in urls]
        return parts

    def _stream(self, parts: list[Part], group: dist.ProcessGroup | None) -> Weights:
        settings = self._settings
        # All meet now, so that none waits for a rank that is in a collective of the model's.
        streams = [
            hrt.iter_tensors(
                part.url,
                rename=part.name_for,
                verify=settings.verify,
                group=group,
                ranks_per_host=settings.ranks_per_host,
                storage_options=settings.storage_options,
                **settings.tuning,
            )
            for part in parts
        ]
        return itertools.chain(*streams)


def _on_any_rank(mine: bool, group: dist.ProcessGroup | None) -> bool:
    count = torch.tensor(int(mine), device="cpu")
    if group is not None:
        dist.all_reduce(count, group=group)
    return bool(count)
