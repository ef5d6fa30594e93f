"""Runs an ingest driver's ranks under Ray Train's TorchTrainer.

The arm's first worker owns the trainer and answers for every rank. The trainer starts once, and its
workers then take the harness's messages from a switchboard, so its start-up is never timed.
"""

import contextlib
import os
import threading
import time
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchConfig, TorchTrainer

import headrace
from headrace.bench import ray_cluster, worker
from headrace.bench.driver import Driver, Message, Setup, Unsupported
from headrace.bench.ingest import ray_nodes
from headrace.bench.ingest.ray_data import RayDataDriver
from headrace.bench.ingest.ray_switchboard import Switchboard


def train_loop(config: dict[str, Any]) -> None:
    context, board = ray.train.get_context(), config["switchboard"]
    rank = context.get_world_rank()
    start, orders = ray.get(board.join.remote(rank))
    place = {
        "rank": rank,
        "host": context.get_node_rank(),
        "local_rank": context.get_local_rank(),
        "local_size": context.get_local_world_size(),
        "machine_ranks": context.get_local_world_size(),
        "switchboard": board,
    }
    own = worker.Worker()

    def answer(order: Message) -> Message:
        try:
            return own.answer(order | place)
        except Exception as error:
            return {"error": worker.describe(error)}

    # After a restart, catch up with the order in hand: set up, and prepare for the run.
    number = max(0, len(orders) - 1)
    for order in [*orders[:1], *orders[-2:-1]] if number > 1 else []:
        answer(order)
    while (order := ray.get(board.order.remote(number)))["op"] != "close":
        ray.get(board.reply.remote(number, start, rank, answer(order)))
        number += 1


class KeepEveryRow(ray.train.DataConfig):
    """Ray Train drops rows to make the splits equal, and then an epoch could not be verified."""

    def configure(
        self, datasets: Any, world_size: int, worker_handles: Any, worker_node_ids: Any, **_: Any
    ) -> Any:
        splits = {
            name: dataset.streaming_split(world_size, locality_hints=worker_node_ids)
            for name, dataset in datasets.items()
        }
        return [{name: splits[name][rank] for name in splits} for rank in range(world_size)]


class UnderTrainer(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.metrics: dict[str, float] = {}
        self.rank_driver = worker.find(setup.message["rank_driver"])
        self.packages = ("ray", "torch", *getattr(self.rank_driver, "packages", ()))
        self.has_dataset = isinstance(self.rank_driver, type) and issubclass(
            self.rank_driver, RayDataDriver
        )
        if self.has_dataset:
            self.rank_driver.check(setup)
        with contextlib.ExitStack() as self.resources:
            self.start()
            self.resources = self.resources.pop_all()

    def start(self) -> None:
        setup, params = self.setup, self.setup.params
        if setup.storage_options.get("endpoint_url", "").startswith("http://"):
            os.environ["AWS_ALLOW_HTTP"] = "true"  # For obstore, under Ray Data's `download`.
        waiting_cpus = self.rank_driver.waiting_cpus(setup) if self.has_dataset else 0
        self.resources.enter_context(ray_nodes.connected(setup, waiting_cpus))
        resources = ray_nodes.trainer_resources(setup)
        bundle = {name: amount for name, amount in resources.items() if amount}
        # Ray Train would wait for ever for resources that never come.
        ray.util.remove_placement_group(ray_cluster.place([bundle] * setup.world_size))
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.enable_operator_progress_bars = False
        datasets = {}
        if self.has_dataset:
            datasets[params["transform"]] = self.rank_driver.dataset(setup, params["transform"])
            if params["consumer"] == "resnet50" and "eval" not in datasets:
                datasets["eval"] = self.rank_driver.dataset(setup, "eval")
        self.board = ray.remote(num_cpus=0)(Switchboard).remote(setup.world_size)
        mock_gpus = "GPU" in resources and not ray_cluster.address()
        trainer = TorchTrainer(
            train_loop,
            train_loop_config={"switchboard": self.board},
            scaling_config=ray.train.ScalingConfig(
                num_workers=setup.world_size,
                use_gpu="GPU" in resources,
                resources_per_worker=resources,
            ),
            torch_config=TorchConfig(backend="gloo" if mock_gpus else None),
            run_config=ray.train.RunConfig(
                storage_path=os.path.join(setup.workdir, "train"),
                failure_config=ray.train.FailureConfig(-1 if "kill_at" in params else 0),
            ),
            datasets=datasets,
            dataset_config=KeepEveryRow(),
        )
        self.failure: BaseException | None = None
        self.thread = threading.Thread(target=self.fit, args=[trainer], daemon=True)
        self.thread.start()
        for reply in self.ask(setup.message | {"driver": setup.message["rank_driver"]}):
            if "skip" in reply:
                raise Unsupported(reply["skip"])

    def fit(self, trainer: TorchTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self.failure = error

    def ask(self, order: Message) -> list[Message]:
        pending = self.board.ask.remote(order)
        while not ray.wait([pending], timeout=1)[0]:
            if not self.thread.is_alive():
                raise headrace.UnavailableError(f"the trainer stopped: {self.failure}")
        replies = ray.get(pending)
        for reply in replies:
            if "error" in reply:
                raise headrace.UnavailableError(reply["error"])
        return replies

    def prepare(self, message: Message) -> None:
        self.metrics = {}
        self.ask(message)

    def run(self) -> Message:
        setup = self.setup
        if self.has_dataset:
            # The trainer keeps the dataset of its first listing, but every run pays for one.
            start = time.monotonic()
            self.rank_driver.dataset(setup, setup.params["transform"])
            self.metrics["listing_seconds"] = time.monotonic() - start
        replies = self.ask({"op": "run"})
        return {name: sum(each[name] for each in replies) for name in replies[0]}

    def verify(self) -> Message:
        if self.setup.params["nodes"] != "uniform":
            nodes = ray_cluster.node_resources()
            self.metrics["cpu_nodes"] = sum("CPU" in node and "GPU" not in node for node in nodes)
        ranks = self.ask({"op": "verify"})
        for evidence in ranks:
            evidence["metrics"] |= self.metrics
            if evidence["waits"]:
                evidence["waits"][0] += self.metrics.get("listing_seconds", 0)
        return {"ranks": ranks, "cpu_counted": ray_cluster.address() is None}

    def release(self) -> None:
        self.ask({"op": "release"})

    def close(self) -> None:
        with self.resources:
            self.board.ask.remote({"op": "close"})
            self.thread.join(2)
