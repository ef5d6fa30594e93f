#include "store/remote/write_settings.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace headrace::remote {

void normalize_write_settings(StoreSettings& settings) {
  for (const auto& [name, value] :
       {std::pair("server_side_encryption", &settings.server_side_encryption),
        {"kms_key_id", &settings.kms_key_id},
        {"acl", &settings.acl},
        {"storage_class", &settings.storage_class}}) {
    *value = std::string(trim(*value));
    if (std::ranges::any_of(*value, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
      fail(ErrorKind::kUsage, "the storage option {} is '{}'; it must be one word of ASCII", name,
           printable(*value));
    }
  }
  for (char& c : settings.storage_class) {
    c = c == '-' ? '_' : static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  // Google's JSON API writes "bucketOwnerRead".
  std::string acl;
  for (const unsigned char c : settings.acl) {
    if (std::isupper(c) != 0 && !acl.empty() && std::islower(acl.back()) != 0) acl += '-';
    acl += static_cast<char>(c == '_' ? '-' : c);
  }
  settings.acl = lowercase(acl);
}

}  // namespace headrace::remote
