#pragma once

#include "image/codecs/codec.h"

namespace headrace::image::jpeg {

/// Reads any JPEG file that libjpeg does, through its public interface.
std::unique_ptr<Codec> make_libjpeg_codec();

/// See `prepare_thread_for_codecs`.
void prepare_thread_for_libjpeg();

}  // namespace headrace::image::jpeg
