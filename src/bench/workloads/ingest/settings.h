#pragma once

#include <optional>
#include <string>

#include "bench/cases/case.h"

namespace headrace::bench {

/// The first two are loose files: listed once for a host, or by each rank. A job never sees kAuto.
enum class ImageFormat { kS3Url, kJpeg, kParquet, kTar, kAuto };
enum class Consumer { kNone, kSleep, kResnet50 };
enum class Trainer { kNone, kRay };

std::string format_name(ImageFormat format);

struct IngestSettings {
  std::string source;
  ImageFormat format = ImageFormat::kS3Url;
  std::optional<uint64_t> limit;
  int batch_size = 0;
  std::string transform;
  int image_size = 0;
  uint64_t seed = 0;

  Consumer consumer = Consumer::kNone;
  double accelerator_rate = 0;
  std::string model;
  int validation_steps = 0;
  std::string nodes;

  std::optional<int> threads;
  std::optional<int> workers;
  bool scaled_decode = false;
  bool manifest = false;
  Trainer trainer = Trainer::kNone;
  std::optional<double> kill_at;

  /// Whether `transform` is more than a crop and a flip, and so is a library's object in Python.
  bool has_recipe() const { return transform != "train" && transform != "eval"; }

  void bind(Keys& keys);
};

}  // namespace headrace::bench
