"""Tiny models of transformers with random weights, and exact comparisons of them."""

import tokenizers
import torch
import transformers as tf
from states import assert_same
from torch.distributed.tensor import DTensor

TEXT = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
}
VISION = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "patch_size": 8}
CONFIGS = {
    "dense": lambda: tf.LlamaConfig(**TEXT),
    "tied": lambda: tf.LlamaConfig(**TEXT | {"num_hidden_layers": 4}, tie_word_embeddings=True),
    "mixtral": lambda: tf.MixtralConfig(**TEXT, num_local_experts=4),
    "qwen3-moe": lambda: tf.Qwen3MoeConfig(
        **TEXT, num_experts=12, num_experts_per_tok=2, moe_intermediate_size=32
    ),
    "vision": lambda: tf.ViTConfig(**VISION, num_hidden_layers=2, image_size=16),
}


def auto_class(kind):
    return tf.AutoModelForImageClassification if kind == "vision" else tf.AutoModelForCausalLM


def new_model(kind, seed=0):
    torch.manual_seed(seed)
    model = auto_class(kind).from_config(CONFIGS[kind]()).eval()
    with torch.no_grad():  # A norm or a bias that was never loaded must not pass for loaded.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
    return model


def new_tokenizer():
    words = ["?", "the", "water", "turns", "wheel", *map(str, range(TEXT["vocab_size"] - 5))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?", model_max_length=8)


@torch.no_grad()
def logits_of(model):
    if model.main_input_name == "pixel_values":
        return model(torch.linspace(-1, 1, 768, dtype=model.dtype).view(1, 3, 16, 16)).logits
    return model(torch.arange(8)[None]).logits


def local_state(model):
    state = model.state_dict().items()
    return {name: each.to_local() if isinstance(each, DTensor) else each for name, each in state}


def assert_same_model(got, want):
    assert type(got).__name__ == type(want).__name__
    assert_same(local_state(got), local_state(want))
    assert_same(logits_of(got), logits_of(want))


def weight_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))
