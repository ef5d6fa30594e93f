#include <algorithm>
#include <bit>
#include <charconv>
#include <map>

#include "base/text.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/pickle.h"
#include "tensor/formats/pickle_opcodes.h"
#include "tensor/formats/pickle_text.h"

namespace headrace {
namespace {

/// Every opcode and every slot of a container is one step, which bounds both time and memory.
constexpr size_t kStepsPerObject = 6;
/// Python's own limit on a number in text.
constexpr size_t kDecimalDigits = 4300;
/// No node has this id: it is past the last position, and below every small integer.
constexpr uint32_t kNotRemembered = INT32_MAX;

/// Protocols before 3 use the names of Python 2.
std::string modern_name(std::string_view module, std::string_view name) {
  if (module == "copy_reg") module = "copyreg";
  if (module == "__builtin__") {
    module = "builtins";
    if (name == "long") name = "int";
    if (name == "unicode") name = "str";
    if (name == "xrange") name = "range";
  }
  return fmt::format("{}.{}", module, name);
}

template <typename T>
std::optional<T> number_in_line(std::string_view line) {
  T value{};
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), value);
  if (error != std::errc() || end != line.data() + line.size()) return std::nullopt;
  return value;
}

}  // namespace

/// Follows the opcodes of one pickle and records what they would build.
class Pickle::Machine {
 public:
  Machine(Pickle& pickle, Allowance allowance)
      : pickle_(pickle), words_(pickle.words_), bytes_(pickle.bytes_), allowance_(allowance) {}

  void run() {
    for (auto opcode = take<Opcode>(); opcode != Opcode::kStop; opcode = take<Opcode>()) {
      spend(1);
      step(opcode);
    }
    pickle_.root_ = pop();
    pickle_.bytes_ = bytes_.substr(0, position_);
  }

 private:
  // clang-format off
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: check_protocol(take<uint8_t>()); break;
      case Opcode::kFrame: take<uint64_t>(); break;
      case Opcode::kMark: set_mark(); break;
      case Opcode::kPop: pop_entry_or_mark(); break;
      case Opcode::kPopMark: stack_.resize(pop_mark()); break;
      case Opcode::kDup: push(stack_[last(1)]); break;

      case Opcode::kNone: push(none_); break;
      case Opcode::kNewFalse: push(false_); break;
      case Opcode::kNewTrue: push(true_); break;
      case Opcode::kBinInt1: push_integer(take<uint8_t>()); break;
      case Opcode::kBinInt2: push_integer(take<uint16_t>()); break;
      case Opcode::kBinInt: push_integer(take<int32_t>()); break;
      case Opcode::kLong1: push_long(take_bytes(take<uint8_t>())); break;
      case Opcode::kLong4: push_long(take_bytes(take<uint32_t>())); break;
      case Opcode::kBinFloat: push_bits(Kind::kFloat, __builtin_bswap64(take<uint64_t>())); break;
      case Opcode::kShortBinString: push_old_string(take_bytes(take<uint8_t>())); break;
      case Opcode::kBinString: push_old_string(take_bytes(take<uint32_t>())); break;
      case Opcode::kShortBinUnicode: push_counted<uint8_t>(Kind::kString); break;
      case Opcode::kBinUnicode: push_counted<uint32_t>(Kind::kString); break;
      case Opcode::kBinUnicode8: push_counted<uint64_t>(Kind::kString); break;
      case Opcode::kShortBinBytes: push_counted<uint8_t>(Kind::kBytes); break;
      case Opcode::kBinBytes: push_counted<uint32_t>(Kind::kBytes); break;
      case Opcode::kBinBytes8: push_counted<uint64_t>(Kind::kBytes); break;
      case Opcode::kByteArray8: push_counted<uint64_t>(Kind::kByteArray); break;

      case Opcode::kInt:
      case Opcode::kLong: push_decimal(take_line()); break;
      case Opcode::kFloat: push_bits(Kind::kFloat, std::bit_cast<uint64_t>(take_number<double>())); break;
      case Opcode::kString: push_decoded(Kind::kString, decode_string_literal(take_line()), kOldString); break;
      case Opcode::kUnicode: push_decoded(Kind::kString, decode_unicode_line(take_line())); break;

