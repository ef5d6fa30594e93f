#pragma once

#include <optional>

#include "store/remote/service.h"
#include "store/s3/xml.h"

// What the codes in S3's errors mean, whatever status they come with.
namespace headrace::s3 {

/// For Service::passing_failure: throttling, a store's hiccup, or a body that arrived damaged.
std::optional<remote::Failure> passing_failure_in(const http::Request& request,
                                                  const http::Reply& reply);

/// Whether the store may have refused a write only because it lacks checksums or conditions.
bool is_unimplemented(const http::Request& request, const http::Reply& reply,
                      const ErrorDocument& error);

}  // namespace headrace::s3
