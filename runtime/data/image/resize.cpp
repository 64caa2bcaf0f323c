#include "runtime/data/image/resize.h"

#include <algorithm>
#include <cmath>

namespace pipefit {
namespace {

// For each pixel that is kept, a triangle of weights over consecutive pixels of the source. It
// widens as the image shrinks, so that every source pixel counts.
class Filter {
 public:
  Filter(int64_t source, const Cut& cut) {
    const double scale = static_cast<double>(source) / static_cast<double>(cut.scaled);
    const double radius = std::max(scale, 1.0);
    for (int64_t pixel = cut.first; pixel < cut.first + cut.size; ++pixel) {
      const double centre = (static_cast<double>(pixel) + 0.5) * scale - 0.5;
      const auto first = std::max<int64_t>(std::llround(std::floor(centre - radius)) + 1, 0);
      const auto end = std::min<int64_t>(std::llround(std::ceil(centre + radius)), source);
      double total = 0;
      for (int64_t at = first; at < end; ++at) {
        total += weights_.emplace_back(1 - std::abs(static_cast<double>(at) - centre) / radius);
      }
      for (double& weight : std::span(weights_).last(end - first)) weight /= total;
      firsts_.push_back(first);
      starts_.push_back(weights_.size());
    }
  }

  int64_t first(int64_t pixel) const { return firsts_[pixel]; }
  int64_t end(int64_t pixel) const { return first(pixel) + std::ssize(weights(pixel)); }
  std::span<const double> weights(int64_t pixel) const {
    return std::span(weights_).subspan(starts_[pixel], starts_[pixel + 1] - starts_[pixel]);
  }

 private:
  std::vector<int64_t> firsts_;
  std::vector<size_t> starts_{0};
  std::vector<double> weights_;
};

// Rows are blended first: that is most of the work, and it runs along memory.
template <class Pixel>
std::vector<double> resample(const Image& image, const Pixel* pixels, const Cut& rows,
                             const Cut& columns) {
  const Filter down(image.height, rows), across(image.width, columns);
  const int64_t channels = image.channels, left = across.first(0);
  std::vector<double> line((across.end(columns.size - 1) - left) * channels), result;
  result.reserve(rows.size * columns.size * channels);
  for (int64_t y = 0; y < rows.size; ++y) {
    std::ranges::fill(line, 0);
    int64_t row = down.first(y);
    for (const double weight : down.weights(y)) {
      const Pixel* source = pixels + (row++ * image.width + left) * channels;
      for (size_t at = 0; at < line.size(); ++at) line[at] += weight * source[at];
    }
    for (int64_t x = 0; x < columns.size; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        double sum = 0;
        int64_t column = across.first(x) - left;
        for (const double weight : across.weights(x)) {
          sum += weight * line[column++ * channels + channel];
        }
        result.push_back(sum);
      }
    }
  }
  return result;
}

}  // namespace

std::vector<double> resize_and_crop(const Image& image, const Cut& rows, const Cut& columns) {
  return image.values.empty() ? resample(image, image.bytes.data(), rows, columns)
                              : resample(image, image.values.data(), rows, columns);
}

}  // namespace pipefit