      case Opcode::kEmptyList: push(add_empty(Kind::kList)); break;
      case Opcode::kEmptyDict: push(add_empty(Kind::kDict)); break;
      case Opcode::kEmptySet: push(add_empty(Kind::kSet)); break;
      case Opcode::kEmptyTuple: push(empty_tuple_); break;
      case Opcode::kTuple1: gather(Kind::kTuple, last(1)); break;
      case Opcode::kTuple2: gather(Kind::kTuple, last(2)); break;
      case Opcode::kTuple3: gather(Kind::kTuple, last(3)); break;
      case Opcode::kTuple: gather(Kind::kTuple, pop_mark()); break;
      case Opcode::kFrozenSet: gather(Kind::kFrozenSet, pop_mark()); break;
      case Opcode::kList: push_filled(Kind::kList, pop_mark()); break;
      case Opcode::kDict: push_filled(Kind::kDict, pop_mark()); break;
      case Opcode::kAppend: extend(Kind::kList, last(1)); break;
      case Opcode::kAppends: extend(Kind::kList, pop_mark()); break;
      case Opcode::kSetItem: extend(Kind::kDict, last(2)); break;
      case Opcode::kSetItems: extend(Kind::kDict, pop_mark()); break;
      case Opcode::kAddItems: extend(Kind::kSet, pop_mark()); break;

      case Opcode::kPut: remember(take_number<size_t>()); break;
      case Opcode::kBinPut: remember(take<uint8_t>()); break;
      case Opcode::kLongBinPut: remember(take<uint32_t>()); break;
      case Opcode::kMemoize: remember(memo_.size()); break;
      case Opcode::kGet: recall(take_number<size_t>()); break;
      case Opcode::kBinGet: recall(take<uint8_t>()); break;
      case Opcode::kLongBinGet: recall(take<uint32_t>()); break;

