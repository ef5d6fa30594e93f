"""The examples that keep three checkpoints in a bucket, are killed, and resume."""

import multiprocessing
import os
import re
import runpy
import signal
import sys
import uuid

import fsspec
import pytest
from conftest import ROOT

ALONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}


def run_example(command, environment, kill_at, pipe):
    def report(line, flush):
        step, loss = re.fullmatch(r"step (\d+): loss (\S+)", line).groups()
        pipe.send((int(step), float(loss)))
        if int(step) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    os.environ.update(environment)
    sys.argv = command
    runpy.run_path(command[0], {"print": report}, "__main__")


def losses_of(command, environment, kill_at=None):
    """By step. The example is killed as it prints step `kill_at`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed.checkpoint", "torch._dynamo"])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=run_example, args=(command, environment, kill_at, theirs))
    process.start()
    process.join()
    assert process.exitcode == (-signal.SIGKILL if kill_at else 0)
    losses = []
    while ours.poll():
        losses.append(ours.recv())
    return dict(losses)


def titan(mode, **options):
    command = ["torchtitan_checkpoints.py", "--async-mode", mode]
    return pytest.param(command, ["step-60", "step-70", "step-80"], id=f"titan-{mode}", **options)


@pytest.mark.parametrize(
    ("example", "kept"),
    [
        pytest.param(["keep_checkpoints.py"], ["step-60", "step-70", "step-80"], id="own"),
        pytest.param(
            ["train_lightning.py"],
            ["last.ckpt", "step=60.ckpt", "step=70.ckpt", "step=80.ckpt"],
            id="lightning",
        ),
        titan("async"),
        titan("disabled", marks=pytest.mark.slow),
    ],
)
def test_a_killed_run_resumes_from_its_latest_checkpoint(minio, example, kept):
    environment = {
        "AWS_ENDPOINT_URL": minio["endpoint_url"],
        "AWS_ACCESS_KEY_ID": minio["access_key_id"],
        "AWS_SECRET_ACCESS_KEY": minio["secret_access_key"],
        "GLOO_SOCKET_IFNAME": "lo",
    } | (ALONE if "--async-mode" in example else {})
    folder = f"test/{uuid.uuid4().hex}"
    command = [f"{ROOT}/examples/{example[0]}", f"s3://{folder}", "--steps", "80", *example[1:]]
    # A save in the background starts only when the one before it is complete.
    before = losses_of(command, environment, kill_at=53)
    after = losses_of(command, environment)

    assert min(after) in (41, 51)
    assert max(after) == 80
    # The steps that were lost come out the same, so the optimizer was restored too.
    assert [after[step] for step in (51, 52, 53)] == [before[step] for step in (51, 52, 53)]
    files = fsspec.filesystem(
        "s3",
        endpoint_url=minio["endpoint_url"],
        key=minio["access_key_id"],
        secret=minio["secret_access_key"],
        skip_instance_cache=True,
    )
    names = [os.path.basename(path) for path in files.ls(folder)]
    assert sorted(name for name in names if not name.startswith(".")) == kept
    # torch's own writer would have made __0_0.distcp.
    assert not [path for path in files.find(folder) if path.endswith("__0_0.distcp")]
