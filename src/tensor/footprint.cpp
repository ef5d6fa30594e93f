#include "tensor/footprint.h"

namespace headrace {

Address Footprint::end() const {
  Address end = begin + run;
  for (size_t i = 0; i < depth; ++i) end += (levels[i].count - 1) * levels[i].stride;
  return end;
}

uint64_t Footprint::runs() const {
  uint64_t runs = 1;
  for (size_t i = 0; i < depth; ++i) runs *= levels[i].count;
  return runs;
}

void Footprint::repeat(uint64_t count, uint64_t stride) {
  if (count == 1 || stride == 0) return;
  const uint64_t inner = end() - begin;
  if (depth > 0 && stride == levels[depth - 1].count * levels[depth - 1].stride) {
    levels[depth - 1].count *= count;
  } else if (stride < inner || (depth == 0 && stride == inner)) {
    *this = {begin, inner + (count - 1) * stride};
  } else {
    if (depth == levels.size()) close_inner_gaps();
    levels[depth++] = {count, stride};
  }
}

void Footprint::close_inner_gaps() {
  run += (levels[0].count - 1) * levels[0].stride;
  std::shift_left(levels.begin(), levels.end(), 1);
  levels.back() = {};
  --depth;
}

uint64_t Footprint::bytes_before(Address address) const {
  if (address <= begin) return 0;
  uint64_t rest = address - begin;
  uint64_t whole_runs = 0;
  for (size_t i = depth; i-- > 0;) {
    const uint64_t index = std::min(rest / levels[i].stride, levels[i].count - 1);
    whole_runs = whole_runs * levels[i].count + index;
    rest -= index * levels[i].stride;
  }
  return whole_runs * run + std::min(rest, run);
}

Address Footprint::start_of_run(uint64_t index) const {
  Address start = begin;
  for (size_t i = 0; i < depth; ++i) {
    start += index % levels[i].count * levels[i].stride;
    index /= levels[i].count;
  }
  return start;
}

}  // namespace headrace
