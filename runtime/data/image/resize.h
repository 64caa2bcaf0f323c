#pragma once

#include "runtime/data/image/image.h"

namespace pipefit {

// One axis of an image: scaled to `scaled` pixels, of which `size` are kept, from `first` on.
struct Cut {
  int64_t scaled = 0, first = 0, size = 0;
};

// Bilinear with antialiasing, as in Pillow but with no rounding. Only the pixels that are kept are
// computed. The result is laid out as an Image, and has the same unit as this one.
std::vector<double> resize_and_crop(const Image& image, const Cut& rows, const Cut& columns);

}  // namespace pipefit
