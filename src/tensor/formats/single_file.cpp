#include "tensor/formats/single_file.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/torch_save.h"
#include "tensor/formats/torch_save_old.h"
#include "tensor/formats/zip.h"

namespace headrace {
namespace {

/// Names what people often have in place of a checkpoint that can be read.
void refuse_unless_safetensors(std::string_view head) {
  // JSON follows the length. What is shorter may be a safetensors file that was cut off.
  constexpr size_t kJsonStart = sizeof(uint64_t);
  if (head.size() <= kJsonStart ||
      (head.find_first_of("{ \t\r\n\xef", kJsonStart) == kJsonStart && head[kJsonStart - 1] == 0)) {
    return;
  }
  if (head.starts_with("version https://git-lfs")) {
    fail(ErrorKind::kInvalidData, "this is a Git LFS pointer; run 'git lfs pull' to get the file");
  }
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x80\x02", "a pickle that torch.save did not write"},
      {"\x80\x03", "a pickle that torch.save did not write"},
      {"\x80\x04", "a pickle that torch.save did not write"},
      {"\x80\x05", "a pickle that torch.save did not write"},
      {"GGUF", "a GGUF file"},
      {"\x89HDF", "an HDF5 file"},
      {"\x93NUMPY", "a NumPy array"},
      {"\x1f\x8b", "compressed with gzip"},
      {"<!", "a web page"},
  });
  for (const auto& [signature, kind] : kSignatures) {
    if (head.starts_with(signature)) {
      fail(ErrorKind::kInvalidData, "not a safetensors or torch.save file: it is {}", kind);
    }
  }
  fail(ErrorKind::kInvalidData, "not a safetensors or torch.save file");
}

}  // namespace

ReadRequest head_request(const ObjectInfo& object) {
  // Every rank reads this, so it stays a small share of the file.
  const uint64_t length =
      object.size == 0 ? 32 * kKiB : std::clamp(object.size / 2048, 4 * kKiB, 96 * kKiB);
  return {object.key, 0, length, object.version};
}

Checkpoint open_single_file(Store& store, ReadResult head, const IoContext& io) {
  const ObjectInfo& object = head.object;
  const std::string url = store.url(object.key);
  if (looks_like_zip(head.bytes)) return open_torch_save(store, std::move(head), io);
  if (looks_like_old_torch_save(head.bytes)) {
    SparseObject bytes(store, {&object, {0, object.size}}, std::move(head.bytes), io);
    Checkpoint file = with_context(url, [&] { return parse_old_torch_save(bytes); });
    file.files = file.index.objects = {object};
    return file;
  }
  const uint64_t header_end = with_context(url, [&] {
    refuse_unless_safetensors(head.bytes);
    return safetensors_data_offset(head.bytes, object.size);
  });
  if (const size_t have = head.bytes.size(); header_end > have) {
    head.bytes.resize(header_end);
    read_into(store, object, have, std::as_writable_bytes(std::span(head.bytes)).subspan(have), io);
  }
  Checkpoint file = with_context(url, [&] { return parse_safetensors(head.bytes, object.size); });
  file.files = file.index.objects = {object};
  return file;
}

}  // namespace headrace
