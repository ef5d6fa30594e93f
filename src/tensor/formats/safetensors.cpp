#include "tensor/formats/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/structure.h"

namespace headrace {
namespace {

using EventKind = JsonEvent::Kind;

constexpr uint64_t kPrefixBytes = sizeof(uint64_t);

/// One tensor as the header describes it.
struct Entry {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  std::optional<Shape> offsets;
};

/// Collects the entries of a header, checking the type of each field.
class HeaderReader {
 public:
  void visit(const JsonEvent& event) {
    if (event.kind == EventKind::kEnd) return;
    if (event.path.empty()) {
      if (event.kind != EventKind::kObject)
        fail(ErrorKind::kInvalidData, "it is not a JSON object");
    } else if (event.path[0] == kSafetensorsMetadataKey) {
      visit_metadata(event);
    } else if (event.path.size() == 1) {
      entries.push_back({event.path[0]});
      if (event.kind != EventKind::kObject) refuse("is not described by an object");
    } else if (event.path[1] == "dtype") {
      visit_dtype(event);
    } else if (event.path[1] == "shape") {
      visit_numbers(event, entries.back().shape);
    } else if (event.path[1] == "data_offsets") {
      visit_numbers(event, entries.back().offsets);
    }
  }

  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalidData, "tensor '{}' {}", entries.back().name, problem);
  }

  void visit_metadata(const JsonEvent& event) {
    if (event.path.size() == 1 &&
        (event.kind == EventKind::kObject || event.kind == EventKind::kNull)) {
      return;
    }
    if (event.path.size() != 2 || event.kind != EventKind::kString) {
      fail(ErrorKind::kInvalidData, "{} must map strings to strings", kSafetensorsMetadataKey);
    }
    check_entry_count(metadata.size() + 1);
    metadata[event.path[1]] = event.text;
  }

  void visit_dtype(const JsonEvent& event) {
    std::optional<DType>& dtype = entries.back().dtype;
    if (dtype) refuse("has dtype twice");
    dtype = dtype_from_safetensors_name(event.text);
    if (!dtype) refuse(fmt::format("has the unknown dtype '{}'", event.text));
  }

  void visit_numbers(const JsonEvent& event, std::optional<Shape>& numbers) const {
    const std::string& field = event.path[1];
    if (event.path.size() == 2 && event.kind == EventKind::kArray) {
      if (numbers) refuse(fmt::format("has {} twice", field));
      numbers.emplace();
    } else if (event.path.size() != 3 || event.kind != EventKind::kUnsigned ||
               event.number > std::numeric_limits<int64_t>::max()) {
      refuse(fmt::format("has a {} that is not a list of whole numbers from 0 to 2^63", field));
    } else if (numbers->size() == limits::kDimensions) {
      refuse(fmt::format("has a {} past the limit of {} numbers", field, limits::kDimensions));
    } else {
      numbers->push_back(static_cast<int64_t>(event.number));
    }
  }
};

void check_entry(const Entry& entry) {
  if (!entry.dtype || !entry.shape || !entry.offsets) {
    fail(ErrorKind::kInvalidData, "it needs a dtype, a shape and data_offsets");
  }
  const Shape& offsets = *entry.offsets;
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(ErrorKind::kInvalidData, "data_offsets {} is not a range", format_shape(offsets));
  }
  const uint64_t needed = byte_count(*entry.dtype, *entry.shape);
  if (needed != static_cast<uint64_t>(offsets[1] - offsets[0])) {
    fail(ErrorKind::kInvalidData, "{} {} takes {} bytes, but data_offsets {} holds {}",
         name_of(*entry.dtype), format_shape(*entry.shape), needed, format_shape(offsets),
         offsets[1] - offsets[0]);
  }
}

/// `entries` are in the order of their data.
void check_coverage(const std::vector<Entry>& entries, uint64_t data_offset, uint64_t file_size) {
  int64_t end = 0;
  for (const Entry& entry : entries) {
    const int64_t begin = entry.offsets->front();
    if (begin != end) {
      fail(ErrorKind::kInvalidData,
           "tensor '{}' starts at {}, {} the data before, which ends at {}", entry.name, begin,
           begin < end ? "overlapping" : "leaving a gap after", end);
    }
    end = entry.offsets->back();
  }
  const uint64_t expected = data_offset + end;
  if (expected != file_size) {
    fail(ErrorKind::kInvalidData, "the file has {} bytes but its header describes {}; {}",
         format_count(file_size), format_count(expected),
         file_size < expected ? "it is cut off, so copy it again" : "something was appended to it");
  }
}

}  // namespace

