// Looking into the graph. pickle_machine.cpp builds it.
#include "tensor/formats/pickle.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace headrace {
namespace {

using Kind = Pickle::Kind;

[[noreturn]] void fail_unexpected(std::string_view wanted) {
  fail(ErrorKind::kInvalidData, "its pickle has something else where torch puts {}", wanted);
}

}  // namespace

size_t Pickle::Words::grow(size_t count) {
  if (size_ + count > capacity_) {
    const size_t capacity = size_ + count + size_ / 4 + 64;
    void* moved = std::realloc(data_.get(), capacity * sizeof(uint32_t));
    if (moved == nullptr) throw std::bad_alloc();
    std::ignore = data_.release();
    data_.reset(static_cast<uint32_t*>(moved));
    capacity_ = capacity;
  }
  return std::exchange(size_, size_ + count);
}

std::vector<Pickle::Node> Pickle::persistent_nodes() const {
  std::vector<Node> nodes;
  nodes.reserve(persistent_.size());
  for (const uint32_t id : persistent_) nodes.push_back({*this, id});
  return nodes;
}

int64_t Pickle::Node::integer() const {
  if (id_ >= kSmallInt) return id_ - kSmallInt;
  if (kind() == Kind::kBool) return detail();
  if (kind() != Kind::kInt) fail_unexpected("a whole number");
  return static_cast<int64_t>(uint64_t{word(2)} << 32 | word(1));
}

double Pickle::Node::real() const {
  if (kind() != Kind::kFloat) fail_unexpected("a float");
  return std::bit_cast<double>(uint64_t{word(2)} << 32 | word(1));
}

std::string_view Pickle::Node::text() const {
  const Kind own = kind();
  if (own != Kind::kBigInt && (own < Kind::kString || own > Kind::kByteArray)) {
    fail_unexpected("a string");
  }
  const char* all = (detail() & kDecoded) != 0 ? pickle_->decoded_.data() : pickle_->bytes_.data();
  return {all + word(2), word(1)};
}

bool Pickle::Node::is_old_string() const {
  return kind() == Kind::kString && (detail() & kOldString) != 0;
}

size_t Pickle::Node::size() const {
  const Kind own = kind();
  if (own != Kind::kPersistent && (own < Kind::kList || own > Kind::kFrozenSet)) {
    fail_unexpected("a container");
  }
  return detail();
}

Pickle::Node Pickle::Node::operator[](size_t index) const {
  if (index >= size()) fail_unexpected("a longer sequence");
  const Kind own = kind();
  const bool grows = own == Kind::kList || own == Kind::kDict || own == Kind::kSet;
  return {*pickle_, pickle_->words_[(grows ? word(1) : id_ + 1) + index]};
}

Pickle::Node Pickle::Node::part(uint32_t index) const {
  if (kind() != Kind::kObject) fail_unexpected("an object");
  return {*pickle_, word(index)};
}

std::string_view Pickle::Node::name() const {
  const Node named = kind() == Kind::kObject ? callable() : *this;
  return named.kind() == Kind::kGlobal ? pickle_->names_[named.detail()] : std::string_view();
}

bool Pickle::Node::is_call_of(std::string_view callable) const {
  return kind() == Kind::kObject && name() == callable;
}

std::optional<Pickle::Node> Pickle::Node::attribute(std::string_view key) const {
  // The classes that are looked into have few attributes; this keeps a look-up constant in time.
  constexpr size_t kSearched = 64;
  Node attributes = state();
  // A class with __slots__ has the state (None, slots).
  if (attributes.kind() == Kind::kTuple && attributes.size() == 2) attributes = attributes[1];
  if (attributes.kind() != Kind::kDict) return std::nullopt;
  const size_t searched = std::min(attributes.size(), kSearched);
  for (size_t i = 0; i < searched; i += 2) {
    if (attributes[i].kind() != Kind::kString || attributes[i].text() != key) continue;
    const Node value = attributes[i + 1];
    if (value.kind() != Kind::kNone) return value;
  }
  return std::nullopt;
}

}  // namespace headrace
