#include "tensor/formats/torch_save_old.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/torch_state.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

/// The first pickle is this number, in binary or, in protocols 0 and 1, in decimal.
constexpr std::string_view kBinaryMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kDecimalMagic = "L119547037146038801333356";
constexpr int64_t kOldFormatVersion = 1001;

constexpr uint64_t kTarBlock = 512;
/// Reading this much costs about what a round trip does.
constexpr uint64_t kOldReadAhead = 128 * kKiB;

/// Walks through a file in which only reading one thing tells where the next begins.
class FileCursor {
 public:
  FileCursor(SparseObject& file, uint64_t position) : file_(file), position_(position) {}

  uint64_t position() const { return position_; }

  /// Passes over `length` bytes, and returns where they are.
  Extent skip(uint64_t length) {
    if (length > file_.size() - position_) {
      fail(ErrorKind::kInvalidData,
           "the file has {} bytes but describes {} or more; it is cut off, so copy it again",
           format_count(file_.size()), format_count(position_ + length));
    }
    return {std::exchange(position_, position_ + length), length};
  }

  std::string_view bytes(uint64_t length) {
    const Extent extent = skip(length);
    if (file_.held_from(extent.offset).size() < length) read(extent.offset, length);
    return file_.at(extent);
  }

  template <typename T>
  T number() {
    return read_little_endian<T>(bytes(sizeof(T)), 0);
  }

  /// A pickle does not say how long it is, so four times as much is read each time it runs out.
  std::unique_ptr<Pickle> pickle() {
    const uint64_t most = std::min(file_.size() - position_, limits::kPickleBytes);
    for (std::string_view held = file_.held_from(position_).substr(0, most);;) {
      try {
        auto pickle = std::make_unique<Pickle>(held);
        position_ += pickle->byte_size();
        return pickle;
      } catch (const PickleEndsEarly&) {
        if (held.size() == limits::kPickleBytes) {
          fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} MiB",
               limits::kPickleBytes / kMiB);
        }
        if (held.size() == most) throw;
      }
      held = read(position_, std::min(4 * held.size(), most));
    }
  }

 private:
  std::string_view read(uint64_t offset, uint64_t length) {
    // All that is read stays in memory, so a file of many storages stops reading far ahead.
    const uint64_t ahead =
        ++reads_ * kOldReadAhead < limits::kPickleBytes / 4 ? kOldReadAhead : 256;
    return file_.at({offset, std::min(std::max(length, ahead), file_.size() - offset)});
  }

  SparseObject& file_;
  uint64_t position_;
  uint64_t reads_ = 0;
};

using OldStorages = std::map<std::string, ChunkRecord, std::less<>>;

template <typename Map>
auto& find_old_part(Map& parts, std::string_view key) {
  const auto found = parts.find(key);
  if (found == parts.end()) {
    fail(ErrorKind::kInvalidData, "it lacks the storage '{}'; is it damaged?",
         printable(key.substr(0, 40)));
  }
  return found->second;
}

auto locator_of(const OldStorages& storages) {
  return [&storages](const std::vector<std::string_view>& keys) {
    std::vector<ChunkRecord> records;
    records.reserve(keys.size());
    for (const std::string_view key : keys) records.push_back(find_old_part(storages, key));
    return records;
  };
}

/// A key is the address that the storage or tensor had, as a number or as its digits.
std::string old_key_of(Node key) {
  if (key.kind() == Kind::kInt) return std::to_string(key.integer());
  if (key.text().size() > 64) fail(ErrorKind::kInvalidData, "a key is too long; is it damaged?");
  return std::string(key.text());
}

