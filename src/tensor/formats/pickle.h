#pragma once

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace headrace {

/// The bytes ran out before the pickle did, which a reader of a file's start can mend.
class PickleEndsEarly : public Error {
 public:
  PickleEndsEarly()
      : Error(ErrorKind::kInvalidData, "its pickle ends early; it is cut off, so copy it again") {}
};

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

  /// How many objects a pickle may hold.
  enum class Allowance : uint8_t {
    kFixed,
    kGrowing,  ///< More as it goes on, so that memory stays in proportion to its size.
  };

  /// Asking a node for what its kind lacks throws kInvalidData.
  class Node {
   public:
    Kind kind() const {
      return id_ >= kSmallInt ? Kind::kInt : static_cast<Kind>(word(0) % (1 << kKindBits));
    }
    int64_t integer() const;
    double real() const;
    std::string_view text() const;
    /// Whether it is a string of Python 2, which stands for text and bytes alike.
    bool is_old_string() const;

    /// The items of a container.
    size_t size() const;
    Node operator[](size_t index) const;

    /// "MODULE.NAME" of a global, or of the global that was called to make an object; else empty.
    /// Python 2's names are given as Python 3 has them.
    std::string_view name() const;
    bool is_call_of(std::string_view callable) const;
    Node callable() const { return part(kCallable); }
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
    uint32_t word(size_t index) const { return pickle_->words_[id_ + index]; }
    uint32_t detail() const { return word(0) >> kKindBits; }
    Node part(uint32_t index) const;

    const Pickle* pickle_;
    uint32_t id_;
  };

  /// Reads the pickle that `bytes` start with, which must outlive the result. Throws kInvalidData
  /// if it is damaged or past a limit.
  explicit Pickle(std::string_view bytes, Allowance allowance = Allowance::kFixed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Node root() const { return {*this, root_}; }
  /// Up to and including its last opcode.
  size_t byte_size() const { return bytes_.size(); }
  /// Every kPersistent node, even those inside objects that nobody looks into.
  std::vector<Node> persistent_nodes() const;

 private:
  class Machine;

  /// An array that grows by `realloc`, which moves gigabytes without holding them twice.
  class Words {
   public:
    size_t size() const { return size_; }
    uint32_t& operator[](size_t index) const { return data_.get()[index]; }
    /// Adds `count` words that are not initialised, and returns the position of the first.
    size_t grow(size_t count);

   private:
    std::unique_ptr<uint32_t, decltype(&std::free)> data_{nullptr, std::free};
    size_t size_ = 0;
    size_t capacity_ = 0;
  };

  // A node's id is `kSmallInt` plus its value, or the position of its first word. That word holds
  // its kind and a detail:
  //
  //   kind                           detail        further words
  //   bool                           its value
  //   int, float                                   its 64 bits
  //   big int, string, bytes         `TextFlag`s   size, position in `bytes_` or `decoded_`
  //   tuple, frozenset, persistent   size          the items
  //   list, dict, set                size          position of the items, room for them
  //   global                         position in `names_`
  //   object                                       its `Part`s
  static constexpr uint32_t kSmallInt = uint32_t{1} << 31;
  static constexpr int kKindBits = 4;
  enum TextFlag : uint8_t { kDecoded = 1, kOldString = 2 };
  enum Part : uint8_t { kCallable = 1, kArguments, kState, kContents };

  std::string_view bytes_;
  Words words_;
  std::string decoded_;
  std::deque<std::string> names_;
  std::vector<uint32_t> persistent_;
  uint32_t root_ = 0;
};

}  // namespace headrace
