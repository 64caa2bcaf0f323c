#include "launch/files/distilled_files.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "launch/files/text_file.h"
#include "runtime/data/image/image.h"
#include "runtime/weights/reader.h"
#include "runtime/weights/writer.h"

namespace pipefit {
namespace {

constexpr int64_t kMostColumns = 40;
constexpr int64_t kGap = 2;  // Pixels between images.

// Images [channels, height, width] side by side, each stretched over the whole range of brightness.
class Sheet {
 public:
  // Where it can, a column has one class and a row one step.
  Sheet(const Extents& step, int64_t steps, int64_t classes)
      : channels_(step[1]), height_(step[2]), width_(step[3]) {
    columns_ =
        std::min(step[0], classes > kMostColumns ? kMostColumns : kMostColumns / classes * classes);
    image.height = ceil_div(steps * step[0], columns_) * (height_ + kGap) + kGap;
    image.width = columns_ * (width_ + kGap) + kGap;
    image.channels = channels_ == 3 ? 3 : 1;
    image.bytes.assign(image.height * image.width * image.channels, 255);
  }

  void add(std::span<const float> images) {
    const size_t size = channels_ * height_ * width_;
    for (size_t first = 0; first < images.size(); first += size)
      add_one(images.subspan(first, size));
  }

  Image image;

 private:
  void add_one(std::span<const float> pixels) {
    pixels = pixels.first(image.channels * height_ * width_);
    const auto [darkest, brightest] = std::ranges::minmax(pixels);
    const double factor = 255 / std::max(static_cast<double>(brightest) - darkest, 1e-30);
    const int64_t top = count_ / columns_ * (height_ + kGap) + kGap;
    const int64_t left = count_ % columns_ * (width_ + kGap) + kGap;
    for (int64_t i = 0; i < std::ssize(pixels); ++i) {
      const int64_t at = (top + i / width_ % height_) * image.width + left + i % width_;
      image.bytes[at * image.channels + i / (height_ * width_)] =
          static_cast<uint8_t>(std::lround((pixels[i] - darkest) * factor));
    }
    ++count_;
  }

  int64_t channels_, height_, width_, columns_ = 1, count_ = 0;
};

template <class T>
std::vector<T> read_as(const SafetensorsReader& state, const std::string& name, DType dtype) {
  const FileTensor& tensor = state.tensors().at(name);
  std::vector<T> values(element_count(tensor.shape));
  state.read(tensor, 0, dtype, std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace

void write_distilled_files(const std::string& folder, const Request& request) {
  const Distillation& settings = request.distillation.value();
  const int64_t classes = classifier_inputs(request.own_model()).classes;
  const SafetensorsReader state(weights_path_in(folder));
  const Extents step = state.tensors().at(distilled_images_name(0)).shape;

  std::vector<int64_t> labels(step[0]);
  for (int64_t i = 0; i < step[0]; ++i) labels[i] = i % classes;
  std::vector<float> rates(settings.steps * settings.epochs);
  for (int64_t i = 0; i < std::ssize(rates); ++i) {
    const double raw = read_as<double>(state, distilled_rate_name(i), DType::kFloat64)[0];
    rates[i] = static_cast<float>(std::max(raw, 0.0) + std::log1p(std::exp(-std::abs(raw))));
  }

  Shape all(step.begin(), step.end());
  all.insert(all.begin(), settings.steps);
  const WeightsLayout layout =
      lay_out_weights({{"images", {DType::kFloat32, all}},
                       {"labels", {DType::kInt64, {step[0]}}},
                       {"learning_rates", {DType::kFloat32, {settings.epochs, settings.steps}}}},
                      metadata_of_classes(state.class_names()));
  const std::filesystem::path path = folder;
  PendingWeights pending(path / kDistilledFile, layout);
  const WeightsWriter writer(path / kDistilledFile, layout);
  writer.write("labels", 0, std::as_bytes(std::span(labels)));
  writer.write("learning_rates", 0, std::as_bytes(std::span(rates)));
  std::optional<Sheet> sheet;
  if (step.size() == 4 && element_count(step) > 0) sheet.emplace(step, settings.steps, classes);
  for (int64_t number = 0; number < settings.steps; ++number) {
    const auto images = read_as<float>(state, distilled_images_name(number), DType::kFloat32);
    const auto bytes = std::as_bytes(std::span(images));
    writer.write("images", number * std::ssize(bytes), bytes);
    if (sheet) sheet->add(images);
  }
  writer.finish();
  pending.publish();
  if (const std::string png = sheet ? encode_png(sheet->image) : ""; !png.empty())
    write_text_file(path / kSheetFile, png);
}

}  // namespace pipefit
