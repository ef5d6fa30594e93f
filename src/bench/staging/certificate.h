#pragma once

#include <string>

namespace headrace::bench {

/// Writes a fresh key, and a self-signed certificate for 127.0.0.1 that lasts a month, as PEM.
void write_loopback_certificate(const std::string& certificate_path, const std::string& key_path);

}  // namespace headrace::bench
