"""Small models of real architectures, as transformers saves them, for vLLM to load."""

import json
import re

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

SIZES = {
    "vocab_size": 4000,  # vLLM pads it.
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "max_position_embeddings": 128,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 512}
LATENT = {"num_key_value_heads": 8, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
# The model type, its settings and how it is quantized.
KINDS = {
    "llama": ("llama", {}, None),
    "tied": ("qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 1}, None),
    "gpt2": ("gpt2", {"bos_token_id": 0, "eos_token_id": 0, "activation_function": "relu"}, None),
    "mixtral": ("mixtral", {"num_local_experts": 4}, None),
    "qwen3-moe": ("qwen3_moe", {"num_experts": 4, **EXPERTS}, None),
    "deepseek": (
        "deepseek_v3",
        {"n_routed_experts": 4, "q_lora_rank": 128, "topk_method": "noaux_tc", **EXPERTS, **LATENT},
        None,
    ),
    "fp8": ("llama", {}, "tensors"),
    "fp8-blocks": ("llama", {}, "blocks"),
    "fp8-moe": ("qwen3_moe", {"num_experts": 4, **EXPERTS}, "blocks"),
}
BLOCK = 128


def save_model(kind, folder):
    model_type, settings, scales = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    for tensor in model.state_dict().values():
        tensor.normal_()  # Norms and biases too, which start out all alike.
    model.save_pretrained(folder, max_shard_size="1GB" if scales else "8MB")
    if scales:
        quantize(folder, scales == "blocks")


def quantize(folder, by_blocks):
    """To FP8, with a scale for each block or each tensor."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if re.search(r"_proj\.weight$", name)]:
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        if by_blocks:
            tensors[f"{name}_scale_inv"] = torch.rand([n // BLOCK for n in tensors[name].shape])
        else:
            tensors[f"{name}_scale"] = torch.rand(())
            tensors[name.replace(".weight", ".input_scale")] = torch.rand(())
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8"} | (
        {"activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
        if by_blocks
        else {"activation_scheme": "static"}
    )
    (folder / "config.json").write_text(json.dumps(config))


def save_tokenizer(folder):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "hello": 1}, unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
