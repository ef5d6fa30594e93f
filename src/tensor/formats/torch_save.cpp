#include "tensor/formats/torch_save.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/torch_save_old.h"
#include "tensor/formats/torch_state.h"
#include "tensor/formats/zip.h"
#include "tensor/formats/zip_layout.h"

namespace headrace {
namespace {

void check_byte_order(std::string_view order) {
  if (order != "little") {
    fail(ErrorKind::kInvalidData,
         "it was saved on a big-endian machine; load it with torch.load and save it again");
  }
}

std::string_view read_pickle(ZipArchive& archive, SparseObject& bytes) {
  if (archive.contains("constants.pkl")) {
    fail(ErrorKind::kInvalidData,
         "this is a TorchScript program; save torch.jit.load(FILE).state_dict() instead");
  }
  std::vector<std::string> names = {std::string(kPickleRecord)};
  if (archive.contains(kByteOrderRecord)) names.emplace_back(kByteOrderRecord);
  const std::vector<ChunkRecord> records = archive.locate(names);
  std::vector<Extent> extents;
  for (const ChunkRecord& record : records) {
    if (record.size > limits::kPickleBytes) {
      fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} MiB",
           limits::kPickleBytes / kMiB);
    }
    extents.push_back({record.offset, record.size});
  }
  bytes.fetch(extents);
  for (size_t i = 0; i < names.size(); ++i) {
    check_record(names[i], bytes.at(extents[i]), records[i].crc);
  }
  if (extents.size() > 1) check_byte_order(bytes.at(extents.back()));
  return bytes.at(extents.front());
}

std::string storage_record(std::string_view key) {
  check_name(key);
  return std::string(kStorageFolder).append(key);
}

/// Gives `use` the state in a zip archive.
template <typename Use>
auto with_zipped_state(SparseObject& bytes, const Use& use) {
  ZipArchive archive(bytes);
  const Pickle pickle(read_pickle(archive, bytes));
  const auto locate = [&](const std::vector<std::string_view>& keys) {
    std::vector<std::string> names(keys.size());
    std::ranges::transform(keys, names.begin(), storage_record);
    return archive.locate(names);
  };
  return use(PickledState{pickle, bytes, locate});
}

TensorView only_tensor_in(const Pickle& pickle) {
  std::optional<TensorView> view = tensor_view_of(pickle.root());
  if (!view) {
    fail(ErrorKind::kInvalidData, "it is not a dense tensor but a {}",
         class_name_of(pickle.root()));
  }
  return std::move(*view);
}

}  // namespace

Checkpoint parse_torch_save(SparseObject& bytes) { return with_zipped_state(bytes, index_state); }

Checkpoint open_torch_save(Store& store, ReadResult head, const IoContext& io) {
  const ObjectInfo& object = head.object;
  // The directory is shorter than the pickle, which comes first. Where that is not all here yet,
  // more of the start travels with the end.
  const std::vector<LeadingRecord> records = leading_records(head.bytes);
  const uint64_t have = head.bytes.size();
  const uint64_t pickle_end = records.size() > 2
                                  ? records[1].data_offset
                                  : std::clamp(object.size / 1024, 4 * have, 4 * kMiB + 4 * have);
  const uint64_t guess = std::min(pickle_end + kKiB, object.size);
  SparseObject bytes(store, {&object, {0, object.size}}, std::move(head.bytes), io);
  bytes.fetch({{0, records.size() > 2 ? have : guess}, {object.size - guess, guess}});
  Checkpoint file = with_context(store.url(object.key), [&] { return parse_torch_save(bytes); });
  file.files = file.index.objects = {object};
  return file;
}

std::optional<ArchivedTensor> peek_archived_tensor(std::string_view head, uint64_t archive_size) {
  const std::vector<LeadingRecord> records = leading_records(head);
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(records, name, &LeadingRecord::name);
    return found == records.end() ? LeadingRecord() : *found;
  };
  const LeadingRecord pickled = find(kPickleRecord);
  if (!pickled.data) return std::nullopt;
  for (const LeadingRecord& record : records) {
    if (record.data && !record.name.starts_with(kStorageFolder)) {
      check_record(record.name, *record.data, record.crc);
    }
  }
  const Pickle pickle(*pickled.data);
  const TensorView view = only_tensor_in(pickle);
  const LeadingRecord storage = find(storage_record(view.storage_key));
  if (storage.data_offset == 0 || storage.data_offset > archive_size) return std::nullopt;
  check_byte_order(find(kByteOrderRecord).data.value_or("little"));
  ChunkRecord record{storage.data_offset, view.storage_bytes, 0, true};
  if (storage.data && storage.data->size() >= view.storage_bytes) {
    record = {storage.data_offset, storage.data->size(), storage.crc};
  } else if (record.offset + record.size + zip::kEndBytes > archive_size) {
    return std::nullopt;
  }
  return ArchivedTensor{view.dtype, view.shape, view.strides, record.offset + view.offset, record};
}

ArchivedTensor parse_archived_tensor(SparseObject& bytes) {
  return with_zipped_state(bytes, [](const PickledState& state) {
    const TensorView view = only_tensor_in(state.pickle);
    const ChunkRecord storage = state.locate({view.storage_key}).front();
    return ArchivedTensor{view.dtype, view.shape, view.strides, offset_in(storage, view), storage};
  });
}

Value parse_archived_value(std::string_view bytes) {
  SparseObject whole(bytes_of(bytes));
  if (looks_like_old_torch_save(bytes)) return parse_old_torch_value(whole);
  if (looks_like_zip(bytes) || ends_like_zip(bytes))
    return with_zipped_state(whole, state_as_value);
  return Value::of(Value::Kind::kUnknown, "value in a custom planner's format");
}

}  // namespace headrace
