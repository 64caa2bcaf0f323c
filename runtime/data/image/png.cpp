#include <png.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "ir/error.h"
#include "runtime/data/image/codecs.h"

namespace pipefit {
namespace {

class Decoder {
 public:
  explicit Decoder(std::span<const uint8_t> file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    if (!info_) fail("libpng did not start");
    int passes = 1;
    const bool has_header = succeeds([&] {
      png_set_read_fn(png_, this, on_read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    if (!has_header) reject("{}", message_.data());
    Decoded decoded{blank_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                                png_get_channels(png_, info_))};
    Image& image = decoded.image;
    const bool has_pixels = succeeds([&] {
      for (int64_t row = 0; row < passes * image.height; ++row) {
        png_read_row(png_, &image.bytes[row % image.height * image.width * image.channels],
                     nullptr);
      }
    });
    if (!has_pixels) reject("{}", message_.data());

    // EXIF data may follow the pixels. Damage there spoils nothing.
    succeeds([&] { png_read_end(png_, info_); });
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif)) decoded.exif.assign(exif, exif + size);
    return decoded;
  }

 private:
  // An error jumps out of `calls`, which must hold nothing that needs destroying.
  template <class Calls>
  bool succeeds(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    calls();
    return true;
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& text = static_cast<Decoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(text.data(), text.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  static void on_read(png_structp png, png_bytep out, size_t count) {
    std::span<const uint8_t>& rest = static_cast<Decoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is truncated");
    std::ranges::copy(rest.first(count), out);
    rest = rest.subspan(count);
  }

  std::span<const uint8_t> rest_;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(std::span<const uint8_t> file) { return Decoder(file).decode(); }

std::string encode_png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = image.channels == 3 ? png_uint_32{PNG_FORMAT_RGB} : PNG_FORMAT_GRAY};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, image.bytes.data(), 0, nullptr) == 0)
    fail("cannot make a PNG: {}", &png.message[0]);
  file.resize(size);
  return file;
}

std::string png_library() { return fmt::format("libpng {}", png_get_libpng_ver(nullptr)); }

}  // namespace pipefit