/// The storages follow `keys` in their order, each as an element count and the elements. The
/// persistent ids state the counts too, so finding the storages takes no request.
OldStorages lay_out_storages(const Pickle& state, Node keys, SparseObject& file,
                             FileCursor& cursor) {
  check_entry_count(keys.size());
  std::map<std::string, Node, std::less<>> ids;
  for (const Node persistent : state.persistent_nodes()) {
    const Node id = persistent[0];  // ("storage", class, key, device, element count, view)
    if (id.kind() == Kind::kTuple && id[0].text() == "storage") ids.emplace(old_key_of(id[2]), id);
    check_entry_count(ids.size());
  }
  OldStorages storages;
  std::vector<Extent> count_fields;
  std::vector<int64_t> counts;
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string key = old_key_of(keys[i]);
    const Node id = find_old_part(ids, key);
    counts.push_back(id[4].integer());
    count_fields.push_back(cursor.skip(sizeof(int64_t)));
    const Extent data = cursor.skip(storage_byte_count(id[1].name(), counts.back()));
    storages[key] = {data.offset, data.length};
  }
  // If they end with the file, the counts were right. Otherwise something was appended, or not.
  if (cursor.position() == file.size()) return storages;
  file.fetch(count_fields);
  for (size_t i = 0; i < counts.size(); ++i) {
    if (read_little_endian<int64_t>(file.at(count_fields[i]), 0) != counts[i]) {
      fail(ErrorKind::kInvalidData, "a storage and its tensor differ in size; is it damaged?");
    }
  }
  return storages;
}

template <typename Use>
auto with_row_of_pickles(SparseObject& file, const Use& use) {
  FileCursor cursor(file, 0);
  cursor.pickle();  // The magic number.
  if (const int64_t version = cursor.pickle()->root().integer(); version != kOldFormatVersion) {
    fail(ErrorKind::kInvalidData, "version {} of torch.save's old format is not known", version);
  }
  cursor.pickle();  // Facts about the machine. The data is little-endian whatever they say.
  const std::unique_ptr<Pickle> state = cursor.pickle();
  const OldStorages storages = lay_out_storages(*state, cursor.pickle()->root(), file, cursor);
  return use(PickledState{*state, file, locator_of(storages)});
}

bool is_tar_header(std::string_view head) {
  return head.size() >= kTarBlock && head.substr(257).starts_with("ustar");
}

/// The parts of a torch.save tar file: `storages`, `tensors` that view them, and a `pickle` whose
/// persistent ids are the keys of those tensors.
class OldTarFile {
 public:
  explicit OldTarFile(SparseObject& file) : file_(file) {
    find_members();
    read_storages();
    read_tensors();
    pickle_ = member("pickle").pickle();
  }

  PickledState state() const {
    const auto view_of = [this](Node node) -> std::optional<TensorView> {
      node = without_parameter(node);
      if (node.kind() != Kind::kPersistent || node[0].kind() == Kind::kTuple) return std::nullopt;
      const auto found = tensors_.find(old_key_of(node[0]));
      return found == tensors_.end() ? std::nullopt : std::optional(found->second);
    };
    return {*pickle_, file_, locator_of(storages_), view_of};
  }

 private:
  void find_members() {
    // torch wrote four, each perhaps after an extended header.
    constexpr int kMostHeaders = 12;
    FileCursor cursor(file_, 0);
    for (int i = 0; i < kMostHeaders && cursor.position() < file_.size(); ++i) {
      const std::string_view header = cursor.bytes(kTarBlock);
      if (!is_tar_header(header)) break;
      members_.emplace(header.substr(0, header.find('\0')), cursor.position());
      const std::string_view octal = header.substr(124, 12);
      uint64_t size = 0;
      std::from_chars(octal.data(), octal.data() + octal.size(), size, 8);
      cursor.skip(round_up(size, kTarBlock));
    }
  }

  FileCursor member(std::string_view name) const {
    const auto found = members_.find(name);
    if (found == members_.end()) {
      fail(ErrorKind::kInvalidData,
           "it is a tar file that lacks torch.save's '{}'; if it holds a checkpoint, unpack it",
           name);
    }
    return {file_, found->second};
  }

  static size_t take_count(FileCursor& cursor) {
    const auto count = static_cast<size_t>(cursor.pickle()->root().integer());
    check_entry_count(count);
    return count;
  }

