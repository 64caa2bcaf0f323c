#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>

// clang-format off: jerror.h needs jpeglib.h, which needs <cstdio>.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/image/codecs.h"

namespace pipefit {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr std::string_view kExifHeader("Exif\0\0", 6);

class Decoder {
 public:
  Decoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) {
      std::longjmp(static_cast<Decoder*>(jpeg->client_data)->failure_, 1);
    };
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      auto& self = *static_cast<Decoder*>(jpeg->client_data);
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) self.met_end_ = true;
      if (jpeg->err->msg_code == JWRN_HIT_MARKER) self.lacked_data_ = true;
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&jpeg_); }

  Decoded decode(std::span<const uint8_t> file) {
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, file.data(), file.size());
      jpeg_save_markers(&jpeg_, kExifMarker, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
      jpeg_calc_output_dimensions(&jpeg_);
    });
    const int channels = jpeg_.output_components;
    if (channels == 2 || channels > 4) reject("it has {} channels", channels);
    Decoded decoded{blank_image(jpeg_.output_height, jpeg_.output_width, channels), exif()};
    Image& image = decoded.image;
    guarded([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = &image.bytes[jpeg_.output_scanline * image.width * channels];
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
    });
    // The library makes up what is missing. A single scan that lacks only its end marker is whole.
    if (met_end_ && (lacked_data_ || jpeg_.arith_code || jpeg_has_multiple_scans(&jpeg_))) {
      reject("the file is truncated");
    }
    return decoded;
  }

 private:
  // An error jumps out of `calls`, which must hold nothing that needs destroying.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(failure_) == 0) return calls();
    if (met_end_) reject("the file is truncated");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    reject("{}", message.data());
  }

  std::vector<uint8_t> exif() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      if (marker->data_length > kExifHeader.size() &&
          std::memcmp(marker->data, kExifHeader.data(), kExifHeader.size()) == 0) {
        return {marker->data + kExifHeader.size(), marker->data + marker->data_length};
      }
    }
    return {};
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
  bool met_end_ = false, lacked_data_ = false;
};

// The inks are stored inverted, as Adobe writes them and Pillow reads them.
void cmyk_to_rgb(Image& image) {
  const int64_t pixels = image.height * image.width;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const int white = image.bytes[4 * pixel + 3];
    for (int channel = 0; channel < 3; ++channel) {
      image.bytes[3 * pixel + channel] = (image.bytes[4 * pixel + channel] * white + 127) / 255;
    }
  }
  image.channels = 3;
  image.bytes.resize(3 * pixels);
}

}  // namespace

Decoded decode_jpeg(std::span<const uint8_t> file) {
  Decoded decoded = Decoder().decode(file);
  if (decoded.image.channels == 4) cmyk_to_rgb(decoded.image);
  return decoded;
}

// Only its table of messages has the version of the library that is loaded.
std::string jpeg_library() {
  jpeg_error_mgr errors{};
  return fmt::format(
      "libjpeg {}",
      split_text(jpeg_std_error(&errors)->jpeg_message_table[JMSG_VERSION], ' ').front());
}

}  // namespace pipefit
