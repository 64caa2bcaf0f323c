#include "runtime/data/image/labelled.h"

#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "ir/random.h"
#include "ir/text.h"
#include "runtime/data/elements.h"
#include "runtime/data/image/resize.h"

namespace pipefit {
namespace {

enum Choice { kTopChoice, kLeftChoice, kFlipChoice };

bool counts_channels(const Dim& size) { return size == 1 || size == 3; }

bool is_image(const Shape& shape) {
  return shape.size() == 2 ||
         (shape.size() == 3 && (counts_channels(shape[0]) || counts_channels(shape[2])));
}

// With the weights of ITU-R 601, in Pillow's fixed point.
template <class Pixel>
void to_grey(std::vector<Pixel>& pixels) {
  constexpr double kRounding = std::is_integral_v<Pixel> ? 0.5 : 0;
  for (size_t at = 0; at < pixels.size() / 3; ++at) {
    const Pixel* rgb = &pixels[3 * at];
    pixels[at] =
        static_cast<Pixel>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471) * 0x1p-16 + kRounding);
  }
  pixels.resize(pixels.size() / 3);
}

void spread_over_channels(std::vector<double>& numbers, double absent, int64_t channels) {
  if (numbers.size() <= 1) numbers.resize(channels, numbers.empty() ? absent : double{numbers[0]});
  if (std::ssize(numbers) != channels) {
    reject(
        "the normalisation is for {} channels, but the model takes {}. Give --mean and --std {}.",
        numbers.size(), channels, counted(channels, "number"));
  }
}

}  // namespace

LabelledImages::LabelledImages(Schema wanted, DataOptions options, const char* what)
    : Dataset(std::move(wanted)), options_(std::move(options)) {
  const std::optional<ClassifierFields> roles = find_classifier_fields(schema());
  if (!roles) {
    reject("this model does not take {}, which give an image and a label: its inputs are ({}).",
           what, schema().text());
  }
  roles_ = *roles;
}

void LabelledImages::fit_model(const Image* common) {
  const Shape& shape = feature_field().shape;
  const int64_t elements = element_count(shape).evaluate(schema().largest());
  if (is_image(shape)) {
    channels_last_ = shape.size() == 3 && !counts_channels(shape[0]);
    if (shape.size() == 3) channels_ = shape[channels_last_ ? 2 : 0].constant();
    const size_t first = shape.size() == 3 && !channels_last_ ? 1 : 0;
    choose_size(shape[first], shape[first + 1]);
  } else if (common && common->height * common->width * common->channels == elements) {
    channels_ = common->channels;
    choose_size(common->height, common->width);
  } else {
    reject("the model takes '{}' as {}, which {} cannot be made into.", feature_field().name,
           text_of(shape),
           common ? fmt::format("examples of {}x{}x{}", common->channels, common->height,
                                common->width)
                  : "images");
  }
  if (common && common->channels != channels_ && !counts_channels(common->channels)) {
    reject("the images have {} channels, but the model takes {}.", common->channels, channels_);
  }
  spread_over_channels(options_.mean, 0, channels_);
  spread_over_channels(options_.deviation, 1, channels_);
}

void LabelledImages::choose_size(const Dim& height, const Dim& width) {
  const std::optional<int64_t> side = options_.shorter_side;
  const auto size_at = [&](const Bindings& dims) {
    return Size{height.evaluate(dims), width.evaluate(dims)};
  };
  const Size largest = size_at(schema().largest());
  const Size asked =
      options_.crop.value_or(options_.resize.value_or(side ? Size{*side, *side} : largest));
  Bindings needed;
  for (const auto& [axis, size] : {std::pair(height, asked.height), {width, asked.width}}) {
    if (const auto name = schema().dimension_of(axis)) needed[*name] = size_for(axis, *name, size);
  }
  dims_ = schema().step_dims(needed);
  size_ = size_at(dims_);
  if (options_.crop && asked != size_) {
    reject("--crop {}x{}: the nearest size that the model takes is {}x{}. Crop to that{}.",
           asked.height, asked.width, size_.height, size_.width,
           needed.empty() ? "" : ", or change --dim");
  }
  const std::optional<Size> resize = options_.resize;
  if ((side && *side < std::min(size_.height, size_.width)) ||
      (resize && (resize->height < size_.height || resize->width < size_.width))) {
    reject("--resize makes images smaller than the {}x{} that the model takes. Give at least that.",
           size_.height, size_.width);
  }
}

