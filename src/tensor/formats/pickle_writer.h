#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/limits.h"
#include "tensor/formats/pickle_opcodes.h"
#include "tensor/source.h"
#include "tensor/value.h"

namespace headrace {

/// Writes one pickle of protocol 2, with only the opcodes that torch's weights_only loader knows.
/// Each call writes one object; a `Body` writes the objects that go inside it.
class PickleWriter {
 public:
  using Body = std::function<void()>;
  /// Writes what belongs in the place of a structure that has this flat name.
  using LeafWriter = std::function<void(const std::string&)>;

  PickleWriter();

  void none() { put(Opcode::kNone); }
  void boolean(bool value) { put(value ? Opcode::kNewTrue : Opcode::kNewFalse); }
  void integer(int64_t value);
  void string(std::string_view text);
  /// As `string`, but written out only the first time.
  void repeated_string(std::string_view text);
  /// A class, function or constant, as "MODULE.NAME".
  void global(std::string_view name);

  void tuple(const Body& items);
  void list(const Body& items);
  void dict(const Body& keys_and_values);
  void integers(const Shape& numbers);
  void call(std::string_view callable, const Body& arguments);
  /// An object that is made without arguments and then given one object as its state.
  void instance(std::string_view class_name, const Body& state);

  /// A row-major tensor of the source's box, which joins `storages`.
  void tensor(const TensorSource& source);
  /// `value` must outlive `storages`. Throws kUsage for an object of an unknown class.
  void value(const Value& value, const LeafWriter& write_leaf = {});

  /// Ends the pickle. Throws kUsage if it has more than `limit` bytes.
  const std::string& finish(uint64_t limit = limits::kPickleBytes);
  /// What the pickle refers to, by position.
  const std::vector<TensorSource>& storages() const { return storages_; }

 private:
  void put(Opcode opcode) { bytes_ += static_cast<char>(opcode); }
  void marked(const Body& items, Opcode closing);
  /// Calls `write` the first time that `key` is seen, and refers back to its object after that.
  void once(std::string key, const Body& write);
  void long_integer(std::string_view digits);
  void byte_string(std::string_view bytes);
  void mapping(const Value& mapping, const LeafWriter& write_leaf);
  void inline_tensor(const Value& value);

  std::string bytes_;
  std::map<std::string, uint32_t> memo_;
  std::vector<TensorSource> storages_;
};

}  // namespace headrace
