#pragma once

#include "image/codecs/codec.h"

namespace headrace::image::jpeg {

/// Reads any JPEG file that libjpeg does, through its public interface.
std::unique_ptr<Codec> make_libjpeg_codec();

}  // namespace headrace::image::jpeg
