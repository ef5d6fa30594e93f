#include "tensor/formats/folder.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "store/operations.h"

namespace headrace {
namespace {

constexpr int kLookupThreads = 32;
constexpr size_t kLookupBatch = 256;

}  // namespace

void check_relative_path(std::string_view name) {
  const auto is_plain = [](const std::string& part) {
    return !part.empty() && part != "." && part != "..";
  };
  if (!std::ranges::all_of(split(name, '/'), is_plain) ||
      name.find_first_of(std::string_view("\\\0", 2)) != std::string_view::npos) {
    fail(ErrorKind::kInvalidData, "the file name '{}' is not a plain path inside its folder",
         printable(name));
  }
}

Folder::Folder(const Location& location, const IoContext& io,
               const std::vector<std::string>& likely_names)
    : location_{location.store, location.folder()} {
  Store& store = *location_.store;
  try {
    ListPage page = list_all(store, {.prefix = location_.key, .recursive = false}, io);
    for (ObjectInfo& object : page.objects) {
      std::string name = object.key.substr(location_.key.size());
      files_.emplace(std::move(name), std::move(object));
    }
    for (const std::string& key : page.folders) {
      subfolders_.push_back(key.substr(location_.key.size()));
    }
    listed_ = true;
    return;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kPermissionDenied) {
      listing_denied_ = std::current_exception();
    } else if (error.kind() != ErrorKind::kUsage) {
      throw;
    }
  }

  std::vector<std::optional<ObjectInfo>> found(likely_names.size());
  parallel_for(likely_names.size(), kLookupThreads, [&](size_t i) {
    try {
      found[i] = store.stat(location_.child(likely_names[i]).key, io);
    } catch (const Error& error) {
      // A bucket that hides its listing also answers 403 for a key that does not exist.
      if (error.kind() != ErrorKind::kPermissionDenied || !listing_denied_) throw;
    }
  });
  for (size_t i = 0; i < likely_names.size(); ++i) {
    if (found[i]) files_.emplace(likely_names[i], std::move(*found[i]));
  }
}

void Folder::throw_if_listing_was_denied() const {
  if (listing_denied_) std::rethrow_exception(listing_denied_);
}

std::vector<std::optional<ObjectInfo>> Folder::find(const std::vector<std::string>& names,
                                                    std::string_view referrer,
                                                    const IoContext& io) const {
  const std::string referrer_url = location_.child(referrer).url();
  with_context(referrer_url, [&] { std::ranges::for_each(names, check_relative_path); });
  std::vector<std::optional<ObjectInfo>> objects(names.size());
  std::vector<size_t> unlisted;
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto found = files_.find(names[i]); found != files_.end()) {
      objects[i] = found->second;
    } else {
      unlisted.push_back(i);
    }
  }
  for (size_t start = 0; start < unlisted.size(); start += kLookupBatch) {
    const std::span batch =
        std::span(unlisted).subspan(start, std::min(kLookupBatch, unlisted.size() - start));
    parallel_for(batch.size(), kLookupThreads, [&](size_t i) {
      objects[batch[i]] = location_.store->stat(location_.child(names[batch[i]]).key, io);
    });
    if (std::ranges::any_of(batch, [&](size_t i) { return !objects[i]; })) break;
  }
  return objects;
}

std::vector<ObjectInfo> Folder::require(const std::vector<std::string>& names,
                                        std::string_view referrer, const IoContext& io) const {
  std::vector<ObjectInfo> objects;
  objects.reserve(names.size());
  for (std::optional<ObjectInfo>& object : find(names, referrer, io)) {
    if (!object) {
      fail(ErrorKind::kNotFound,
           "{}: this file is missing, though {} names it; copy the whole checkpoint again",
           location_.child(names[objects.size()]).url(), referrer);
    }
    objects.push_back(std::move(*object));
  }
  return objects;
}

}  // namespace headrace
