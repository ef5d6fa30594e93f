#include "store/write_object.h"

#include "base/log.h"

namespace headrace {

ObjectInfo write_object(Store& store, const std::string& key, const WriteOptions& options,
                        const IoContext& io, const std::function<void(ObjectWriter&)>& append_all) {
  constexpr int kMaxUploads = 4;
  for (int uploads = 1;; ++uploads) {
    try {
      const std::unique_ptr<ObjectWriter> writer = store.write(key, options, io);
      append_all(*writer);
      return writer->commit();
    } catch (const UploadLost& lost) {
      if (uploads == kMaxUploads) throw;
      log_at(LogLevel::kInfo, "starting upload {} after: {}", uploads + 1, lost.what());
      if (io.counters != nullptr) ++io.counters->retries;
    }
  }
}

}  // namespace headrace
