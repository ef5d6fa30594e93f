"""Drivers for the train benchmark."""

from headrace.bench.train.driver import FunctionDriver, TrainDriver

__all__ = ["FunctionDriver", "TrainDriver"]
