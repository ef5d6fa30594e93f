#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/random.h"

namespace headrace::serve {

/// What a request does, whatever its protocol. Decides its price and which faults can strike it.
enum class Operation { kRead, kList, kWrite, kStartUpload, kCompleteUpload, kOther };

enum class FaultKind {
  kThrottle,
  kError,
  kReset,
  kCut,
  kStall,
  kDrip,
  kErrorIn200,
  kShortPage,
  kExpired,
  kReplace,
  kIgnoreRange,
  kFlipUp,
  kFlipDown,
  kNone,
};

struct Fault {
  FaultKind kind = FaultKind::kNone;
  double seconds = 0;   ///< How long a stall or a drip lasts.
  bool late = false;    ///< A stall strikes in the body; a reset, once the request took effect.
  double fraction = 0;  ///< In [0, 1): how much of a body or a page comes before the fault.
};

/// A parsed fault spec, such as "throttle=5%,stall=1%:5s,seed=7".
class FaultSpec {
 public:
  /// Throws kUsage. An empty text means no faults.
  explicit FaultSpec(std::string_view text);

  uint64_t seed() const { return seed_; }
  /// At most one fault strikes a request.
  Fault draw(Operation operation, Random& random) const;

 private:
  struct Rule {
    double share = 0;
    double seconds = 0;
  };

  void add(std::string_view name, std::string_view value);

  std::array<Rule, static_cast<size_t>(FaultKind::kNone)> rules_;
  Rule mixed_;
  uint64_t seed_ = 0;
};

}  // namespace headrace::serve
