#pragma once

#include <memory>
#include <string>

#include "store/credentials/credentials.h"

// Credentials from the vendors' own chains. Their Python library is asked first, in a process of
// its own, and then their command-line tool. Equal settings share one Cache.
namespace headrace::credentials {

/// botocore, then `aws`. An empty `profile` leaves the choice to them.
std::shared_ptr<Cache> from_aws(const std::string& profile);

/// Application default credentials: google-auth, then `gcloud`.
std::shared_ptr<Cache> from_google();

/// Names the interpreter that has the vendors' libraries, where $HEADRACE_PYTHON does not. Call it
/// before any store is opened. The default is python3, beside this program or on the path.
void set_python(std::string path);

}  // namespace headrace::credentials
