#include "bench/staging/models.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

constexpr uint64_t kLargestFile = 5'000'000'000;

std::vector<Model> known_models() {
  using enum Architecture;
  return {
      {"tiny", kLlama, 2, 256, 1024, 8, 4, 2048},
      {"mini", kLlama, 2, 1024, 4096, 16, 8, 4096},
      {"small", kLlama, 6, 2048, 8192, 32, 8, 32000},
      {"tiny-moe", kMixtral, 2, 256, 128, 8, 4, 1024},
      {"small-moe", kMixtral, 4, 1024, 3584, 16, 4, 32000},
      {"gpt2", kGpt2, 12, 768, 3072, 12, 12, 50257},
      {"mistral-7b", kLlama, 32, 4096, 14336, 32, 8, 32000},
      {"llama3-8b", kLlama, 32, 4096, 14336, 32, 8, 128256},
      {"mixtral-8x7b", kMixtral, 32, 4096, 14336, 32, 8, 32000},
      {"llama3-70b", kLlama, 80, 8192, 28672, 64, 8, 128256},
      {"llama3-405b", kLlama, 126, 16384, 53248, 128, 8, 128256},
      {"deepseek-v3", kDeepSeek, 61, 7168, 18432, 128, 128, 129280},
      {"mlperf-1t", kLlama, 128, 25872, 98304, 192, 32, 128256},
  };
}

class TensorLister {
 public:
  explicit TensorLister(const Model& model) : model_(model), hidden_(model.hidden) {}

  std::vector<SafetensorsEntry> list() && {
    if (model_.architecture == Architecture::kGpt2) {
      gpt2();
    } else {
      decoder();
    }
    return std::move(tensors_);
  }

 private:
  void add(std::string name, Shape shape, DType dtype = DType::kBF16) {
    tensors_.push_back({std::move(name), dtype, std::move(shape)});
  }

  void linear(const std::string& name, int64_t out, int64_t in) {
    if (model_.architecture != Architecture::kDeepSeek) return add(name + ".weight", {out, in});
    constexpr int64_t kBlock = 128;
    add(name + ".weight", {out, in}, DType::kF8E4M3);
    add(name + ".weight_scale_inv", {ceil_div(out, kBlock), ceil_div(in, kBlock)}, DType::kF32);
  }

  void gpt2() {
    const auto with_bias = [&](const std::string& name, const Shape& shape) {
      add(name + ".weight", shape, DType::kF32);
      add(name + ".bias", {shape.back()}, DType::kF32);
    };
    add("wte.weight", {model_.vocabulary, hidden_}, DType::kF32);
    add("wpe.weight", {1024, hidden_}, DType::kF32);
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string block = fmt::format("h.{}.", layer);
      with_bias(block + "ln_1", {hidden_});
      with_bias(block + "attn.c_attn", {hidden_, 3 * hidden_});
      with_bias(block + "attn.c_proj", {hidden_, hidden_});
      with_bias(block + "ln_2", {hidden_});
      with_bias(block + "mlp.c_fc", {hidden_, model_.ffn});
      with_bias(block + "mlp.c_proj", {model_.ffn, hidden_});
    }
    with_bias("ln_f", {hidden_});
  }

  void decoder() {
    add("model.embed_tokens.weight", {model_.vocabulary, hidden_});
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string block = fmt::format("model.layers.{}.", layer);
      if (model_.architecture == Architecture::kDeepSeek) {
        latent_attention(block + "self_attn.");
      } else {
        attention(block + "self_attn.");
      }
      constexpr int64_t kDeepSeekDenseLayers = 3;
      if (model_.architecture == Architecture::kMixtral) {
        mixtral_experts(block + "block_sparse_moe.");
      } else if (model_.architecture == Architecture::kDeepSeek && layer >= kDeepSeekDenseLayers) {
        deepseek_experts(block + "mlp.");
      } else {
        feed_forward(block + "mlp.", model_.ffn);
      }
      add(block + "input_layernorm.weight", {hidden_});
      add(block + "post_attention_layernorm.weight", {hidden_});
    }
    add("model.norm.weight", {hidden_});
    add("lm_head.weight", {model_.vocabulary, hidden_});
  }

  void attention(const std::string& prefix) {
    const int64_t kv_width = hidden_ / model_.heads * model_.kv_heads;
    linear(prefix + "q_proj", hidden_, hidden_);
    linear(prefix + "k_proj", kv_width, hidden_);
    linear(prefix + "v_proj", kv_width, hidden_);
    linear(prefix + "o_proj", hidden_, hidden_);
  }

  void latent_attention(const std::string& prefix) {
    constexpr int64_t kQueryRank = 1536;
    constexpr int64_t kKeyValueRank = 512;
    constexpr int64_t kHeadWidth = 128;
    constexpr int64_t kRotaryWidth = 64;
    linear(prefix + "q_a_proj", kQueryRank, hidden_);
    add(prefix + "q_a_layernorm.weight", {kQueryRank});
    linear(prefix + "q_b_proj", model_.heads * (kHeadWidth + kRotaryWidth), kQueryRank);
    linear(prefix + "kv_a_proj_with_mqa", kKeyValueRank + kRotaryWidth, hidden_);
    add(prefix + "kv_a_layernorm.weight", {kKeyValueRank});
    linear(prefix + "kv_b_proj", model_.heads * 2 * kHeadWidth, kKeyValueRank);
    linear(prefix + "o_proj", hidden_, model_.heads * kHeadWidth);
  }

  void feed_forward(const std::string& prefix, int64_t width) {
    linear(prefix + "gate_proj", width, hidden_);
    linear(prefix + "up_proj", width, hidden_);
    linear(prefix + "down_proj", hidden_, width);
  }

  void mixtral_experts(const std::string& prefix) {
    constexpr int64_t kExperts = 8;
    add(prefix + "gate.weight", {kExperts, hidden_});
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      linear(fmt::format("{}experts.{}.w1", prefix, expert), model_.ffn, hidden_);
      linear(fmt::format("{}experts.{}.w2", prefix, expert), hidden_, model_.ffn);
      linear(fmt::format("{}experts.{}.w3", prefix, expert), model_.ffn, hidden_);
    }
  }

  void deepseek_experts(const std::string& prefix) {
    constexpr int64_t kExperts = 256;
    constexpr int64_t kWidth = 2048;
    add(prefix + "gate.weight", {kExperts, hidden_});
    add(prefix + "gate.e_score_correction_bias", {kExperts}, DType::kF32);
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      feed_forward(fmt::format("{}experts.{}.", prefix, expert), kWidth);
    }
    feed_forward(prefix + "shared_experts.", kWidth);
  }

  const Model& model_;
  int64_t hidden_;
  std::vector<SafetensorsEntry> tensors_;
};

}  // namespace

