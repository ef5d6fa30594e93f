#include <fmt/format.h>

#include "base/buffer.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/workers.h"
#include "store/operations.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

class UploadWorker : public NativeWorker {
 public:
  explicit UploadWorker(const WorkerSetup& setup) : setup_(setup) {}

  void prepare(const Json& message) override {
    const std::string name = fmt::format("rank-{}", setup_.rank);
    file_ = open_location(message.at("url").get<std::string>(), setup_.storage_options).child(name);
    memory_ = Buffer(setup_.message.at("upload_bytes").get<uint64_t>());
    generate_content(name, 0, memory_.bytes());
  }

  Json run() override {
    IoCounters counters;
    write_bytes(*file_.store, file_.key, memory_.bytes(), {}, {setup_.stop, &counters});
    return report_of(counters);
  }

  Json verify() override { return Json::object(); }

  void release() override { memory_ = Buffer(); }

 private:
  const WorkerSetup& setup_;
  Location file_;
  Buffer memory_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_upload_worker(const WorkerSetup& setup) {
  return std::make_unique<UploadWorker>(setup);
}

}  // namespace headrace::bench
