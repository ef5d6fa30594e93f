#pragma once

#include <optional>
#include <string>

#include "store/hub/hub_url.h"
#include "store/store.h"

namespace headrace::hub {

/// The files of one repository that huggingface_hub has downloaded. It is never written. A file's
/// version is its commit, as on the Hub, and nothing is found under an empty one.
/// https://huggingface.co/docs/huggingface_hub/guides/manage-cache
class HubCache {
 public:
  explicit HubCache(const Repository& repository);

  /// What the revision stood for when it was last downloaded; empty if it never was.
  std::string last_commit() const;

  std::optional<ObjectInfo> stat(const std::string& commit, const std::string& key) const;
  /// All matches in one page.
  ListPage list(const std::string& commit, const ListRequest& request, const IoContext& io) const;
  /// As `Store::read`; false, with nothing done, if that version of the file is not here.
  bool try_read(const std::string& commit, const ReadRequest& request, ReadSink& sink,
                const IoContext& io) const;

 private:
  /// Ends in '/'. Empty for what is no commit.
  std::string snapshot(const std::string& commit) const;

  std::string folder_;
  std::string revision_;
};

}  // namespace headrace::hub
