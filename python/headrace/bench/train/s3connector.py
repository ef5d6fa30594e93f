"""Stock torch, with Amazon's S3 connector for its checkpoints."""

from headrace.bench.checkpoint import s3connector
from headrace.bench.train.stock import Torch


class S3Connector(Torch):
    packages = (*Torch.packages, "s3torchconnector")
    state_driver = s3connector.S3Connector
