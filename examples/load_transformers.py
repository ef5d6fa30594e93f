"""Loads a Hub model into a `transformers` module, straight into its parameters.

python examples/load_transformers.py [OWNER/NAME]
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import headrace.torch as hrt


def load_model(name: str) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    # GPT-2's file holds the base model, whose embedding the head shares, and some unused masks.
    hrt.load_into(model.base_model.state_dict(), f"hf://{name}", strict=False)
    return model.eval()


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
    tokens = torch.arange(16).unsqueeze(0)
    logits = load_model(name)(tokens).logits
    assert torch.equal(logits, AutoModelForCausalLM.from_pretrained(name)(tokens).logits)
    print("The logits equal those of from_pretrained.")
