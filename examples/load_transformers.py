"""Loads a Hub model into a `transformers` module, straight into its parameters.

python examples/load_transformers.py [OWNER/NAME]
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import headrace.torch as hrt


def load_model(name: str) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    state, prefix = model.state_dict(), f"{model.base_model_prefix}."
    stats = hrt.load_into(
        state,
        f"hf://{name}",
        # Some files, GPT-2's among them, name the base model's tensors without its prefix,
        rename=lambda stored: stored if stored in state else prefix + stored,
        # and hold attention masks that the module no longer has.
        strict=False,
    )
    if stats.missing_keys:
        raise KeyError(f"{name} lacks {stats.missing_keys}")
    return model.eval()


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
    tokens = torch.arange(16).unsqueeze(0)
    logits = load_model(name)(tokens).logits
    assert torch.equal(logits, AutoModelForCausalLM.from_pretrained(name)(tokens).logits)
    print("The logits equal those of from_pretrained.")
