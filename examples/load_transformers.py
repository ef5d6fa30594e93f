"""Continues a text with a model and its tokenizer from a bucket or the Hub.

python examples/load_transformers.py s3://models/llama3-8b "Once upon a time"

The URL may also hold a PEFT adapter whose `base_model_name_or_path` is such a URL.
"""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

import headrace.torch as hrt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("prompt")
args = parser.parse_args()

tokenizer = hrt.from_pretrained(AutoTokenizer, args.url)
model = hrt.from_pretrained(AutoModelForCausalLM, args.url, device_map="auto")

inputs = tokenizer(args.prompt, return_tensors="pt").to(model.device)
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=8, do_sample=False)[0]))
