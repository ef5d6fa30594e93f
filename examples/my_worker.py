"""A loader of your own, as a program that speaks the worker protocol. It needs only NumPy.

headrace bench weights model:small --store local --arm '{command: python examples/my_worker.py}'
"""

import hashlib
import json
import sys
from collections.abc import Iterator

import numpy as np


def read_shards(path: str, slices: dict[str, list[list[int]]]) -> Iterator[tuple[str, np.ndarray]]:
    file = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    for name, entry in json.loads(file[8:start].tobytes()).items():
        if name in slices:
            data = file[start:][slice(*entry["data_offsets"])].reshape(*entry["shape"], -1)
            yield name, np.array(data[tuple(slice(*bounds) for bounds in slices[name])])


shards: dict[str, np.ndarray] = {}
for line in sys.stdin:
    message, reply = json.loads(line), {}
    if message["op"] == "setup":
        setup = message
    elif message["op"] == "run":
        for file in setup["files"]:
            shards.update(read_shards(file["key"], setup["slices"]))
    elif message["op"] == "verify":
        reply["digests"] = {name: hashlib.sha256(shards[name].data).hexdigest() for name in shards}
    elif message["op"] == "release":
        shards.clear()
    print(json.dumps(reply), flush=True)
