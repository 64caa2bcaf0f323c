#include "ir/error.h"
#include "runtime/data/image/image.h"

namespace pipefit {

void require_image_codecs() {
  reject(
      "this build cannot read JPEG and PNG images. Install libjpeg-turbo, libpng and libexif, and "
      "build it again. IDX and safetensors files work without them.");
}

Image read_image(const std::string& /*path*/) {
  require_image_codecs();
  return {};
}

std::string encode_png(const Image& /*image*/) { return ""; }

std::string describe_image_codecs() { return "not in this build"; }

}  // namespace pipefit
