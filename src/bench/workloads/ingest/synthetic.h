#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headrace::bench {

/// Makes JPEGs that cost a decoder what ImageNet's do: the same mix of dimensions, chroma
/// subsampling and bits for each pixel. Entropy decoding dominates that cost, so the pictures are
/// coloured clouds under a fine grain whose strength sets the file's size.
class SyntheticImages {
 public:
  /// Goes up when the pictures change.
  static constexpr int kVersion = 1;

  SyntheticImages();

  /// Depends only on `index`. Thread-safe.
  std::string jpeg(uint64_t index) const;

 private:
  // Squares of interleaved Y, Cb and Cr, from which each picture takes a window.
  std::vector<int8_t> clouds_;
  std::vector<int8_t> grain_;
};

}  // namespace headrace::bench