LabelledImages::Size LabelledImages::scaled_size(const Image& image) const {
  if (options_.resize) return *options_.resize;
  const int64_t height = image.height, width = image.width;
  // As in torchvision, the other side is rounded down.
  const auto with_height = [&](int64_t side) { return Size{side, side * width / height}; };
  const auto with_width = [&](int64_t side) { return Size{side * height / width, side}; };
  Size size;
  if (const std::optional<int64_t> side = options_.shorter_side) {
    size = height < width ? with_height(*side) : with_width(*side);
  } else if (options_.crop) {
    size = {height, width};
  }
  if (size.height >= size_.height && size.width >= size_.width) return size;
  return size_.height * width > size_.width * height ? with_height(size_.height)
                                                     : with_width(size_.width);
}

void LabelledImages::transform(Image image, std::optional<uint64_t> key,
                               std::span<std::byte> out) const {
  if (image.channels == 3 && channels_ == 1) {
    to_grey(image.bytes);
    to_grey(image.values);
    image.channels = 1;
  }
  const auto cut = [&](int64_t scaled, int64_t size, Choice choice) {
    const int64_t spare = scaled - size;
    if (key && options_.crop) {
      return Cut{scaled, static_cast<int64_t>(fold_key(*key, choice) % (spare + 1)), size};
    }
    // Halves go to the even side, as in torchvision.
    return Cut{scaled, std::llrint(static_cast<double>(spare) / 2), size};
  };
  const Size scaled = scaled_size(image);
  const std::vector<double> pixels =
      resize_and_crop(image, cut(scaled.height, size_.height, kTopChoice),
                      cut(scaled.width, size_.width, kLeftChoice));

  const bool flips = key && options_.flip && fold_key(*key, kFlipChoice) % 2 == 1;
  const double unit = image.values.empty() ? 255 : 1;
  std::vector<double> values(size_.height * size_.width * channels_);
  for (int64_t channel = 0; channel < channels_; ++channel) {
    const double* source = pixels.data() + channel % image.channels;
    const double mean = options_.mean[channel], deviation = options_.deviation[channel];
    int64_t at = channel * (channels_last_ ? 1 : size_.height * size_.width);
    for (int64_t y = 0; y < size_.height; ++y) {
      for (int64_t x = 0; x < size_.width; ++x, at += channels_last_ ? channels_ : 1) {
        const int64_t pixel = y * size_.width + (flips ? size_.width - 1 - x : x);
        values[at] = (source[pixel * image.channels] / unit - mean) / deviation;
      }
    }
  }
  fill_elements(feature_field().dtype, out, [&](size_t at) { return values.at(at); });
}

void LabelledImages::read(const Draw& draw, const Bindings& /*dims*/, Slots slots) const {
  if (draw.example < 0 || draw.example >= size()) {
    fail("there is no example {} in {}", draw.example, summary());
  }
  for (size_t index = 0; index < slots.size(); ++index) {
    if (slots[index].empty()) continue;
    const Field& field = schema().fields[index];
    if (index == roles_.features) {
      transform(image(draw.example), draw.augmentation, slots[index]);
    } else if (index == roles_.labels) {
      fill_elements(field.dtype, slots[index], [&](size_t) { return label(draw.example); });
    } else {
      fill_with(field.dtype, slots[index], field.padding);
    }
  }
}

}  // namespace pipefit
