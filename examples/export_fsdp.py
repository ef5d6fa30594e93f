"""Loads a model in shards, trains it for a step, and exports a folder that transformers reads.

torchrun --nproc-per-node 8 examples/export_fsdp.py s3://models/llama3-8b s3://models/tuned

No rank ever holds the whole model, and no weights touch a local disk.
"""

import argparse
import os

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

import headrace.torch as hrt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source")
parser.add_argument("destination")
args = parser.parse_args()

sharded = DistributedConfig(fsdp_size=int(os.environ["WORLD_SIZE"]))
model = hrt.from_pretrained(AutoModelForCausalLM, args.source, distributed_config=sharded)
tokenizer = hrt.from_pretrained(AutoTokenizer, args.source)

tokens = tokenizer("the water turns the wheel", return_tensors="pt").input_ids.to(model.device)
model(tokens, labels=tokens).loss.backward()
torch.optim.SGD(model.parameters(), lr=0.01).step()

hrt.save_pretrained(model, args.destination, dtype=torch.bfloat16, extras=[tokenizer])
dist.destroy_process_group()
