#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace headrace {

/// Continues the CRC64NVME `crc` over `bytes`. ISA-L has this CRC only from 2.31.
uint64_t crc64_nvme(uint64_t crc, Bytes bytes);

}  // namespace headrace
