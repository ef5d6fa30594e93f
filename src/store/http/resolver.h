#pragma once

#include <functional>
#include <optional>
#include <string>

#include "store/wake.h"

namespace headrace::http {

struct Addresses {
  std::string list;           ///< "192.0.2.1,[2001:db8::1]"; empty if none was found.
  std::string error;          ///< Why not.
  bool no_such_name = false;  ///< As opposed to a name server that did not answer.
};

/// The addresses of a host, from one cache for all connections of the process. A name is looked up
/// once in two seconds at most, since EC2 allows a machine 1,024 such packets a second, and its
/// last addresses serve while name servers fail. Never blocks: unset means that the answer is on
/// its way, and that the result of `make_wake` will be called when it is in.
std::optional<Addresses> find_addresses(const std::string& host,
                                        const std::function<Wake()>& make_wake);

}  // namespace headrace::http
