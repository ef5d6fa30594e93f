#include "tensor/formats/pickle.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/pickle_opcodes.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;

/// Every opcode and every slot of a container is one step, which bounds both time and memory.
constexpr size_t kMaxSteps = 6 * limits::kPickleObjects;
constexpr uint32_t kUnset = UINT32_MAX;

[[noreturn]] void fail_unexpected(std::string_view wanted) {
  fail(ErrorKind::kInvalidData, "its pickle has something else where {} belongs; is it damaged?",
       wanted);
}

[[noreturn]] void fail_too_many() {
  fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} objects",
       format_count(limits::kPickleObjects));
}

}  // namespace

/// Follows the opcodes of one pickle and records what they would build.
class Pickle::Machine {
 public:
  explicit Machine(Pickle& pickle) : pickle_(pickle), bytes_(pickle.bytes_) {}

  uint32_t run() {
    for (auto opcode = take<Opcode>(); opcode != Opcode::kStop; opcode = take<Opcode>()) {
      spend(1);
      step(opcode);
    }
    return pop();
  }

 private:
  // clang-format off
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: take<uint8_t>(); break;
      case Opcode::kFrame: take<uint64_t>(); break;
      case Opcode::kMark: set_mark(); break;
      case Opcode::kPop: pop(); break;
      case Opcode::kPopMark: stack_.resize(pop_mark()); break;

      case Opcode::kNone: push(none_); break;
      case Opcode::kNewFalse: push(false_); break;
      case Opcode::kNewTrue: push(true_); break;
      case Opcode::kBinInt1: push_integer(take<uint8_t>()); break;
      case Opcode::kBinInt2: push_integer(take<uint16_t>()); break;
      case Opcode::kBinInt: push_integer(take<int32_t>()); break;
      case Opcode::kLong1: push_long(take<uint8_t>()); break;
      case Opcode::kLong4: push_long(take<uint32_t>()); break;
      case Opcode::kBinFloat: push(add(Kind::kFloat, __builtin_bswap64(take<uint64_t>()))); break;
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: push_text(Kind::kString, take<uint8_t>()); break;
      case Opcode::kBinString:
      case Opcode::kBinUnicode: push_text(Kind::kString, take<uint32_t>()); break;
      case Opcode::kBinUnicode8: push_text(Kind::kString, take<uint64_t>()); break;
      case Opcode::kShortBinBytes: push_text(Kind::kBytes, take<uint8_t>()); break;
      case Opcode::kBinBytes: push_text(Kind::kBytes, take<uint32_t>()); break;
      case Opcode::kBinBytes8: push_text(Kind::kBytes, take<uint64_t>()); break;
      case Opcode::kByteArray8: push_text(Kind::kByteArray, take<uint64_t>()); break;

      case Opcode::kEmptyList: push(add(Kind::kList)); break;
      case Opcode::kEmptyDict: push(add(Kind::kDict)); break;
      case Opcode::kEmptySet: push(add(Kind::kSet)); break;
      case Opcode::kEmptyTuple: push(empty_tuple_); break;
      case Opcode::kTuple1: gather(Kind::kTuple, last(1)); break;
      case Opcode::kTuple2: gather(Kind::kTuple, last(2)); break;
      case Opcode::kTuple3: gather(Kind::kTuple, last(3)); break;
      case Opcode::kTuple: gather(Kind::kTuple, pop_mark()); break;
      case Opcode::kFrozenSet: gather(Kind::kFrozenSet, pop_mark()); break;
      case Opcode::kAppend: extend(Kind::kList, last(1)); break;
      case Opcode::kAppends: extend(Kind::kList, pop_mark()); break;
      case Opcode::kSetItem: extend(Kind::kDict, last(2)); break;
      case Opcode::kSetItems: extend(Kind::kDict, pop_mark()); break;
      case Opcode::kAddItems: extend(Kind::kSet, pop_mark()); break;

      case Opcode::kBinPut: remember(take<uint8_t>()); break;
      case Opcode::kLongBinPut: remember(take<uint32_t>()); break;
      case Opcode::kMemoize: remember(memo_.size()); break;
      case Opcode::kBinGet: recall(take<uint8_t>()); break;
      case Opcode::kLongBinGet: recall(take<uint32_t>()); break;

