"""Hosts on a private network with no way out: namespaces that a bridge joins.

Each has its own name, address, processes, /dev/shm and /run. They share all other files.
"""

import contextlib
import os
import subprocess
from pathlib import Path


class Namespaces:
    """They end, with all that runs in them, when `close` is called or this process dies."""

    def __init__(self, unshare, setup):
        script = f"{setup}\nip link set lo up\necho ready\nread || true"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen([*unshare, "bash", "-ec", script], **pipes)
        assert self._holder.stdout.readline() == b"ready\n", "could not make namespaces"
        self.pid = self._holder.pid

    def enter(self, *kinds):
        return ["nsenter", f"--target={self.pid}", "--preserve-credentials", "--user", *kinds]

    def close(self):
        self._holder.communicate()


class Host(Namespaces):
    def __init__(self, switch, name, address, names_file, environment):
        self.name, self.address, self._environment = name, address, environment
        unshare = "unshare --net --uts --ipc --mount --pid --mount-proc --kill-child"
        setup = f"""
            hostname {name}
            mount --bind {names_file} /etc/hosts
            mount -t tmpfs none /dev/shm
            mount -t tmpfs none /run
        """
        super().__init__([*switch.enter(), *unshare.split()], setup)

    def start(self, *command, environment=(), **options):
        processes = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        enter = self.enter("--net", "--uts", "--ipc", "--mount", processes)
        environment = os.environ | self._environment | dict(environment)
        return subprocess.Popen([*enter, *map(str, command)], env=environment, text=True, **options)

    def run(self, *command, **options):
        assert self.start(*command, **options).wait() == 0, f"{command} failed on {self.name}"

    def bytes_sent(self):
        """As the kernel counts them, with the headers of packets."""
        table = Path(f"/proc/{self.pid}/net/dev").read_text()
        return int(table.partition("eth0:")[2].split()[8])


class Network(contextlib.ExitStack):
    """`hosts` is by name. Their commands get the variables of `environment`."""

    def __init__(self, folder, names, environment):
        super().__init__()
        addresses = {name: f"192.0.2.{number}" for number, name in enumerate(names, 1)}
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        bridge = "ip link add switch up type bridge"
        self._switch = Namespaces(["unshare", "--map-root-user", "--net"], bridge)
        self.callback(self._switch.close)
        self.hosts = {}
        for name, address in addresses.items():
            host = Host(self._switch, name, address, folder / "hosts", environment)
            self.callback(host.close)
            self.hosts[name] = host
            self._on_switch(f"ip link add {name} up type veth peer name eth0 netns {host.pid}")
            self.connect(name)
            host.run("sh", "-ec", f"ip address add {address}/24 dev eth0; ip link set eth0 up")

    def _on_switch(self, command):
        subprocess.run([*self._switch.enter("--net"), *command.split()], check=True)

    def connect(self, name):
        self._on_switch(f"ip link set {name} master switch")

    def cut(self, name):
        """The host's packets vanish, and nothing tells either side."""
        self._on_switch(f"ip link set {name} nomaster")
