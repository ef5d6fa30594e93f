#pragma once

#include "store/check/finding.h"
#include "store/check/scratch.h"

// The checks that write, each to keys of its own.
namespace headrace::check {

/// Writes an object, without waiting for a disk.
ObjectInfo put(Store& store, const std::string& key, Bytes bytes, const IoContext& io,
               bool overwrite = true);
/// Throws kInvalidData unless the object holds `bytes`.
void expect_content(Store& store, const std::string& key, std::string_view bytes,
                    const IoContext& io);

Finding check_listing(Scratch& scratch, const IoContext& io);
/// Whether a read that is tied to a version fails once the object has been replaced.
Finding check_replacement(Scratch& scratch, const IoContext& io);
Finding check_conditional_writes(Scratch& scratch, const IoContext& io);
Finding check_multipart_writes(Scratch& scratch, const IoContext& io);
Finding check_upload_checksums(Scratch& scratch, const IoContext& io);

}  // namespace headrace::check
