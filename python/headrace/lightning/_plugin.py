"""The plug-in."""

import os
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

import headrace.torch as hrt
from headrace._errors import InvalidDataError
from headrace._open import StorageOptions, Url, text_options
from headrace._urls import own_url


class CheckpointIO(TorchCheckpointIO):
    """For `Trainer(plugins=[CheckpointIO()])`. The files are those that Lightning would write.

    With it, `ckpt_path="last"` and the sharded strategies work in a bucket too. `storage_options`
    and `verify` are as for `headrace.torch.save`; Lightning itself lists and removes checkpoints
    through fsspec, which does not get them.
    """

    def __init__(
        self, *, storage_options: StorageOptions | None = None, verify: bool = True
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {
            "storage_options": text_options(storage_options),
            "verify": verify,
        }

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Url, storage_options: Any = None
    ) -> None:
        if (url := own_url(path, writing=True)) is None:
            return super().save_checkpoint(checkpoint, os.fspath(path), storage_options)
        merged = self.options["storage_options"] | text_options(storage_options)
        options = self.options | {"storage_options": merged}
        return hrt.save(checkpoint, url, format="pt", overwrite=True, **options)

    def load_checkpoint(
        self, path: Url, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        url = own_url(path)
        if url is not None and isinstance(map_location, str | torch.device):
            try:
                return hrt.load(url, map_location, **self.options)
            except InvalidDataError as error:
                # Whether a class may be rebuilt is for torch to say, by `weights_only`.
                if "only running its code" not in str(error):
                    raise
        return super().load_checkpoint(url or os.fspath(path), map_location, weights_only)

    def remove_checkpoint(self, path: Url) -> None:
        super().remove_checkpoint(own_url(path) or os.fspath(path))
