#include "runtime/data/image/codecs.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "ir/error.h"
#include "runtime/data/file.h"

namespace pipefit {
namespace {

constexpr Bytes kLargestFile = kGiB;

// EXIF's number, from 1 to 8. Damaged EXIF data counts as none.
int orientation_of(std::vector<uint8_t> exif) {
  if (exif.empty()) return 1;
  exif.insert(exif.begin(), {'E', 'x', 'i', 'f', 0, 0});
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(exif.data(), exif.size()), exif_data_unref);
  if (!data) return 1;
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || !entry->data) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t value = 1;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
    value = exif_get_short(entry->data, order);
  } else if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
    value = exif_get_long(entry->data, order);
  }
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

Image upright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image = transposed ? blank_image(stored.width, stored.height, stored.channels)
                           : blank_image(stored.height, stored.width, stored.channels);
  uint8_t* out = image.bytes.data();
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      int64_t row = transposed ? x : y, column = transposed ? y : x;
      if (from_bottom) row = stored.height - 1 - row;
      if (from_right) column = stored.width - 1 - column;
      out = std::copy_n(&stored.bytes[(row * stored.width + column) * stored.channels],
                        stored.channels, out);
    }
  }
  return image;
}

Decoded decode(const File& file) {
  if (file.size() == 0) reject("the file is empty");
  if (file.size() > kLargestFile) reject("the file is over {}", format_bytes(kLargestFile));
  std::vector<uint8_t> bytes(file.size());
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("\xff\xd8")) return decode_jpeg(bytes);
  if (text.starts_with("\x89PNG")) return decode_png(bytes);
  reject("in spite of its name, it is neither a JPEG nor a PNG");
}

}  // namespace

Image blank_image(int64_t height, int64_t width, int64_t channels) {
  if (height * width > kMostPixels) {
    reject("it has {}x{} pixels, but the limit is {}", height, width, format_count(kMostPixels));
  }
  return {height, width, channels, std::vector<uint8_t>(height * width * channels)};
}

void require_image_codecs() {}

Image read_image(const std::string& path) {
  try {
    Decoded decoded = decode(File(path, File::Mode::kRead));
    return upright(std::move(decoded.image), orientation_of(std::move(decoded.exif)));
  } catch (const InputError& error) {
    reject("cannot read the image '{}': {}. Replace or remove it.", path, error.what());
  }
}

std::string describe_image_codecs() { return jpeg_library() + ", " + png_library(); }

}  // namespace pipefit
