#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace {

// The parsers ignore letter case and surrounding space, and throw kUsage with an example.

/// "4096", "8MiB", "1.5 GB". KB and its kin are powers of 1,000; KiB and a bare K, of 1,024.
uint64_t parse_bytes(std::string_view text);
/// "30ms", "1.5s", "2m", "1h". A bare number is seconds.
double parse_seconds(std::string_view text);
/// "5000", "5_000" or "5,000".
int64_t parse_integer(std::string_view text);
double parse_number(std::string_view text);
/// true, yes, on, 1 and their opposites.
bool parse_bool(std::string_view text);

/// Three significant digits in powers of 1,000: "992 MB".
std::string format_bytes(double bytes);
/// "412 ms", "1.25 s".
std::string format_seconds(double seconds);
/// "1,234,567".
std::string format_count(uint64_t count);
/// "1 rank", "1,024 ranks".
std::string counted(uint64_t count, std::string_view noun);

}  // namespace headrace
