#include "tensor/formats/pickle_writer.h"

#include <bit>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/numpy_values.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/torch_types.h"

namespace headrace {

using ValueKind = Value::Kind;

PickleWriter::PickleWriter() {
  put(Opcode::kProto);
  bytes_ += '\x02';
}

void PickleWriter::integer(int64_t value) {
  if (std::in_range<uint8_t>(value)) {
    put(Opcode::kBinInt1);
    append_little_endian<uint8_t>(bytes_, value);
  } else if (std::in_range<int32_t>(value)) {
    put(Opcode::kBinInt);
    append_little_endian<int32_t>(bytes_, value);
  } else {
    long_integer(text_of(std::as_bytes(std::span(&value, 1))));
  }
}

void PickleWriter::long_integer(std::string_view digits) {
  if (std::in_range<uint8_t>(digits.size())) {
    put(Opcode::kLong1);
    append_little_endian<uint8_t>(bytes_, digits.size());
  } else {
    put(Opcode::kLong4);
    append_little_endian<uint32_t>(bytes_, digits.size());
  }
  bytes_ += digits;
}

void PickleWriter::string(std::string_view text) {
  put(Opcode::kBinUnicode);
  append_little_endian<uint32_t>(bytes_, text.size());
  bytes_ += text;
}

void PickleWriter::once(std::string key, const Body& write) {
  const auto [entry, added] = memo_.emplace(std::move(key), memo_.size());
  if (added) write();
  if (std::in_range<uint8_t>(entry->second)) {
    put(added ? Opcode::kBinPut : Opcode::kBinGet);
    append_little_endian<uint8_t>(bytes_, entry->second);
  } else {
    put(added ? Opcode::kLongBinPut : Opcode::kLongBinGet);
    append_little_endian<uint32_t>(bytes_, entry->second);
  }
}

void PickleWriter::repeated_string(std::string_view text) {
  once(fmt::format("string {}", text), [&] { string(text); });
}

void PickleWriter::global(std::string_view name) {
  once(fmt::format("global {}", name), [&] {
    const size_t dot = name.rfind('.');
    put(Opcode::kGlobal);
    bytes_ += fmt::format("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
  });
}

void PickleWriter::marked(const Body& items, Opcode closing) {
  put(Opcode::kMark);
  items();
  put(closing);
}

void PickleWriter::tuple(const Body& items) { marked(items, Opcode::kTuple); }

void PickleWriter::list(const Body& items) {
  put(Opcode::kEmptyList);
  marked(items, Opcode::kAppends);
}

void PickleWriter::dict(const Body& keys_and_values) {
  put(Opcode::kEmptyDict);
  marked(keys_and_values, Opcode::kSetItems);
}

void PickleWriter::integers(const Shape& numbers) {
  tuple([&] {
    for (const int64_t number : numbers) integer(number);
  });
}

void PickleWriter::call(std::string_view callable, const Body& arguments) {
  global(callable);
  tuple(arguments);
  put(Opcode::kReduce);
}

void PickleWriter::instance(std::string_view class_name, const Body& state) {
  global(class_name);
  put(Opcode::kEmptyTuple);
  put(Opcode::kNewObj);
  state();
  put(Opcode::kBuild);
}

void PickleWriter::byte_string(std::string_view bytes) {
  // Protocol 2 has no bytes, so they go as the string whose Latin-1 encoding they are.
  std::string text;
  for (const char unit : bytes) {
    const auto byte = static_cast<uint8_t>(unit);
    if (byte >= 0x80) text += static_cast<char>(0xc0 | byte >> 6);
    text += static_cast<char>(byte >= 0x80 ? 0x80 | (byte & 0x3f) : byte);
  }
  call("_codecs.encode", [&] {
    string(text);
    repeated_string("latin1");
  });
}

void PickleWriter::tensor(const TensorSource& source) {
  const std::string dtype_name = torch_name_of(source.dtype);
  const Shape shape = to_torch_counts(source.dtype, source.box.shape);
  const std::string_view storage_class = storage_class_of(source.dtype);
  const bool typed = storage_class != kUntypedStorage;
  call(typed ? kRebuildTyped : kRebuildUntyped, [&] {
    tuple([&] {
      repeated_string("storage");
      global(storage_class);
      string(std::to_string(storages_.size()));
      repeated_string("cpu");
      integer(typed ? element_count(shape) : byte_count(source.dtype, source.box.shape));
    });
    put(Opcode::kBinPersId);
    integer(0);
    integers(shape);
    integers(row_major_strides(shape));
    boolean(false);  // requires_grad
    call("collections.OrderedDict", [] {});
    if (!typed) global(dtype_name);
  });
  storages_.push_back(source);
}

void PickleWriter::inline_tensor(const Value& value) {
  const std::string& dtype = value.items.at(0).text;
  TensorSource source{.dtype = dtype_from_name(dtype).value_or(DType::kU8)};
  for (const Value& size : value.items.at(1).items) source.shape.push_back(size.integer);
  const std::string& elements = value.items.at(2).text;
  if (value.text.empty()) {
    source.box = Box::whole(source.shape);
    source.data = bytes_of(elements).data();
    tensor(source);
    return;
  }
  const auto write_dtype = [&] { call(kNumpyDtype, [&] { string(dtype); }); };
  if (value.text == kNumpyScalar) {
    call("numpy._core.multiarray.scalar", [&] {
      write_dtype();
      byte_string(elements);
    });
    return;
  }
  call("numpy._core.multiarray._reconstruct", [&] {
    global(kNumpyArray);
    integers({0});
    byte_string("b");
  });
  tuple([&] {
    integer(1);
    integers(source.shape);
    write_dtype();
    boolean(false);  // Not column-major.
    byte_string(elements);
  });
  put(Opcode::kBuild);
}

void PickleWriter::mapping(const Value& mapping, const LeafWriter& write_leaf) {
  const auto items = [&] {
    for (const Value& item : mapping.items) value(item, write_leaf);
  };
  if (mapping.text.empty()) {
    dict(items);
  } else if (mapping.text == kCounterClass) {
    call(mapping.text, [&] { dict(items); });
  } else if (mapping.text == kDefaultDictClass) {
    call(mapping.text, [&] {
      for (const Value& factory : mapping.attributes) value(factory);
    });
    marked(items, Opcode::kSetItems);
  } else {
    call(mapping.text, [] {});
    marked(items, Opcode::kSetItems);
    for (const Value& attributes : mapping.attributes) {
      if (find_unknown_class(attributes)) continue;
      value(attributes);
      put(Opcode::kBuild);
    }
  }
}

void PickleWriter::value(const Value& value, const LeafWriter& write_leaf) {
  const auto items = [&] {
    for (const Value& item : value.items) this->value(item, write_leaf);
  };
  switch (value.kind) {
    case ValueKind::kNone:
      return none();
    case ValueKind::kBool:
      return boolean(value.integer != 0);
    case ValueKind::kInt:
      return integer(value.integer);
    case ValueKind::kBigInt:
      return long_integer(value.text);
    case ValueKind::kFloat:
      put(Opcode::kBinFloat);
      return append_little_endian<uint64_t>(bytes_,
                                            __builtin_bswap64(std::bit_cast<uint64_t>(value.real)));
    case ValueKind::kString:
      return string(value.text);
    case ValueKind::kBytes:
      return byte_string(value.text);
    case ValueKind::kList:
      return list(items);
    case ValueKind::kTuple:
      return tuple(items);
    case ValueKind::kDict:
      return mapping(value, write_leaf);
    case ValueKind::kConstant:
      return global(value.text);
    case ValueKind::kCall:
      call(value.text, items);
      for (const Value& state : value.attributes) {
        this->value(state);
        put(Opcode::kBuild);
      }
      return;
    case ValueKind::kInlineTensor:
      return inline_tensor(value);
    case ValueKind::kLeaf:
      return write_leaf(value.text);
    case ValueKind::kUnknown:
      fail(ErrorKind::kUsage, "a {} cannot be written without running its code", value.text);
  }
}

const std::string& PickleWriter::finish(uint64_t limit) {
  put(Opcode::kStop);
  if (bytes_.size() > limit) {
    fail(ErrorKind::kUsage, "the pickle would be past the limit of {}; keep bulk data in tensors",
         format_bytes(limit));
  }
  return bytes_;
}

}  // namespace headrace
