#pragma once

#include "store/settings.h"

namespace headrace::remote {

/// Trims the settings for new objects, and spells an ACL as "bucket-owner-read" and a storage class
/// as "STANDARD_IA", however they were typed. Throws kUsage for what no header can hold.
void normalize_write_settings(StoreSettings& settings);

}  // namespace headrace::remote
