"""The vendors' clients for peers, pointed at the same store as Headrace."""

import os
from typing import Any

from headrace.bench.driver import Setup


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, bucket and key of a URL. A local path has no scheme or bucket."""
    scheme, separator, rest = url.partition("://")
    if not separator or scheme == "file":
        return "", "", url.removeprefix("file://")
    bucket, _, key = rest.partition("/")
    return scheme, bucket, key


def is_set(setup: Setup, option: str) -> bool:
    return setup.storage_options.get(option, "").lower() in ("true", "yes", "on", "1")


def export_storage_options(setup: Setup) -> None:
    """Puts the storage options into the vendors' variables, for a peer that takes no arguments."""
    variables = {
        "endpoint_url": ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST"),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
        "access_key_id": ("AWS_ACCESS_KEY_ID",),
        "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
        "session_token": ("AWS_SESSION_TOKEN",),
        "profile": ("AWS_PROFILE",),
        "ca_bundle": ("AWS_CA_BUNDLE",),
    }
    if setup.storage_options.keys() & {"access_key_id", "profile"}:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            os.environ.pop(name, None)
    for option, value in setup.storage_options.items():
        os.environ.update(dict.fromkeys(variables.get(option, ()), value))


def s3_arguments(setup: Setup) -> dict[str, str]:
    """The storage options, as arguments of a botocore client."""
    names = {
        "endpoint_url": "endpoint_url",
        "region": "region_name",
        "access_key_id": "aws_access_key_id",
        "secret_access_key": "aws_secret_access_key",
        "session_token": "aws_session_token",
        "ca_bundle": "verify",
    }
    return {names[key]: value for key, value in setup.storage_options.items() if key in names}


def s3_client(setup: Setup, connections: int) -> Any:
    import boto3
    import botocore.config

    config = botocore.config.Config(
        max_pool_connections=connections,
        signature_version=botocore.UNSIGNED if is_set(setup, "anonymous") else None,
        response_checksum_validation="when_required",
    )
    session = boto3.Session(profile_name=setup.storage_options.get("profile"))
    return session.client("s3", config=config, **s3_arguments(setup))


def fsspec_options(setup: Setup) -> dict[str, Any]:
    """The storage options, as arguments of the fsspec file system for `setup.url`."""
    scheme = split_url(setup.url)[0]
    if scheme == "s3":
        return {
            "client_kwargs": s3_arguments(setup),
            "anon": is_set(setup, "anonymous"),
            "profile": setup.storage_options.get("profile"),
        }
    if scheme == "gs":
        return {
            "endpoint_url": setup.storage_options.get("endpoint_url"),
            "token": "anon" if is_set(setup, "anonymous") else setup.storage_options.get("token"),
        }
    return {}


def filesystem(setup: Setup, **settings: Any) -> Any:
    """A fresh fsspec file system for `setup.url`, so that nothing is cached from an earlier run."""
    import fsspec

    scheme = split_url(setup.url)[0]
    settings |= fsspec_options(setup)
    return fsspec.filesystem(scheme or "file", skip_instance_cache=True, **settings)
