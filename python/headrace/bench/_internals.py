"""Every private name that the drivers use. One that is gone fails here, by name.

Each function imports its own framework, since an arm needs only its own to be installed.
"""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import uuid
from typing import Any

from headrace._errors import needs_internals


def _private_to(framework: str) -> contextlib.AbstractContextManager[None]:
    importlib.import_module(framework)  # If it is not installed, that has the arm skipped.
    return needs_internals(framework, importlib.metadata.version(framework))


def fsspec_reader_and_writer() -> tuple[Any, Any]:
    """Those of DCP, which are public only in recent releases of torch."""
    with _private_to("torch"):
        public = "torch.distributed.checkpoint.fsspec_filesystem"
        private = "torch.distributed.checkpoint._fsspec_filesystem"
        module = importlib.import_module(public if importlib.util.find_spec(public) else private)
        return module.FsspecReader, module.FsspecWriter


def import_dynamo() -> None:
    with _private_to("torch"):
        importlib.import_module("torch._dynamo")


def s3_connector_client(region: str, endpoint: str | None, config: Any) -> Any:
    with _private_to("s3torchconnector"):
        from s3torchconnector._s3client import S3Client
    return S3Client(region, endpoint=endpoint, s3client_config=config)


def ray_node_addresses(cluster: str, timeout: float) -> list[str]:
    """Asks without joining the cluster."""
    with _private_to("ray"):
        from ray._raylet import GcsClient

        nodes = GcsClient(address=cluster).get_all_node_info(timeout=timeout)
        return [node.node_manager_address for node in nodes.values()]


def disable_ray_clusters() -> None:
    """As RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which Ray reads only when it is imported."""
    with _private_to("ray"):
        from ray._private import ray_constants

        _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)


def ray_temp_dir() -> str:
    """As RAY_TMPDIR has it now."""
    with _private_to("ray"):
        from ray._common import utils

        return (getattr(utils, "get_default_ray_temp_dir", None) or utils.get_ray_temp_dir)()


def ray_fake_head_node_id() -> str:
    """What the autoscaler's provider of local nodes expects the head to be."""
    with _private_to("ray"):
        from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
    return FAKE_HEAD_NODE_ID


def ray_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The argument that gives them to `ray.init` or to a head node."""
    return {"_system_config": settings}


def set_ray_checkpoint_id(checkpoint: Any, identity: uuid.UUID) -> None:
    """Checkpoints with the same one share a download."""
    with _private_to("ray"):
        _replace(checkpoint, "_uuid", identity)


def ray_train_uploader() -> Any:
    """The function of (folder, file system, destination) that `ray.train.report` calls."""
    with _private_to("ray"):
        from ray.train._internal.storage import _upload_to_fs_path
    return _upload_to_fs_path


def _replace(owner: object, name: str, value: object) -> None:
    getattr(owner, name)  # Setting a name that is gone would succeed, and do nothing.
    setattr(owner, name, value)
