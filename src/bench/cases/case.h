#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/cases/loader.h"
#include "bench/cases/settings.h"
#include "store/store.h"

namespace headrace::bench {

class Cluster;

inline constexpr int64_t kMaxRanks = 4096;

// The headings of `--help`.
inline constexpr const char* kDataGroup = "Data";
inline constexpr const char* kRanksGroup = "Ranks";
inline constexpr const char* kStoreGroup = "Store";
inline constexpr const char* kTuningGroup = "Tuning, which each arm may set for itself";
inline constexpr const char* kMeasuringGroup = "Measuring";

enum class Launcher { kLocal, kRay, kJob };
enum class PageCache { kWarm, kCold };

/// The keys of every workload.
struct CommonSettings {
  std::string source;
  int ranks = 0;
  int ranks_per_host = 0;
  Launcher launcher = Launcher::kLocal;
  int repeats = 0;
  int runs_per_worker = 0;
  std::optional<double> detect;  ///< In percent.
  std::string store;
  std::string profile;
  std::string faults;
  bool tls = false;
  PageCache page_cache = PageCache::kWarm;
  double timeout = 0;

  void bind(Keys& keys);
};

/// One column of a comparison: a loader, and what sets this use of it apart.
struct Arm {
  std::string name;
  Loader loader;                     ///< The user's function is its `driver`.
  std::string program;               ///< Another build of Headrace, for a native loader.
  std::string python;                ///< Another Python interpreter.
  std::vector<std::string> command;  ///< The user's worker.
  Params overrides;
};

/// One point of a sweep, checked and with its defaults filled in.
struct Case {
  std::string name;
  std::string workload;
  Params params;
  CommonSettings common;  ///< Read from `params`; `change` keeps the two alike.
  std::vector<Arm> arms;
  // Kept out of `params` because they may hold secrets.
  StorageOptions source_options;
  StorageOptions store_options;
  bool needs_gpu = false;
  int sweep = 0;                   ///< Equal for the points of one sweep.
  std::vector<std::string> swept;  ///< The keys in which those differ.
  /// Where its ranks run, once the session has begun; null for the local launcher.
  std::shared_ptr<Cluster> cluster;

  int ranks() const { return common.ranks; }
  int ranks_per_host() const { return common.ranks_per_host; }
  int hosts() const { return ceil_div(ranks(), ranks_per_host()); }

  Params params_of(const Arm& arm) const { return with_overrides(params, arm.overrides); }

  template <typename Settings, typename Change>
  void change(const Change& change) {
    change_settings<Settings>(params, change);
    common = settings_from<CommonSettings>(params);
  }
};

}  // namespace headrace::bench
