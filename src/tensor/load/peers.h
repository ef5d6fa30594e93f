#pragma once

#include <cstring>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

// What the ranks of a load say to each other. They run the same build, so plain structs travel as
// their bytes.
namespace headrace::loading {

class Peers {
 public:
  virtual ~Peers() = default;

  virtual int rank() const = 0;
  /// What each rank gave, in order of rank. Throws the failure of any of them.
  virtual std::vector<std::string> all_gather(std::string_view mine) = 0;
  /// Returns once every rank has succeeded.
  virtual void finish() = 0;
  /// Makes the others fail with this cause.
  virtual void abort(const std::exception_ptr& error) noexcept = 0;
};

/// A failure that names the rank where it happened, and so is passed on unchanged.
class PeerError : public Error {
 public:
  using Error::Error;
};

std::string encode_failure(const std::exception_ptr& error, std::string_view rank_name);
PeerError decode_failure(std::string_view message);

template <typename T>
std::string_view encode(std::span<const T> items) {
  static_assert(std::has_unique_object_representations_v<T>);
  return text_of(std::as_bytes(items));
}

template <typename T>
std::string_view encode_one(const T& item) {
  return encode(std::span(&item, 1));
}

template <typename T>
std::vector<T> decode(std::string_view message) {
  std::vector<T> items(message.size() / sizeof(T));
  message.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return items;
}

template <typename T>
T decode_one(std::string_view message) {
  T item;
  message.copy(reinterpret_cast<char*>(&item), sizeof item);
  return item;
}

/// The items of all ranks, in order of rank. Collective.
template <typename T>
std::vector<T> gather_all(Peers& peers, std::span<const T> mine) {
  std::vector<T> all;
  for (const std::string& message : peers.all_gather(encode(mine))) {
    const std::vector<T> theirs = decode<T>(message);
    all.insert(all.end(), theirs.begin(), theirs.end());
  }
  return all;
}

}  // namespace headrace::loading
