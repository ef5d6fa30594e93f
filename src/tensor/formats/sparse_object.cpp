#include "tensor/formats/sparse_object.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "store/operations.h"

namespace headrace {

std::vector<std::string> read_extents(Store& store, std::span<const ObjectExtent> extents,
                                      const IoContext& io) {
  // Reading this much in between costs less than another request.
  const uint64_t joined_gap = store.capabilities().ranges ? 4 * kKiB : INT64_MAX;
  std::vector<size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::tie(extents[i].object->key, extents[i].extent.offset);
  });
  std::vector<ReadRequest> requests;
  std::vector<size_t> request_of(extents.size());
  for (const size_t i : order) {
    const auto& [object, extent] = extents[i];
    if (requests.empty() || requests.back().key != object->key ||
        extent.offset > requests.back().offset + requests.back().length.value_or(0) + joined_gap) {
      requests.push_back({object->key, extent.offset, extent.length, object->version});
    }
    ReadRequest& request = requests.back();
    request.length = std::max(request.length.value_or(0), extent.end() - request.offset);
    request_of[i] = requests.size() - 1;
  }

  std::vector<ReadResult> results = read_many(store, requests, UINT64_MAX, io);
  std::vector<size_t> users(requests.size());
  for (const size_t request : request_of) ++users[request];
  std::vector<std::string> pieces(extents.size());
  for (size_t i = 0; i < extents.size(); ++i) {
    const ReadRequest& request = requests[request_of[i]];
    std::string& bytes = results[request_of[i]].bytes;
    if (bytes.size() != request.length) {
      fail(ErrorKind::kChanged, "{}: became shorter while it was read", store.url(request.key));
    }
    const auto [offset, length] = extents[i].extent;
    pieces[i] = users[request_of[i]] == 1 ? std::move(bytes)
                                          : bytes.substr(offset - request.offset, length);
  }
  return pieces;
}

SparseObject::SparseObject(Store& store, const ObjectExtent& whole, std::string head, IoContext io)
    : store_(&store), whole_(whole), io_(std::move(io)) {
  add(0, std::move(head));
}

SparseObject::SparseObject(Bytes bytes)
    : whole_{nullptr, {0, bytes.size()}}, pieces_{{0, text_of(bytes)}} {}

std::optional<std::string_view> SparseObject::find(Extent extent) const {
  if (extent.offset > size() || extent.length > size() - extent.offset) {
    fail(ErrorKind::kInvalidData, "a record lies past the end; is the file cut off or damaged?");
  }
  if (extent.length == 0) return "";
  const std::string_view held = held_from(extent.offset);
  if (held.size() < extent.length) return std::nullopt;
  return held.substr(0, extent.length);
}

void SparseObject::add(uint64_t offset, std::string bytes) {
  const Extent extent{offset, bytes.size()};
  if (find(extent)) return;
  auto piece = pieces_.lower_bound(offset);
  while (piece != pieces_.end() && piece->first + piece->second.size() <= extent.end()) {
    piece = pieces_.erase(piece);
  }
  pieces_.emplace(offset, buffers_.emplace_back(std::move(bytes)));
}

void SparseObject::fetch(const std::vector<Extent>& extents) {
  const uint64_t base = whole_.extent.offset;
  std::vector<ObjectExtent> missing;
  for (const Extent extent : extents) {
    if (!find(extent)) missing.push_back({whole_.object, {base + extent.offset, extent.length}});
  }
  if (missing.empty()) return;
  std::vector<std::string> pieces = read_extents(*store_, missing, io_);
  for (size_t i = 0; i < missing.size(); ++i) {
    add(missing[i].extent.offset - base, std::move(pieces[i]));
  }
}

std::string_view SparseObject::held_from(uint64_t offset) const {
  const auto after = pieces_.upper_bound(offset);
  if (after == pieces_.begin()) return {};
  const auto& [start, piece] = *std::prev(after);
  return piece.substr(std::min(offset - start, piece.size()));
}

std::string_view SparseObject::at(Extent extent) {
  fetch({extent});
  return find(extent).value_or("");
}

}  // namespace headrace