      case Opcode::kGlobal: push(take_global()); break;
      case Opcode::kStackGlobal: push_global_from_stack(); break;
      case Opcode::kExt1: push_extension(take<uint8_t>()); break;
      case Opcode::kExt2: push_extension(take<uint16_t>()); break;
      case Opcode::kExt4: push_extension(take<uint32_t>()); break;
      case Opcode::kPersId: push_written_id(take_line()); record_persistent(); break;
      case Opcode::kBinPersId: record_persistent(); break;
      case Opcode::kReduce:
      case Opcode::kNewObj: record_call(none_); break;
      case Opcode::kNewObjEx: record_call(pop()); break;
      case Opcode::kInst: record_instance(take_global()); break;
      case Opcode::kObj: record_instance(std::nullopt); break;
      case Opcode::kBuild: record_state(pop()); break;
      case Opcode::kNextBuffer:
        fail(ErrorKind::kInvalidData, "its pickle keeps buffers outside the file");
      default: refuse("has an unknown opcode");
    }
  }
  // clang-format on

  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalidData, "its pickle {} at byte {}; is it damaged?", problem, position_);
  }

  [[noreturn]] void fail_too_many() const {
    fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} objects{}",
         format_count(limits::kPickleObjects),
         allowance_ == Allowance::kGrowing ? ", and one more for every three bytes" : "");
  }

  static void check_protocol(int protocol) {
    if (protocol > 5) {
      fail(ErrorKind::kInvalidData, "its pickle has protocol {}; only 0 to 5 are known", protocol);
    }
  }

  /// Throws if there may not be one more than `count` objects, or entries of a stack or the memo.
  void check_count(size_t count) {
    if (count < allowed_) return;
    if (allowance_ == Allowance::kGrowing) allowed_ = limits::kPickleObjects + position_ / 3;
    if (count >= allowed_) fail_too_many();
  }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ >= kStepsPerObject * allowed_) check_count(steps_ / kStepsPerObject);
  }

  std::string_view take_bytes(uint64_t length) {
    if (length > bytes_.size() - position_) throw PickleEndsEarly();
    position_ += length;
    return {bytes_.data() + position_ - length, length};
  }

  template <typename T>
  T take() {
    T value;
    const std::string_view bytes = take_bytes(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string_view take_line() {
    const std::string_view line = take_bytes(bytes_.find('\n', position_) - position_);
    ++position_;
    return line;
  }

  template <typename T>
  T take_number() {
    const std::optional<T> number = number_in_line<T>(take_line());
    if (!number) refuse("has a malformed number");
    return *number;
  }

  uint32_t add_words(size_t count) {
    if (words_.size() + count >= kSmallInt) fail_too_many();
    return words_.grow(count);
  }

  uint32_t first_word(Kind kind, size_t detail) const {
    if (detail > UINT32_MAX >> kKindBits) fail_too_many();
    return detail << kKindBits | static_cast<uint32_t>(kind);
  }

  uint32_t add(Kind kind, size_t detail = 0, std::initializer_list<uint32_t> further = {}) {
    check_count(objects_++);
    const uint32_t id = add_words(1 + further.size());
    words_[id] = first_word(kind, detail);
    std::ranges::copy(further, &words_[id] + 1);
    return id;
  }

  uint32_t add_empty(Kind kind) { return add(kind, 0, {0, 0}); }
  Node node(uint32_t id) const { return {pickle_, id}; }

  void push(uint32_t id) {
    check_count(stack_.size());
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
    check_count(marks_.size());
    marks_.push_back(stack_.size());
  }

  size_t pop_mark() {
    if (marks_.empty()) refuse("lacks a mark");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void pop_entry_or_mark() {
    if (!marks_.empty() && marks_.back() == stack_.size()) {
      pop_mark();
    } else {
      pop();
    }
  }

  void push_bits(Kind kind, uint64_t bits) {
    push(add(kind, 0, {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)}));
  }

  void push_integer(int64_t value) {
    if (value >= 0 && value < kSmallInt) {
      push(kSmallInt + value);
    } else {
      push_bits(Kind::kInt, value);
    }
  }

  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(int64_t)) {
      push_text(Kind::kBigInt, digits);
      return;
    }
    int64_t value = !digits.empty() && static_cast<int8_t>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    push_integer(value);
  }

  void push_decimal(std::string_view line) {
    if (line.ends_with('L')) line.remove_suffix(1);
    if (line == "00" || line == "01") {
      push(line == "01" ? true_ : false_);
    } else if (const std::optional<int64_t> number = number_in_line<int64_t>(line)) {
      push_integer(*number);
    } else if (line.size() <= kDecimalDigits) {
      spend(line.size() * line.size() / 16);
      push_decoded(Kind::kBigInt, decode_long_decimal(line));
    } else {
      fail(ErrorKind::kInvalidData, "its pickle has a number past the limit of {} digits",
           format_count(kDecimalDigits));
    }
  }

  /// `text` lies in `bytes_`.
  void push_text(Kind kind, std::string_view text, int flags = 0) {
    push(add(
        kind, flags,
        {static_cast<uint32_t>(text.size()), static_cast<uint32_t>(text.data() - bytes_.data())}));
  }

  template <typename Length>
  void push_counted(Kind kind) {
    push_text(kind, take_bytes(take<Length>()));
  }

  void push_old_string(std::string_view text) { push_text(Kind::kString, text, kOldString); }

  void push_decoded(Kind kind, const std::optional<std::string>& text, int flags = 0) {
    if (!text) refuse("has a malformed line");
    std::string& decoded = pickle_.decoded_;
    if (decoded.size() + text->size() > UINT32_MAX) fail_too_many();
    push(add(kind, flags | kDecoded,
             {static_cast<uint32_t>(text->size()), static_cast<uint32_t>(decoded.size())}));
    decoded += *text;
  }

  uint32_t global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > limits::kNameBytes) {
      fail(ErrorKind::kInvalidData, "its pickle has a class name past the limit of {} bytes",
           limits::kNameBytes);
    }
    spend(16 + module.size() + name.size());
    const auto [entry, added] = globals_.emplace(modern_name(module, name), 0);
    if (added) {
      if (globals_.size() > limits::kPickleNames) {
        fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} classes",
             format_count(limits::kPickleNames));
      }
      entry->second = add(Kind::kGlobal, pickle_.names_.size());
      pickle_.names_.push_back(entry->first);
    }
    return entry->second;
  }

  uint32_t take_global() {
    const std::string_view module = take_line();
    return global(module, take_line());
  }

  void push_global_from_stack() {
    const std::string_view name = node(pop()).text();
    push(global(node(pop()).text(), name));
  }

  /// A class that the program which wrote the pickle had registered under a number.
  void push_extension(uint32_t code) { push(global("copyreg", fmt::format("extension{}", code))); }

  /// Protocol 0 writes a persistent id as `str` shows it. That of a storage is read back, as in
  /// "('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 12)"; any other stays text.
  void push_written_id(std::string_view line) {
    if (!line.starts_with("('storage', ") || line.size() > limits::kNameBytes) {
      push_text(Kind::kString, line);
      return;
    }
    constexpr std::string_view kClass = "<class '";
    const size_t first = stack_.size();
    for (const std::string& piece : split(line.substr(1, line.size() - 2), ',')) {
      const std::string_view field = trim(piece);
      const size_t dot = field.rfind('.');
      if (field.starts_with(kClass) && field.ends_with("'>") && dot != std::string_view::npos) {
        push(global(field.substr(kClass.size(), dot - kClass.size()),
                    field.substr(dot + 1, field.size() - dot - 3)));
      } else if (field.starts_with('\'')) {
        push_decoded(Kind::kString, decode_string_literal(field));
      } else if (field == "None") {
        push(none_);
      } else {
        push_decimal(field);
      }
    }
    gather(Kind::kTuple, first);
  }

  /// Replaces the stack from `first` on with one node that holds those entries.
  void gather(Kind kind, size_t first) {
    const size_t count = stack_.size() - first;
    spend(count);
    const uint32_t id = add(kind, count);
    add_words(count);
    std::copy_n(stack_.data() + first, count, &words_[id] + 1);
    stack_.resize(first);
    push(id);
  }

  /// Moves the stack from `first` on into a list, dict or set.
  void fill(uint32_t container, Kind kind, size_t first) {
    const size_t count = stack_.size() - first;
    if (node(container).kind() != kind) refuse("adds items to the wrong kind of object");
    if (kind == Kind::kDict && count % 2 != 0) refuse("lacks an operand");
    const size_t size = node(container).size();
    if (size + count > words_[container + 2]) {
      // Most containers are filled once, so only later moves leave room to grow.
      const size_t room = size + count + size / 2;
      spend(room);
      const uint32_t moved_to = add_words(room);
      std::copy_n(&words_[words_[container + 1]], size, &words_[moved_to]);
      words_[container + 1] = moved_to;
      words_[container + 2] = room;
    }
    std::copy_n(stack_.data() + first, count, &words_[words_[container + 1]] + size);
    words_[container] = first_word(kind, size + count);
    stack_.resize(first);
  }

  void push_filled(Kind kind, size_t first) {
    const uint32_t container = add_empty(kind);
    fill(container, kind, first);
    push(container);
  }

  /// Moves the stack from `first` on into the container or object below it.
  void extend(Kind kind, size_t first) {
    if (first == 0) refuse("lacks an operand");
    const uint32_t below = stack_[first - 1];
    if (node(below).kind() != Kind::kObject) {
      fill(below, kind, first);
      return;
    }
    if (words_[below + kContents] == none_) {
      const uint32_t contents = add_empty(kind);
      words_[below + kContents] = contents;
    }
    fill(words_[below + kContents], kind, first);
  }

  void record_persistent() {
    gather(Kind::kPersistent, last(1));
    pickle_.persistent_.push_back(stack_.back());
  }

  void record_call(uint32_t state) {
    Node arguments = node(pop());
    Node callable = node(pop());
    if (arguments.kind() != Kind::kTuple) refuse("calls without a tuple");
    // Protocols 0 and 1 make an instance from (class, base, value of the base).
    if (arguments.size() == 3 && callable.name() == "copyreg._reconstructor") {
      const size_t first = stack_.size();
      if (arguments[2].kind() != Kind::kNone) push(arguments[2].id_);
      callable = arguments[0];
      gather(Kind::kTuple, first);
      arguments = node(pop());
    }
    spend(4);
    push(add(Kind::kObject, 0, {callable.id_, arguments.id_, state, none_}));
  }

  /// An instance of one of Python 2's old classes. If not given, the class follows the mark.
  void record_instance(std::optional<uint32_t> type) {
    const size_t mark = pop_mark();
    if (type) stack_.insert(stack_.begin() + static_cast<ptrdiff_t>(mark), *type);
    if (mark == stack_.size()) refuse("lacks an operand");
    gather(Kind::kTuple, mark + 1);
    record_call(none_);
  }

  void record_state(uint32_t state) {
    const uint32_t object = stack_[last(1)];
    if (node(object).kind() != Kind::kObject) refuse("gives state to the wrong kind of object");
    words_[object + kState] = state;
  }

  void remember(size_t key) {
    check_count(key);
    if (key > position_ + UINT16_MAX) refuse("numbers an object out of order");
    while (key >= memo_.size()) memo_[memo_.grow(1)] = kNotRemembered;
    memo_[key] = stack_[last(1)];
  }

  void recall(size_t key) {
    if (key >= memo_.size() || memo_[key] == kNotRemembered) {
      refuse("refers to an object that it lacks");
    }
    push(memo_[key]);
  }

  Pickle& pickle_;
  Words& words_;
  const std::string_view bytes_;
  const Allowance allowance_;
  size_t allowed_ = limits::kPickleObjects;
  size_t position_ = 0;
  size_t steps_ = 0;
  size_t objects_ = 0;
  std::vector<uint32_t> stack_;
  std::vector<uint32_t> marks_;
  Words memo_;
  std::map<std::string, uint32_t> globals_;
  const uint32_t none_ = add(Kind::kNone);
  const uint32_t false_ = add(Kind::kBool, 0);
  const uint32_t true_ = add(Kind::kBool, 1);
  const uint32_t empty_tuple_ = add(Kind::kTuple);
};

Pickle::Pickle(std::string_view bytes, Allowance allowance) : bytes_(bytes.substr(0, UINT32_MAX)) {
  Machine(*this, allowance).run();
}

}  // namespace headrace
