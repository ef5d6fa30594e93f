"""Processes that form a gloo group; the `on_all_ranks` fixture hands out work to them."""

import multiprocessing.connection
import os
import sys
import traceback

import pytest

RANKS = 4
PRELOAD = ("torch.distributed.checkpoint", "torch._dynamo")


def serve_checks(rank, size, rendezvous, pipe):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=size)
    while True:
        check, *arguments = pipe.recv()
        try:
            check(*arguments)
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class RankGroup:
    """Starts at the first call, and lasts until a rank fails or it is closed."""

    def __init__(self, make_folder, size=RANKS, preload=PRELOAD):
        self._make_folder, self._size = make_folder, size
        self._context = multiprocessing.get_context("forkserver")
        if "hf_models" in sys.modules:  # Seconds of imports, which each rank would repeat.
            preload = (*preload, "transformers.models.llama.modeling_llama")
        self._context.set_forkserver_preload(list(preload))
        self._ranks = {}

    def __call__(self, check, *arguments):
        """Calls `check(*arguments)` on every rank. `check.deaths` ranks may die of it."""
        waiting = list(self._ranks or self._start())
        for pipe in waiting:
            pipe.send((check, *arguments))
        dead = 0
        while waiting:
            pipe = multiprocessing.connection.wait(waiting)[0]
            waiting.remove(pipe)
            try:
                failure = pipe.recv()
            except EOFError:
                dead += 1
                failure = dead > getattr(check, "deaths", 0) and "a rank died"
            if failure:
                self.close()
                pytest.fail(failure, pytrace=False)
        if dead:
            self.close()

    def _start(self):
        rendezvous = self._make_folder("ranks") / "rendezvous"
        for rank in range(self._size):
            ours, theirs = self._context.Pipe()
            arguments = (rank, self._size, rendezvous, theirs)
            process = self._context.Process(target=serve_checks, args=arguments)
            process.start()
            theirs.close()
            self._ranks[ours] = process
        return self._ranks

    def close(self):
        while self._ranks:
            process = self._ranks.popitem()[1]
            process.kill()
            process.join()
