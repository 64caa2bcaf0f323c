#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pipefit {

// What the user asks to be done to images, in this order. Other data takes none of it.
struct DataOptions {
  struct Size {
    int64_t height = 0, width = 0;

    bool operator==(const Size&) const = default;
  };

  std::optional<int64_t> shorter_side;  // Resizes, keeping the proportions,
  std::optional<Size> resize;           // or not.
  std::optional<Size> crop;             // At random in training, else in the centre.
  bool flip = false;                    // Mirrors half of the images in training.
  std::vector<double> mean, deviation;  // None, one for all channels, or one for each.
  std::string classes;                  // A folder of classes, or a file with a name on each line.

  bool operator==(const DataOptions&) const = default;
};

// What a model has learnt of classes that go by name.
struct KnownClasses {
  std::vector<std::string> names;  // By label. Empty if they are not known.
  bool untrained = false;          // Then any numbering will do.
};

}  // namespace pipefit