      case Opcode::kGlobal: push_global_from_lines(); break;
      case Opcode::kStackGlobal: push_global_from_stack(); break;
      case Opcode::kBinPersId: gather(Kind::kPersistent, last(1)); break;
      case Opcode::kReduce:
      case Opcode::kNewObj: record_call(none_); break;
      case Opcode::kNewObjEx: record_call(pop()); break;
      case Opcode::kBuild: record_state(pop()); break;
      default: refuse("has an opcode that protocols 2 to 5 do not write");
    }
  }
  // clang-format on

  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalidData, "its pickle {} at byte {}; is it damaged?", problem, position_);
  }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail_too_many();
  }

  template <typename T>
  T take() {
    return read_little_endian<T>(bytes_, std::exchange(position_, position_ + sizeof(T)));
  }

  std::string_view take_line() {
    const size_t end = bytes_.find('\n', position_);
    const std::string_view line = checked_slice(bytes_, position_, end - position_);
    position_ = end + 1;
    return line;
  }

  uint32_t add(Kind kind, uint64_t payload = 0, size_t size = 0) {
    if (cell_count_ == limits::kPickleObjects) fail_too_many();
    pickle_.cells_.push_back({kind, 0, static_cast<uint32_t>(size), payload});
    return cell_count_++;
  }

  void push(uint32_t id) {
    if (stack_.size() == limits::kPickleObjects) fail_too_many();
    stack_.push_back(id);
  }

  /// Where the last `count` entries of the stack begin.
  size_t last(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) refuse("lacks an operand");
    return stack_.size() - count;
  }

  uint32_t pop() {
    const uint32_t id = stack_[last(1)];
    stack_.pop_back();
    return id;
  }

  void set_mark() {
    if (marks_.size() == limits::kPickleObjects) fail_too_many();
    marks_.push_back(stack_.size());
  }

  size_t pop_mark() {
    if (marks_.empty()) refuse("lacks a mark");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void push_integer(int64_t value) { push(add(Kind::kInt, value)); }

  void push_long(size_t length) {
    if (length > sizeof(int64_t)) {
      push_text(Kind::kBigInt, length);
      return;
    }
    const std::string_view digits = checked_slice(bytes_, position_, length);
    position_ += length;
    int64_t value = !digits.empty() && static_cast<int8_t>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), length);
    push_integer(value);
  }

  void push_text(Kind kind, uint64_t length) {
    checked_slice(bytes_, position_, length);
    push(add(kind, std::exchange(position_, position_ + length), length));
  }

  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > limits::kNameBytes) refuse("has too long a class name");
    spend(16 + module.size() + name.size());
    if (module == "__builtin__") module = "builtins";  // Protocol 2 uses the names of Python 2.
    const auto [entry, added] = globals_.emplace(fmt::format("{}.{}", module, name), 0);
    if (added) {
      if (globals_.size() > limits::kPickleNames) {
        fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} classes",
             format_count(limits::kPickleNames));
      }
      entry->second = add(Kind::kGlobal, pickle_.names_.size());
      pickle_.names_.push_back(entry->first);
    }
    push(entry->second);
  }

  void push_global_from_lines() {
    const std::string_view module = take_line();
    push_global(module, take_line());
  }

  void push_global_from_stack() {
    const std::string_view name = Node(pickle_, pop()).text();
    push_global(Node(pickle_, pop()).text(), name);
  }

  /// Replaces the stack from `first` on with one node that holds those entries.
  void gather(Kind kind, size_t first) {
    const size_t count = stack_.size() - first;
    spend(count);
    const uint32_t id = add(kind, pickle_.items_.size(), count);
    for (const uint32_t item : std::span(stack_).subspan(first)) pickle_.items_.push_back(item);
    stack_.resize(first);
    push(id);
  }

  /// Moves the stack from `first` on into the container below it.
  void extend(Kind kind, size_t first) {
    const size_t count = stack_.size() - first;
    if (first == 0 || (kind == Kind::kDict && count % 2 != 0)) refuse("lacks an operand");
    Cell* cell = &pickle_.cells_[stack_[first - 1]];
    std::deque<uint32_t>& items = pickle_.items_;
    if (cell->kind == Kind::kObject) {
      uint32_t& contents = items[cell->payload + kContents];
      if (contents == none_) contents = add(kind);
      cell = &pickle_.cells_[contents];
    }
    if (cell->kind != kind) refuse("adds items to the wrong kind of object");

    const size_t needed = cell->size + count;
    if (cell->size == 0 || needed > size_t{1} << cell->capacity_log2) {
      // Most containers are filled once, so only later moves leave room to grow.
      cell->capacity_log2 = cell->size == 0 ? 0 : std::bit_width(needed);
      const size_t room = std::max(needed, size_t{1} << cell->capacity_log2);
      spend(room);
      const size_t moved_to = items.size();
      items.resize(moved_to + room);
      std::copy_n(items.begin() + cell->payload, cell->size, items.begin() + moved_to);
      cell->payload = moved_to;
    }
    std::copy_n(stack_.begin() + first, count, items.begin() + cell->payload + cell->size);
    cell->size = needed;
    stack_.resize(first);
  }

  void record_call(uint32_t state) {
    const size_t callable = last(2);
    if (pickle_.cells_[stack_.back()].kind != Kind::kTuple) refuse("calls without a tuple");
    push(state);
    push(none_);
    gather(Kind::kObject, callable);
  }

  void record_state(uint32_t state) {
    const Cell& object = pickle_.cells_[stack_[last(1)]];
    if (object.kind != Kind::kObject) refuse("gives state to the wrong kind of object");
    pickle_.items_[object.payload + kState] = state;
  }

  void remember(size_t key) {
    if (key >= limits::kPickleObjects) fail_too_many();
    if (key >= memo_.size()) memo_.resize(key + 1, kUnset);
    memo_[key] = stack_[last(1)];
  }

  void recall(size_t key) {
    if (key >= memo_.size() || memo_[key] == kUnset) refuse("refers to an object that it lacks");
    push(memo_[key]);
  }

  Pickle& pickle_;
  const std::string_view bytes_;
  size_t position_ = 0;
  size_t steps_ = 0;
  uint32_t cell_count_ = 0;
  std::vector<uint32_t> stack_;
  std::vector<uint32_t> marks_;
  std::vector<uint32_t> memo_;
  std::map<std::string, uint32_t> globals_;
  const uint32_t none_ = add(Kind::kNone);
  const uint32_t false_ = add(Kind::kBool, 0);
  const uint32_t true_ = add(Kind::kBool, 1);
  const uint32_t empty_tuple_ = add(Kind::kTuple);
};

