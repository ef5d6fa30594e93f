"""Drivers for the ingest benchmark. Each module imports only what its own loaders need."""

from headrace.bench.ingest.driver import Batch, FunctionDriver, IngestDriver

__all__ = ["Batch", "FunctionDriver", "IngestDriver"]