std::optional<Model> model_from_source(std::string_view source, std::optional<int64_t> layers) {
  constexpr std::string_view kPrefix = "model:";
  const std::string typed = lowercase(source);
  if (!typed.starts_with(kPrefix)) return std::nullopt;
  const std::string_view name = trim(std::string_view(typed).substr(kPrefix.size()));
  std::vector<std::string> names;
  for (Model& model : known_models()) {
    names.push_back(model.name);
    if (model.name != name) continue;
    if (layers > model.layers) {
      fail(ErrorKind::kUsage, "{} has {} layers, and `layers` can only shrink it", model.name,
           model.layers);
    }
    model.layers = layers.value_or(model.layers);
    return model;
  }
  fail(ErrorKind::kUsage, "unknown model '{}'; {}", name, suggestion(name, names));
}

std::vector<SafetensorsEntry> model_tensors(const Model& model) {
  return TensorLister(model).list();
}

std::vector<ModelFile> model_files(const Model& model) {
  std::vector<SafetensorsEntry> tensors = model_tensors(model);
  if (model.architecture == Architecture::kGpt2) return {{"model.safetensors", std::move(tensors)}};

  uint64_t total = 0;
  for (const SafetensorsEntry& tensor : tensors) total += byte_count(tensor.dtype, tensor.shape);
  // Small models come in several files too, so that they behave like the large ones.
  const uint64_t limit = std::min(kLargestFile, total / 3);
  std::vector<ModelFile> files;
  uint64_t filled = 0;
  for (SafetensorsEntry& tensor : tensors) {
    const uint64_t size = byte_count(tensor.dtype, tensor.shape);
    if (files.empty() || filled + size > limit) {
      files.emplace_back();
      filled = 0;
    }
    files.back().tensors.push_back(std::move(tensor));
    filled += size;
  }
  for (size_t i = 0; i < files.size(); ++i) {
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  }
  return files;
}

std::string model_config(const Model& model) {
  if (model.architecture == Architecture::kDeepSeek) return {};
  if (model.architecture == Architecture::kGpt2) {
    return dump({{"architectures", {"GPT2LMHeadModel"}},
                 {"model_type", "gpt2"},
                 {"dtype", "float32"},
                 {"n_layer", model.layers},
                 {"n_embd", model.hidden},
                 {"n_inner", model.ffn},
                 {"n_head", model.heads},
                 {"vocab_size", model.vocabulary}},
                2);
  }
  const bool has_experts = model.architecture == Architecture::kMixtral;
  return dump({{"architectures", {has_experts ? "MixtralForCausalLM" : "LlamaForCausalLM"}},
               {"model_type", has_experts ? "mixtral" : "llama"},
               {"dtype", "bfloat16"},
               {"num_hidden_layers", model.layers},
               {"hidden_size", model.hidden},
               {"intermediate_size", model.ffn},
               {"num_attention_heads", model.heads},
               {"num_key_value_heads", model.kv_heads},
               {"vocab_size", model.vocabulary},
               {"max_position_embeddings", 2048},
               {"tie_word_embeddings", false}},
              2);
}

TensorIndex model_index(const Model& model) {
  TensorIndex index;
  for (const ModelFile& file : model_files(model)) {
    const auto object = static_cast<uint32_t>(index.objects.size());
    uint64_t offset = encode_safetensors_header(file.tensors).size();
    for (const auto& [name, dtype, shape] : file.tensors) {
      index.tensors[name] = {
          dtype, shape, {{Box::whole(shape), object, offset, row_major_strides(shape)}}};
      offset += byte_count(dtype, shape);
    }
    index.objects.push_back({file.name, offset, ""});
  }
  return index;
}

}  // namespace headrace::bench