Pickle::Pickle(std::string_view bytes) : bytes_(bytes) {
  if (bytes.size() > limits::kPickleBytes) {
    fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} MiB",
         limits::kPickleBytes / kMiB);
  }
  root_ = Machine(*this).run();
}

int64_t Pickle::Node::integer() const {
  if (kind() != Kind::kInt && kind() != Kind::kBool) fail_unexpected("a whole number");
  return static_cast<int64_t>(pickle_->cells_[id_].payload);
}

double Pickle::Node::real() const {
  if (kind() != Kind::kFloat) fail_unexpected("a float");
  return std::bit_cast<double>(pickle_->cells_[id_].payload);
}

std::string_view Pickle::Node::text() const {
  const Cell& cell = pickle_->cells_[id_];
  if (cell.kind != Kind::kBigInt && (cell.kind < Kind::kString || cell.kind > Kind::kByteArray)) {
    fail_unexpected("a string");
  }
  return pickle_->bytes_.substr(cell.payload, cell.size);
}

size_t Pickle::Node::size() const {
  const Cell& cell = pickle_->cells_[id_];
  if (cell.kind != Kind::kPersistent && (cell.kind < Kind::kList || cell.kind > Kind::kFrozenSet)) {
    fail_unexpected("a container");
  }
  return cell.size;
}

Pickle::Node Pickle::Node::operator[](size_t index) const {
  if (index >= size()) fail_unexpected("a longer sequence");
  return {*pickle_, pickle_->items_[pickle_->cells_[id_].payload + index]};
}

Pickle::Node Pickle::Node::part(uint32_t index) const {
  if (kind() != Kind::kObject) fail_unexpected("an object");
  return {*pickle_, pickle_->items_[pickle_->cells_[id_].payload + index]};
}

std::string_view Pickle::Node::name() const {
  const Cell& cell = pickle_->cells_[kind() == Kind::kObject ? part(kCallable).id_ : id_];
  return cell.kind == Kind::kGlobal ? pickle_->names_[cell.payload] : std::string_view();
}

bool Pickle::Node::is_call_of(std::string_view callable) const {
  return kind() == Kind::kObject && name() == callable;
}

std::optional<Pickle::Node> Pickle::Node::attribute(std::string_view key) const {
  // The classes that are looked into have few attributes; this keeps a look-up constant in time.
  constexpr size_t kSearched = 64;
  const Node attributes = state();
  if (attributes.kind() != Kind::kDict) return std::nullopt;
  for (size_t i = 0; i < std::min(attributes.size(), kSearched); i += 2) {
    if (attributes[i].text() == key && attributes[i + 1].kind() != Kind::kNone) {
      return attributes[i + 1];
    }
  }
  return std::nullopt;
}

}  // namespace headrace