std::string encode_safetensors_header(const std::vector<SafetensorsEntry>& entries,
                                      std::map<std::string, std::string> metadata) {
  metadata.emplace("format", "pt");
  std::string json = fmt::format("{{\"{}\":{{", kSafetensorsMetadataKey);
  for (const auto& [key, value] : metadata) json += quote_json(key) + ':' + quote_json(value) + ',';
  json.back() = '}';
  std::set<std::string_view> names = {kSafetensorsMetadataKey};
  uint64_t end = 0;
  for (const auto& [name, dtype, shape] : entries) {
    if (!names.insert(name).second) fail(ErrorKind::kUsage, "the name '{}' is taken", name);
    if (safetensors_name_of(dtype).empty()) {
      fail(ErrorKind::kUsage,
           "tensor '{}' is {}, which safetensors lacks; use the dcp or pt format", name,
           name_of(dtype));
    }
    const uint64_t begin = std::exchange(end, end + byte_count(dtype, shape));
    json +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", quote_json(name),
                    safetensors_name_of(dtype), fmt::join(shape, ","), begin, end);
  }
  json += '}';
  json.resize(round_up<size_t>(json.size(), kPrefixBytes), ' ');
  if (json.size() > limits::kJsonBytes || entries.size() > limits::kEntries) {
    fail(ErrorKind::kUsage, "{} tensors do not fit one safetensors header; save them in parts",
         format_count(entries.size()));
  }
  std::string header;
  append_little_endian<uint64_t>(header, json.size());
  return header + json;
}

uint64_t safetensors_data_offset(std::string_view head, uint64_t file_size) {
  if (file_size < kPrefixBytes) {
    fail(ErrorKind::kInvalidData, "the file has only {} bytes; it is cut off, so copy it again",
         file_size);
  }
  const auto length = read_little_endian<uint64_t>(head, 0);
  if (length > limits::kJsonBytes) {
    fail(ErrorKind::kInvalidData,
         "not a safetensors or torch.save file, or its header is past the limit of {}",
         format_bytes(limits::kJsonBytes));
  }
  if (length > file_size - kPrefixBytes) {
    fail(ErrorKind::kInvalidData,
         "the file has {} bytes but its header alone takes {}; it is cut off, so copy it again",
         format_count(file_size), format_count(length + kPrefixBytes));
  }
  return kPrefixBytes + length;
}

Checkpoint parse_safetensors(std::string_view head, uint64_t file_size) {
  const uint64_t data_offset = safetensors_data_offset(head, file_size);
  const std::string_view json = checked_slice(head, kPrefixBytes, data_offset - kPrefixBytes);
  HeaderReader reader;
  with_context("bad safetensors header", [&] {
    if (json.starts_with("\xEF\xBB\xBF")) fail(ErrorKind::kInvalidData, "it has a byte-order mark");
    scan_json(json, [&](const JsonEvent& event) { reader.visit(event); });
  });
  for (const Entry& entry : reader.entries) {
    with_context("tensor '" + entry.name + "'", [&] { check_entry(entry); });
  }
  std::ranges::stable_sort(reader.entries, {}, &Entry::offsets);
  check_coverage(reader.entries, data_offset, file_size);

  Checkpoint file{.format = Format::kSafetensors, .metadata = std::move(reader.metadata)};
  for (const Entry& entry : reader.entries) {
    TensorInfo tensor{*entry.dtype, *entry.shape};
    if (element_count(tensor.shape) > 0) {
      tensor.chunks.push_back({Box::whole(tensor.shape), 0, data_offset + entry.offsets->front(),
                               row_major_strides(tensor.shape)});
    }
    if (!file.index.tensors.emplace(entry.name, std::move(tensor)).second) {
      fail(ErrorKind::kInvalidData, "the header has tensor '{}' twice", entry.name);
    }
    add_flat_leaf(file.structure, entry.name);
  }
  return file;
}

std::map<std::string, std::string> parse_shard_index(std::string_view json) {
  std::map<std::string, std::string> files;
  scan_json(json, [&](const JsonEvent& event) {
    if (event.path.size() != 2 || event.path[0] != "weight_map") return;
    if (event.kind != EventKind::kString) {
      fail(ErrorKind::kInvalidData, "weight_map must map each tensor to a file name");
    }
    check_entry_count(files.size() + 1);
    const std::string_view file = event.text.substr(event.text.starts_with("./") ? 2 : 0);
    if (!files.emplace(event.path[1], file).second) {
      fail(ErrorKind::kInvalidData, "weight_map has tensor '{}' twice", event.path[1]);
    }
  });
  if (files.empty()) {
    fail(ErrorKind::kInvalidData,
         "not an index of shards, since it has no weight_map with tensors in it; give the URL of "
         "the weights or their folder");
  }
  return files;
}

std::map<std::string, Shape> parse_saved_offsets(std::string_view json) {
  std::map<std::string, Shape> origins;
  const auto visit = [&](const JsonEvent& event) {
    if (event.path.size() < 2 || event.path[1] != "saved_offsets") return;
    Shape& origin = origins[event.path[0]];
    if (event.path.size() == 2 &&
        (event.kind == EventKind::kArray || event.kind == EventKind::kEnd)) {
      return;
    }
    if (event.path.size() != 3 || event.kind != EventKind::kUnsigned ||
        event.number > std::numeric_limits<int64_t>::max() ||
        origin.size() == limits::kDimensions) {
      fail(ErrorKind::kInvalidData,
           "the offsets of '{}' are not one whole number for each dimension", event.path[0]);
    }
    origin.push_back(static_cast<int64_t>(event.number));
  };
  with_context(kShardingInfoKey, [&] { scan_json(json, visit); });
  return origins;
}

}  // namespace headrace
