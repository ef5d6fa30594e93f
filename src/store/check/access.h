#pragma once

#include "store/check/finding.h"
#include "store/check/redactor.h"
#include "store/settings.h"

// How a store is reached, and by whom.
namespace headrace::check {

/// The versions of Headrace, its libraries and the system.
std::string describe_client();
/// Waits for the search, and has `redactor` hide what it finds.
Finding check_credentials(Store& store, Redactor& redactor, const std::stop_token& stop);
/// The server, its region and any proxy; or that the store is a local folder.
std::string describe_endpoint(const Location& location, const StoreSettings& settings);

}  // namespace headrace::check
