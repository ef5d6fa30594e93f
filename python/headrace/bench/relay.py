"""Carries messages between the harness, on standard input and output, and its agents."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

import headrace
from headrace.bench.driver import Message
from headrace.bench.worker import answer_lines, skip

RELAYS = {
    "ray": ("headrace.bench.ray_relay:RayRelay", "ray"),
    "job": ("headrace.bench.job_relay:JobRelay", "torch"),
}


class Agent:
    """`headrace agent`, which starts and measures the workers of this host."""

    def __init__(self, program: str) -> None:
        """`program` is the harness's; a host that lacks it uses its own installed one."""
        folders = [os.path.dirname(program), sysconfig.get_path("scripts"), *os.get_exec_path()]
        found = shutil.which(os.path.basename(program), path=os.pathsep.join(folders))
        if found is None:
            raise headrace.UsageError(
                f"{os.uname().nodename} has no headrace program; install Headrace on every host"
            )
        self.process: Any = subprocess.Popen(
            [found, "agent"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"HEADRACE_PYTHON": sys.executable, **os.environ},
        )

    def ask(self, request: Message) -> Message:
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
            return json.loads(self.process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            return {"error": f"the agent ended with status {self.process.wait()}"}


def main() -> None:
    """Answers each message with the relay's method that its "op" names."""
    relay = None

    def answer(message: Message) -> Message:
        nonlocal relay
        if relay is None:
            name, package = RELAYS[message.pop("launcher")]
            try:
                relay = pkgutil.resolve_name(name)()
            except ModuleNotFoundError as missing:
                return skip(missing, package)
        return getattr(relay, message.pop("op"))(**message)

    answer_lines(answer)
