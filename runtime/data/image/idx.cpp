#include "runtime/data/image/idx.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/gzip.h"
#include "runtime/data/image/folders.h"
#include "runtime/data/image/labelled.h"
#include "runtime/data/listing.h"
#include "runtime/data/record.h"

namespace pipefit {
namespace {

constexpr Bytes kMagicBytes = 4;
constexpr int kMostAxes = 8;
constexpr int64_t kScanLabels = 1 << 16;

enum Code { kUnsignedByte = 8, kSignedByte, kShort = 11, kInt, kFloat, kDouble };

Bytes width_of(int code) {
  if (code == kUnsignedByte || code == kSignedByte) return 1;
  if (code == kInt || code == kFloat) return 4;
  return code == kShort ? 2 : code == kDouble ? 8 : 0;
}

uint64_t big_endian(std::span<const uint8_t> bytes) {
  uint64_t bits = 0;
  for (const uint8_t byte : bytes) bits = bits << 8 | byte;
  return bits;
}

double value_of(int code, uint64_t bits) {
  switch (code) {
    case kSignedByte:
      return static_cast<int8_t>(bits);
    case kShort:
      return static_cast<int16_t>(bits);
    case kInt:
      return static_cast<int32_t>(bits);
    case kFloat:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case kDouble:
      return std::bit_cast<double>(bits);
    default:
      return static_cast<double>(bits);
  }
}

File open_unpacked(const std::string& path) {
  File file(path, File::Mode::kRead);
  return is_gzip(file) ? unpack_gzip(path) : std::move(file);
}

// A type, a shape and the elements, all big-endian.
struct IdxFile {
  explicit IdxFile(const std::string& name) : path(name), file(open_unpacked(name)) {
    const std::vector<uint8_t> magic = bytes(0, kMagicBytes);
    code = magic[2];
    start = kMagicBytes * (1 + magic[3]);
    if (file.size() < start) reject("the IDX file '{}' is truncated in its header.", path);
    double size = static_cast<double>(width_of(code));  // It may not fit an integer.
    for (Bytes at = kMagicBytes; at < start; at += 4) {
      size *= static_cast<double>(shape.emplace_back(big_endian(bytes(at, 4))));
    }
    if (size == 0) reject("the IDX file '{}' is empty: its shape is {}.", path, shape);
    if (const auto held = static_cast<double>(file.size() - start); size != held) {
      reject("the IDX file '{}' is {}: its shape {} needs {:.0f} bytes, but it has {:.0f}.", path,
             held < size ? "truncated" : "damaged", shape, size, held);
    }
  }

  std::vector<uint8_t> bytes(Bytes offset, Bytes count) const {
    std::vector<uint8_t> result(count);
    file.read(offset, std::as_writable_bytes(std::span(result)));
    return result;
  }

  std::vector<double> values(int64_t first, int64_t count) const {
    const Bytes width = width_of(code);
    const std::vector<uint8_t> raw = bytes(start + first * width, count * width);
    std::vector<double> result(count);
    for (int64_t at = 0; at < count; ++at) {
      result[at] = value_of(code, big_endian(std::span(raw).subspan(at * width, width)));
    }
    return result;
  }

  std::string path;
  File file;
  int code = kUnsignedByte;
  Extents shape;
  Bytes start = 0;
};

// What the names of images and of their labels share, however they are spelled.
std::string stem_of(const std::string& path) {
  std::string stem = lower_case(name_of_path(path));
  for (const std::string_view word :
       {".gz", "images", "image", "labels", "label", "idx1", "idx2", "idx3", "idx4", "idx", "ubyte",
        "byte", "short", "int", "float", "double"}) {
    if (const size_t at = stem.rfind(word); at != std::string::npos) stem.erase(at, word.size());
  }
  std::erase_if(stem, [](char letter) { return letter == '.' || letter == '-' || letter == '_'; });
  return stem;
}

bool holds_labels(const std::string& path) { return leading_bytes(path, kMagicBytes).at(3) == 1; }

// In sorted order, a file comes before its gzipped copy.
std::string labels_beside(const std::string& images) {
  if (holds_labels(images)) {
    reject("the IDX file '{}' has labels. Name the file of images, or the folder.", images);
  }
  const std::string folder = folder_of(images);
  for (const std::string& name : entries_of(folder).files) {
    std::string path = path_in(folder, name);
    if (stem_of(path) == stem_of(images) && is_idx(leading_bytes(path, kMagicBytes)) &&
        holds_labels(path)) {
      return path;
    }
  }
  reject(
      "the IDX file '{}' has no labels beside it. They are found by name, as "
      "train-labels-idx1-ubyte goes with train-images-idx3-ubyte.",
      images);
}

template <class Pixel>
void interleave(std::vector<Pixel>& pixels, size_t channels) {
  const std::vector<Pixel> planes = pixels;
  for (size_t at = 0; at < pixels.size(); ++at) {
    pixels[at] = planes[at % channels * (pixels.size() / channels) + at / channels];
  }
}

class Idx : public LabelledImages {
 public:
  Idx(const std::string& images, const DataOptions& options, Schema wanted)
      : LabelledImages(std::move(wanted), options, "IDX files"),
        labels_(labels_beside(images)),
        images_(images) {
    if (labels_.shape[0] != images_.shape[0]) {
      reject("'{}' has {}, but '{}' has {}.", images, counted(images_.shape[0], "image"),
             labels_.path, counted(labels_.shape[0], "label"));
    }
    find_layout();
    fit_model(&blank_);
    check_labels();
  }

