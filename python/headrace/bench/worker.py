"""Speaks the worker protocol on standard input and output, for one driver."""

import contextlib
import dataclasses
import gc
import importlib.metadata
import json
import os
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Callable
from typing import Any

import headrace
from headrace import _core
from headrace.bench.driver import Driver, Message, Setup, Unsupported

PROTOCOL = 1


def find(name: str) -> Any:
    """Resolves FILE.py:NAME or MODULE:NAME."""
    path, _, attribute = name.rpartition(":")
    if not path:
        raise headrace.UsageError(f"'{name}' names no function; write FILE.py:NAME or MODULE:NAME")
    if not path.endswith(".py"):
        return pkgutil.resolve_name(name)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    defined = runpy.run_path(path)
    if attribute not in defined:
        raise headrace.UsageError(f"{path} does not define '{attribute}'")
    return defined[attribute]


def make_driver(message: Message) -> Driver:
    if message["protocol"] != PROTOCOL:
        raise headrace.UsageError(f"this package speaks worker protocol {PROTOCOL}; upgrade it")
    names = [field.name for field in dataclasses.fields(Setup) if field.name != "message"]
    setup = Setup(**{name: message[name] for name in names}, message=message)
    found = find(message["driver"])
    if isinstance(found, type):
        return found(setup)
    return find(f"headrace.bench.{message['workload']}:FunctionDriver")(setup, found)


def versions_of(driver: Driver) -> dict[str, str]:
    versions = {"python": sys.version.split()[0], "headrace": headrace.__version__}
    for package in driver.packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def skip(missing: ModuleNotFoundError, packages: str) -> Message:
    command = f"{sys.executable} -m pip install {packages}"
    return {"skip": f"{missing.name} is not installed; run: {command}"}


class Worker:
    def __init__(self) -> None:
        self.driver: Driver | None = None

    def set_up(self, message: Message) -> Message:
        try:
            self.driver = make_driver(message)
        except Unsupported as reason:
            return {"skip": str(reason)}
        except ModuleNotFoundError as missing:
            if not message["packages"]:
                raise
            return skip(missing, message["packages"])
        return {"versions": versions_of(self.driver)}

    def answer(self, message: Message) -> Message:
        op = message["op"]
        if op == "setup" or self.driver is None:
            return self.set_up(message)
        if op == "run":
            return self.driver.run()
        if op == "verify":
            return self.driver.verify()
        if op == "requests":
            return {"requests": _core.take_requests()}
        if op == "record":
            _core.record_requests()
        if op == "prepare":
            self.driver.prepare(message)
        if op == "release":
            self.driver.release()
            gc.collect()
        return {}


def describe(error: Exception) -> str:
    if isinstance(error, headrace.Error):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({os.path.basename(frame.filename)}:{frame.lineno})"


def answer_lines(answer: Callable[[Message], Message]) -> None:
    """Answers each line of standard input with `answer` of it, or its error, until input ends."""
    # Whatever a library prints goes to the log, not into the protocol.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = json.dumps(answer(json.loads(line)))
        except Exception as error:
            reply = json.dumps({"error": describe(error)})
        print(reply, file=replies, flush=True)


def main() -> None:
    worker = Worker()
    try:
        answer_lines(worker.answer)
    finally:
        if worker.driver is not None:
            worker.driver.close()
