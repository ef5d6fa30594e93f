"""headrace.lightning.CheckpointIO in real Lightning runs."""

import argparse
import os
import pickle
import runpy
import shutil
from unittest import mock

import fsspec
import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from states import assert_same
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

import headrace as hr
from headrace.lightning import CheckpointIO, _internals

pytestmark = pytest.mark.filterwarnings("ignore")


class Model(lightning.LightningModule):
    def __init__(self, settings=None):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
        self.losses = []

    def configure_model(self):
        if self.device_mesh is not None:
            fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        loss = (self.layers(batch) - batch).square().mean()
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.trainer.model.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])]


def fit(url, epochs, plugin=None, **options):
    model = Model({"nested": argparse.Namespace(rate=0.1)})
    keep = ModelCheckpoint(url, "{step}", monitor="step", mode="max", save_top_k=2, save_last=True)
    lightning.Trainer(
        plugins=[plugin or CheckpointIO()],
        callbacks=[keep],
        max_epochs=epochs,
        accelerator="cpu",
        logger=False,
        use_distributed_sampler=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    ).fit(model, DataLoader(torch.arange(32.0).view(4, 8) / 32, 2), ckpt_path="last")
    return model.losses


@pytest.fixture
def store(serve, monkeypatch, tmp_path):
    store = serve()
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield store
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.mark.parametrize("wrap", [lambda plugin: plugin, AsyncCheckpointIO], ids=["now", "async"])
def test_last_resumes_from_a_bucket_with_the_same_losses(store, tmp_path, wrap):
    whole = fit(tmp_path / "whole", 4)
    with mock.patch("torch.save"), mock.patch("torch.load"):
        first = fit("s3://bucket/run", 2, wrap(CheckpointIO()))
        assert first + fit("s3://bucket/run", 4, wrap(CheckpointIO())) == whole
    stock = torch.load(store.bucket / "run/step=8.ckpt", weights_only=False)
    ours = CheckpointIO().load_checkpoint("s3://bucket/run/step=8.ckpt")
    assert_same(ours, stock)
    assert ours["hyper_parameters"]["settings"]["nested"].rate == 0.1


class Custom:
    pass


@pytest.mark.parametrize("value", [Custom(), torch.nn.Linear(1, 1)], ids=["plain", "module"])
def test_an_unknown_class_is_left_to_torch_and_damage_is_not(tmp_path, value):
    plugin, path = CheckpointIO(), tmp_path / "a.ckpt"
    plugin.save_checkpoint({"value": value}, path)
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):
        plugin.load_checkpoint(path)
    assert isinstance(plugin.load_checkpoint(path, weights_only=False)["value"], type(value))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(hr.InvalidDataError):
        plugin.load_checkpoint(path, weights_only=False)


def test_a_store_that_only_fsspec_knows_stays_with_lightning():
    plugin, url = CheckpointIO(), "memory://lightning/a.ckpt"
    plugin.save_checkpoint({"step": 1}, url)
    assert plugin.load_checkpoint(url) == {"step": 1}
    plugin.remove_checkpoint(url)
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint(url)


@pytest.mark.parametrize("version", ["2.5.6", "3.0.0"])
def test_an_unknown_version_is_refused(monkeypatch, version):
    monkeypatch.setattr(lightning, "__version__", version)
    with pytest.raises(hr.UsageError, match=f"does not know Lightning {version}"):
        runpy.run_path(_internals.__file__)


class FsdpOnCpu(FSDPStrategy):
    """Lightning allows the class itself only on GPUs."""

    def _setup_model(self, model):
        return dist.fsdp.FullyShardedDataParallel(
            model, device_id=torch.device("cpu"), use_orig_params=True
        )


def fit_sharded(kind, environment, folder, run):
    def fit_on_ranks(url, epochs, working_folder, plugin=None):
        # A job that resumes has other disks.
        (folder / working_folder).mkdir(exist_ok=True)
        os.chdir(folder / working_folder)
        if kind == "fsdp":
            strategy = FsdpOnCpu(state_dict_type="sharded")
        else:
            strategy = ModelParallelStrategy(4, 1, save_distributed_checkpoint=kind == "sharded")
        strategy.cluster_environment = TorchElasticEnvironment()
        return fit(url, epochs, plugin, strategy=strategy, devices=4)

    rank, start = str(dist.get_rank()), os.getcwd()
    launch = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "1"}
    # torch loads meta.pt, under weights_only.
    allowed = torch.serialization.safe_globals([argparse.Namespace])
    with mock.patch.dict(os.environ, environment | launch), allowed:
        whole = fit_on_ranks(str(folder / "whole"), 4, "first")
        first = fit_on_ranks("s3://bucket/run", 2, "first")
        if kind != "full" and rank == "0":
            # As after a kill between the tensors' commit and the write of this file.
            shutil.copy(run / "step=2.ckpt/meta.pt", run / "last.ckpt/meta.pt")
        dist.barrier()
        assert first + fit_on_ranks("s3://bucket/run", 4, "second") == whole
        # Each way round, the folders are those of Lightning alone.
        if kind != "full":
            if rank == "0":
                shutil.copytree(run / "step=6.ckpt", folder / "downloaded/last.ckpt")
                shutil.copytree(folder / "whole/step=6.ckpt", run.with_name("up") / "last.ckpt")
            dist.barrier()
            stock = TorchCheckpointIO()
            assert fit_on_ranks(str(folder / "downloaded"), 4, "second", stock) == whole[6:]
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            assert fit_on_ranks("s3://bucket/up", 4, "second") == whole[6:]
    os.chdir(start)
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.mark.parametrize(
    "kind", ["sharded", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("full", "fsdp"))]
)
def test_a_sharded_strategy_keeps_all_of_its_checkpoint_in_the_bucket(
    on_all_ranks, serve, tmp_path, kind
):
    store = serve()
    on_all_ranks(fit_sharded, kind, store.environment, tmp_path, store.bucket / "run")
    kept = sorted(path.name for path in (store.bucket / "run").iterdir())
    assert kept == ["last.ckpt", "step=6.ckpt", "step=8.ckpt"]
    assert [*(tmp_path / "first").iterdir(), *(tmp_path / "second").iterdir()] == []
