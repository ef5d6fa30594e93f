#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/safetensors.h"
#include "tensor/index.h"

// The models that a `model:NAME` source generates: the tensor names and shapes of the published
// checkpoints, with generated content.
namespace headrace::bench {

enum class Architecture { kLlama, kGpt2, kMixtral, kDeepSeek };

struct Model {
  std::string name;
  Architecture architecture = Architecture::kLlama;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t ffn = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t vocabulary = 0;
};

/// The model that `source` names, or unset if it does not start with "model:". `layers` replaces
/// the model's own number. Throws kUsage for an unknown name.
std::optional<Model> model_from_source(std::string_view source,
                                       std::optional<int64_t> layers = std::nullopt);

/// In the order of the model's layers.
std::vector<SafetensorsEntry> model_tensors(const Model& model);

struct ModelFile {
  std::string name;
  std::vector<SafetensorsEntry> tensors;
};

/// The tensors divided into safetensors files, named as on the Hub.
std::vector<ModelFile> model_files(const Model& model);

/// The config.json from which transformers and vLLM build the model; empty for DeepSeek's.
std::string model_config(const Model& model);

/// The index that opening those files would give, without any data. Keys are the bare file names.
TensorIndex model_index(const Model& model);

}  // namespace headrace::bench
