#pragma once

#include <memory>
#include <string>

#include "store/settings.h"
#include "store/store.h"

namespace headrace::web {

/// The files of one web server, at `root`: "https://[user:password@]host[:port]". A key is a path
/// as it stands in a URL, without the first slash.
std::shared_ptr<Store> make_store(std::string root, const StoreSettings& settings);

/// A view of a store from `make_store` that adds `query`, such as a signature, to every request.
/// It is small enough to make one for each of a million URLs.
std::shared_ptr<Store> with_query(const std::shared_ptr<Store>& store, std::string query);

}  // namespace headrace::web