  int64_t size() const override { return images_.shape[0]; }

  std::string summary() const override {
    return fmt::format("{} of {} in {}", counted(size(), "image"),
                       fmt::join(std::span(images_.shape).subspan(1), "x"),
                       name_of_path(images_.path));
  }

 private:
  void find_layout() {
    Extents shape(images_.shape.begin() + 1, images_.shape.end());
    const int64_t count = element_count(shape);
    if (count > kMostPixels) {
      reject("the images of '{}' are {}, but the limit is {} numbers.", images_.path, shape,
             format_count(kMostPixels));
    }
    const Extents wanted = evaluate(feature_field().shape, schema().largest());
    if (shape.size() == 1 && element_count(wanted) == count) shape = wanted;
    if (shape.size() == 2) {
      blank_ = {shape[0], shape[1], 1};
    } else if (shape.size() == 3) {
      const auto is_usual = [](int64_t channels) { return channels == 1 || channels == 3; };
      planar_ =
          is_usual(shape[0]) != is_usual(shape[2]) ? is_usual(shape[0]) : shape[0] <= shape[2];
      blank_ = planar_ ? Image{shape[1], shape[2], shape[0]} : Image{shape[0], shape[1], shape[2]};
    } else if (element_count(wanted) == count) {
      blank_ = {1, count, 1};
    } else {
      reject("the examples of '{}' have the shape {}, but the model takes {}.", images_.path, shape,
             wanted);
    }
  }

  void check_labels() const {
    for (int64_t example = 0; example < labels_.shape[0];) {
      Item checked;
      for (const double value :
           labels_.values(example, std::min(kScanLabels, labels_.shape[0] - example))) {
        try {
          checked.append(label_field(), value);
        } catch (const InputError& error) {
          reject("{}, example {}: {}", labels_.path, example, error.what());
        }
        ++example;
      }
    }
  }

  Image image(int64_t example) const override {
    Image image = blank_;
    const int64_t count = image.height * image.width * image.channels;
    if (images_.code == kUnsignedByte) {
      image.bytes = images_.bytes(images_.start + example * count, count);
    } else {
      image.values = images_.values(example * count, count);
    }
    if (!std::ranges::all_of(image.values, [](double value) { return std::isfinite(value); })) {
      reject("{}, example {}: it has a number that is not finite.", images_.path, example);
    }
    if (planar_) {
      interleave(image.bytes, image.channels);
      interleave(image.values, image.channels);
    }
    return image;
  }

  double label(int64_t example) const override { return labels_.values(example, 1)[0]; }

  IdxFile labels_, images_;
  Image blank_;          // The size of each.
  bool planar_ = false;  // The file has channels first.
};

}  // namespace

bool is_idx(std::string_view leading_bytes) {
  return std::ssize(leading_bytes) >= kMagicBytes && leading_bytes[0] == 0 &&
         leading_bytes[1] == 0 && width_of(leading_bytes[2]) > 0 && leading_bytes[3] >= 1 &&
         leading_bytes[3] <= kMostAxes;
}

std::vector<std::string> idx_files(std::vector<std::string> files) {
  std::erase_if(files, [](const std::string& path) {
    const std::string name = lower_case(name_of_path(path));
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    return has_image_extension(path) || !(has("idx") || has("ubyte") || has("images")) ||
           !is_idx(leading_bytes(path, kMagicBytes));
  });
  return files;
}

std::string choose_idx_images(const std::string& folder, std::vector<std::string> files,
                              DataUse use) {
  std::erase_if(files, holds_labels);
  if (files.empty()) reject("the data folder '{}' has IDX labels, but no images.", folder);
  files = files_for(use, folder, std::move(files));
  // Archives often unpack to a second copy, in a folder further down.
  const auto depth = [](const std::string& path) { return std::ranges::count(path, '/'); };
  std::string chosen = std::ranges::min(files, {}, depth);
  for (const std::string& other : files) {
    if (depth(other) > depth(chosen)) continue;
    if (folder_of(other) == folder_of(chosen) && stem_of(other) == stem_of(chosen)) continue;
    reject("the data folder '{}' has several sets of IDX images. Name one, such as '{}' or '{}'.",
           folder, chosen, other);
  }
  return chosen;
}

std::unique_ptr<Dataset> open_idx(const std::string& images, const DataOptions& options,
                                  Schema schema) {
  return std::make_unique<Idx>(images, options, std::move(schema));
}

}  // namespace pipefit
