#pragma once

#include "runtime/data/image/image.h"

namespace pipefit {

struct Decoded {
  Image image;                // As it is stored.
  std::vector<uint8_t> exif;  // From its TIFF header on, if it has any.
};

// These throw InputError, to which the caller adds the file.
Decoded decode_jpeg(std::span<const uint8_t> file);
Decoded decode_png(std::span<const uint8_t> file);

std::string jpeg_library();
std::string png_library();

Image blank_image(int64_t height, int64_t width, int64_t channels);  // Up to kMostPixels.

}  // namespace pipefit
