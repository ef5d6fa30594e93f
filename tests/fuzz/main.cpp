// One libFuzzer program for all targets. libFuzzer ignores flags that start with "--":
//   --target=NAME   What to run. Without it, the names are listed.
//   --valid         A refused input is a finding too, as it is for a seed.

#include <algorithm>
#include <cstdlib>
#include <span>

#include "../support/temp_dir.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

Target chosen = nullptr;
bool inputs_are_valid = false;

void choose(std::span<char*> arguments) {
  inputs_are_valid = std::ranges::count(arguments, std::string_view("--valid")) > 0;
  Targets all;
  for (Targets some : {checkpoint_targets(), dataset_targets(), jpeg_targets(), protocol_targets(),
                       setting_targets()}) {
    all.merge(some);
  }
  for (const auto& [name, target] : all) {
    if (std::ranges::count(arguments, "--target=" + name) > 0) chosen = target;
  }
  if (chosen != nullptr) return;
  for (const auto& [name, target] : all) fmt::print("{}\n", name);
  std::exit(arguments.size() == 1 ? 0 : 2);
}

void run(std::string_view input) {
  try {
    chosen(input);
  } catch (const Error& error) {
    require(!inputs_are_valid, error.what());
  }
}

}  // namespace

void require(bool kept, const char* promise) {
  if (kept) return;
  fmt::print(stderr, "Finding: {}\n", promise);
  std::abort();
}

const std::string& scratch_folder() {
  static const test::TempDir folder;
  return folder.path();
}

}  // namespace headrace::fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  headrace::fuzz::choose({*arguments, static_cast<size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  headrace::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
