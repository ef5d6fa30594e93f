"""The examples that save and resume a real training run."""

import os
import re
import subprocess
import sys

import pytest
import torch
from conftest import PROGRAM, ROOT
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def train(url, ranks, steps, server):
    launch = f"-m torch.distributed.run --nproc-per-node {ranks} --local-addr 127.0.0.1"
    meet = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    script = [ROOT / "examples/resume_fsdp.py", url, "--steps", str(steps)]
    done = subprocess.run(
        [sys.executable, *launch.split(), *meet.split(), *script],
        env={**os.environ, **server.environment, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_run_saved_on_four_ranks_resumes_on_two_with_the_same_bits(serve, tmp_path):
    server = serve()
    first = train("s3://bucket/run", 4, 5, server)
    second = train("s3://bucket/run", 2, 20, server)

    saved = re.search(r"saved step 5, fingerprint (\w+)", first)[1]
    assert f"restored step 5, fingerprint {saved}\n" in second
    assert f"saved step 20, fingerprint {saved}" not in second
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", first + second)]
    assert len(losses) == 20
    assert losses[-1] < losses[0] / 2

    # The second save replaced the first, and stock torch reads it.
    assert len(list((server.bucket / "run").glob("*.distcp"))) == 2
    dcp_to_torch_save(server.bucket / "run", tmp_path / "whole.pt")
    whole = torch.load(tmp_path / "whole.pt")
    assert whole["step"] == whole["optimizer"]["state"]["0.weight"]["step"] == 20


@pytest.mark.slow
def test_ray_train_saves_to_a_bucket_and_resumes_from_it(loopback_only, tmp_path):
    (tmp_path / "bucket").mkdir()
    example = f"{sys.executable} {ROOT}/examples/ray_train_checkpoint.py s3://bucket/runs"
    output = loopback_only(
        f"""
        {PROGRAM} serve {tmp_path} --port 9000 &
        export AWS_ENDPOINT_URL=http://127.0.0.1:9000 AWS_DEFAULT_REGION=us-east-1
        export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test
        {example} --workers 2 --steps 7
        {example} --workers 1 --steps 10
        """
    )
    assert re.findall(r"trained from step (\d+) to (\d+)", output) == [("0", "7"), ("7", "10")]
    saved = tmp_path.glob("bucket/runs/headrace-example/*/.metadata")
    assert {path.parent.name for path in saved} == {"step-5", "step-7", "step-10"}
