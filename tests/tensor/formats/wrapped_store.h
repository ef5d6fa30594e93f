#pragma once

#include <functional>

#include "store/store.h"

namespace headrace::test {

/// The local store, with a hook before each operation that may watch it or throw.
class WrappedStore final : public Store {
 public:
  using Hook = std::function<void(std::string_view operation, const std::string& key)>;

  static Location at(const std::string& path, Hook hook) {
    return {std::make_shared<WrappedStore>(std::move(hook)), path};
  }
  explicit WrappedStore(Hook hook) : hook_(std::move(hook)) {}

  StoreCapabilities capabilities() const override { return local_->capabilities(); }
  std::string url(std::string_view key) const override { return local_->url(key); }
  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    hook_("stat", key);
    return local_->stat(key, io);
  }
  ListPage list(const ListRequest& request, const IoContext& io) override {
    hook_("list", request.prefix);
    return local_->list(request, io);
  }
  /// The hook must not throw here.
  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    hook_("read", request.key);
    local_->read(std::move(request), sink, io);
  }
  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    hook_("write", key);
    return make_writer ? make_writer() : local_->write(key, options, io);
  }
  void remove(const std::string& key, const IoContext& io) override {
    hook_("remove", key);
    local_->remove(key, io);
  }
  void remove_empty_folder(const std::string& folder) override {
    local_->remove_empty_folder(folder);
  }

  /// If set, takes the place of local files for writes.
  std::function<std::unique_ptr<ObjectWriter>()> make_writer;

 private:
  Hook hook_;
  std::shared_ptr<Store> local_ = open_location("/").store;
};

}  // namespace headrace::test
