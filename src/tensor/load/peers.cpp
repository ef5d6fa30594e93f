#include "tensor/load/peers.h"

namespace headrace::loading {

std::string encode_failure(const std::exception_ptr& error, std::string_view rank_name) {
  ErrorKind kind = ErrorKind::kUnavailable;
  std::string cause;
  try {
    std::rethrow_exception(error);
  } catch (const PeerError& passed_on) {
    return static_cast<char>(passed_on.kind()) + std::string(passed_on.what());
  } catch (const Error& own) {
    if (own.kind() != ErrorKind::kCancelled) kind = own.kind();
    cause = own.what();
  } catch (const std::exception& other) {
    cause = other.what();
  }
  return fmt::format("{}{} failed: {}", static_cast<char>(kind), rank_name, cause);
}

PeerError decode_failure(std::string_view message) {
  return {static_cast<ErrorKind>(message.front()), std::string(message.substr(1))};
}

}  // namespace headrace::loading