  void read_storages() {
    FileCursor cursor = member("storages");
    for (size_t left = take_count(cursor); left > 0; --left) {
      const std::unique_ptr<Pickle> header = cursor.pickle();  // (key, device, class)
      const std::string key = old_key_of(header->root()[0]);
      const std::string& type = classes_[key] = header->root()[2].name();
      const Extent data = cursor.skip(storage_byte_count(type, cursor.number<int64_t>()));
      storages_[key] = {data.offset, data.length};
    }
    const std::unique_ptr<Pickle> views = cursor.pickle();
    check_entry_count(views->root().size());
    for (size_t i = 0; i < views->root().size(); ++i) {
      const Node view = views->root()[i];  // (key, key of the whole, first element, count)
      const ChunkRecord whole = find_old_part(storages_, old_key_of(view[1]));
      const std::string type = classes_.at(old_key_of(view[1]));
      const uint64_t start = storage_byte_count(type, view[2].integer());
      const uint64_t size = storage_byte_count(type, view[3].integer());
      if (start + size > whole.size) fail(ErrorKind::kInvalidData, "a view exceeds its storage");
      storages_[old_key_of(view[0])] = {whole.offset + start, size};
      classes_[old_key_of(view[0])] = type;
    }
  }

  void read_tensors() {
    FileCursor cursor = member("tensors");
    for (size_t left = take_count(cursor); left > 0; --left) {
      const std::unique_ptr<Pickle> header = cursor.pickle();  // (key, storage's key, class)
      const auto dimensions = static_cast<uint32_t>(cursor.number<uint64_t>());
      check_dimensions(dimensions);
      TensorView view{.shape = Shape(dimensions), .strides = Shape(dimensions)};
      for (int64_t& size : view.shape) size = cursor.number<int64_t>();
      for (int64_t& stride : view.strides) stride = cursor.number<int64_t>();
      const auto first_element = cursor.number<int64_t>();
      if (header->root()[1].kind() == Kind::kNone) continue;  // It has no storage, so no dtype.
      if (dimensions == 0) view.shape = view.strides = {0};   // There were no scalars yet.
      const std::string storage = old_key_of(header->root()[1]);
      const std::optional<DType> dtype = dtype_of_storage(find_old_part(classes_, storage));
      if (!dtype) continue;
      view.dtype = *dtype;
      view.storage_key = storages_.find(storage)->first;
      view.storage_bytes = storages_.at(storage).size;
      place_view(view, first_element);
      byte_count(view.dtype, view.shape);
      tensors_[old_key_of(header->root()[0])] = std::move(view);
    }
  }

  SparseObject& file_;
  std::map<std::string_view, uint64_t> members_;  ///< Where the data of each starts.
  OldStorages storages_;
  std::map<std::string, std::string, std::less<>> classes_;  ///< Of the storages.
  std::map<std::string, TensorView, std::less<>> tensors_;
  std::unique_ptr<Pickle> pickle_;
};

bool has_old_magic(std::string_view head) {
  return head.starts_with(kDecimalMagic) ||
         (head.starts_with('\x80') && head.substr(0, 32).find(kBinaryMagic) != std::string::npos);
}

template <typename Use>
auto with_old_state(SparseObject& file, const Use& use) {
  if (has_old_magic(file.at({0, std::min<uint64_t>(file.size(), 32)}))) {
    return with_row_of_pickles(file, use);
  }
  return use(OldTarFile(file).state());
}

}  // namespace

bool looks_like_old_torch_save(std::string_view head) {
  // A safetensors file may say "ustar" anywhere, but it starts with a length and a brace.
  return has_old_magic(head) ||
         (is_tar_header(head) && head.substr(7, 2) != std::string_view("\0{", 2));
}

Checkpoint parse_old_torch_save(SparseObject& bytes) { return with_old_state(bytes, index_state); }

Value parse_old_torch_value(SparseObject& bytes) { return with_old_state(bytes, state_as_value); }

}  // namespace headrace
