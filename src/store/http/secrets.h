#pragma once

#include <string>

#include "store/http/message.h"

namespace headrace::http {

/// `text`, which may quote a server, with "***" in place of the request's tokens, signatures and
/// password, and of any long piece of them.
std::string without_secrets(const std::string& text, const Request& request);

}  // namespace headrace::http
