"""Draws a picture with a diffusers pipeline from a bucket or the Hub.

python examples/load_diffusers.py s3://models/sdxl "A mill by a river" mill.png
"""

import argparse

import torch
from diffusers import DiffusionPipeline

import headrace.torch as hrt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("prompt")
parser.add_argument("picture")
parser.add_argument("--steps", type=int, default=30)
args = parser.parse_args()

pipeline = hrt.from_pretrained(DiffusionPipeline, args.url)
pipeline.to("cuda" if torch.cuda.is_available() else "cpu")

result = pipeline(args.prompt, num_inference_steps=args.steps, generator=torch.manual_seed(0))
result.images[0].save(args.picture)
