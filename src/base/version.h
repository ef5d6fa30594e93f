#pragma once

namespace headrace {

const char* version();

}  // namespace headrace
