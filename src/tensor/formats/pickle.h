#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// The graph of objects that a pickle describes. Nothing is imported or called: a call is only
/// recorded, with its arguments. The graph may share nodes and have cycles.
class Pickle {
 public:
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInt,
    kBigInt,  ///< `text` is little-endian two's complement.
    kFloat,
    kString,
    kBytes,
    kByteArray,
    kList,
    kTuple,
    kDict,  ///< Its items alternate between key and value.
    kSet,
    kFrozenSet,
    kGlobal,      ///< A class, function or constant.
    kObject,      ///< The result of a call.
    kPersistent,  ///< Something stored outside the pickle; its one item says what.
  };

  /// Asking a node for what its kind lacks throws kInvalidData.
  class Node {
   public:
    Kind kind() const { return pickle_->cells_[id_].kind; }
    int64_t integer() const;
    double real() const;
    std::string_view text() const;

    /// The items of a container.
    size_t size() const;
    Node operator[](size_t index) const;

    /// "MODULE.NAME" of a global, or of the global that was called to make an object; else empty.
    std::string_view name() const;
    bool is_call_of(std::string_view callable) const;
    Node arguments() const { return part(kArguments); }
    /// What an object was given after the call; None if nothing.
    Node state() const { return part(kState); }
    /// The dict or list of items that an object was filled with; None if it was not.
    Node contents() const { return part(kContents); }
    /// One attribute in an object's state; unset if it is absent or None.
    std::optional<Node> attribute(std::string_view key) const;

   private:
    friend Pickle;
    Node(const Pickle& pickle, uint32_t id) : pickle_(&pickle), id_(id) {}
    Node part(uint32_t index) const;

    const Pickle* pickle_;
    uint32_t id_;
  };

  /// `bytes` must outlive the result. Throws kInvalidData if it is damaged or past a limit.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Node root() const { return {*this, root_}; }
  size_t byte_size() const { return bytes_.size(); }

 private:
  class Machine;

  /// The items of an object.
  enum Part : uint8_t { kCallable, kArguments, kState, kContents };

  struct Cell {
    Kind kind = Kind::kNone;
    uint8_t capacity_log2 = 0;  ///< Of a container that has grown.
    uint32_t size = 0;
    /// A number's bits, or a position: of text in `bytes_`, items in `items_`, a name in `names_`.
    uint64_t payload = 0;
  };

  std::string_view bytes_;
  std::deque<Cell> cells_;
  std::deque<uint32_t> items_;
  std::deque<std::string> names_;
  uint32_t root_ = 0;
};

}  // namespace headrace
