#include "tensor/formats/single_file.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/torch_save.h"
#include "tensor/formats/zip.h"

namespace headrace {
namespace {

/// Names what people often have in place of a checkpoint that can be read.
void refuse_lookalikes(std::string_view head) {
  constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (head.substr(0, 32).find(kLegacyMagic) != std::string_view::npos) {
    fail(ErrorKind::kInvalidData,
         "this is the torch.save format from before torch 1.6, which cannot be read in ranges; "
         "load it with torch.load and save it again");
  }
  if (head.starts_with("version https://git-lfs")) {
    fail(ErrorKind::kInvalidData, "this is a Git LFS pointer; run 'git lfs pull' to get the file");
  }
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
  const uint64_t header_end = with_context(url, [&] {
    refuse_lookalikes(head.bytes);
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
