"""The Python side of the benchmarks: the worker, and a driver for each loader that needs Python."""

from headrace.bench.driver import Driver, Setup

__all__ = ["Driver", "Setup"]
