"""Drivers for the checkpoint benchmark."""

from headrace.bench.checkpoint.driver import CheckpointDriver, FunctionDriver

__all__ = ["CheckpointDriver", "FunctionDriver"]
