#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace pipefit {

// Pixels row by row, with the channels of each together.
struct Image {
  int64_t height = 0, width = 0, channels = 0;
  std::vector<uint8_t> bytes;  // 255 stands for 1.
  std::vector<double> values;  // Instead of the bytes, for data of other types.
};

inline constexpr int64_t kMostPixels = int64_t{1} << 28;

// A JPEG or PNG file, told by its content, as grey or RGB and turned as its EXIF data says. Alpha
// is dropped. Throws InputError, which names the file.
Image read_image(const std::string& path);

// The file's bytes, for a grey or RGB image of bytes. Empty if this build has no codecs.
std::string encode_png(const Image& image);

// Throws InputError if this build cannot read images.
void require_image_codecs();

std::string describe_image_codecs();  // The libraries and their versions.

}  // namespace pipefit
