#include "launch/cli/data_flags.h"

#include "launch/cli/flags.h"

namespace pipefit {
namespace {

constexpr const char* kGroup = "Images";
constexpr int64_t kLongestSide = 1 << 16;

// "N" or "HEIGHTxWIDTH".
std::vector<int64_t> parse_sides(const char* flag, const std::string& value) {
  std::vector<int64_t> sides;
  for (const std::string& piece : split_text(lower_case(value), 'x')) {
    sides.push_back(parse_number<int64_t>(piece).value_or(0));
    if (sides.back() < 1 || sides.back() > kLongestSide || sides.size() > 2) {
      reject("{} must be N or HEIGHTxWIDTH, in pixels from 1 to {}, not '{}'.", flag,
             format_count(kLongestSide), value);
    }
  }
  return sides;
}

std::vector<double> parse_channels(const char* flag, const std::string& value) {
  std::vector<double> numbers;
  for (const std::string& piece : split_text(value, ',')) {
    numbers.push_back(parse_number<double>(piece).value_or(NAN));
    if (!std::isfinite(numbers.back())) {
      reject("{} must be a number, or one for each channel as in 0.5,0.4,0.3, not '{}'.", flag,
             value);
    }
  }
  return numbers;
}

}  // namespace

void add_data_flags(CLI::App& app, DataOptions& options) {
  const auto add = [&](const char* name, const char* kind, const char* help,
                       const std::function<void(const std::string&)>& store) {
    app.add_option_function<std::string>(name, store, help)->type_name(kind)->group(kGroup);
  };
  add("--resize", "N|HxW", "Scale the shorter side to N, or both sides (to cover the model's size)",
      [&options](const std::string& value) {
        const std::vector<int64_t> sides = parse_sides("--resize", value);
        if (sides.size() == 1) options.shorter_side = sides[0];
        if (sides.size() == 2) options.resize = {sides[0], sides[1]};
      });
  add("--crop", "N|HxW", "Cut out this much: at random in training, and the centre in evaluation",
      [&options](const std::string& value) {
        const std::vector<int64_t> sides = parse_sides("--crop", value);
        options.crop = {sides.front(), sides.back()};
      });
  app.add_flag_callback(
         "--flip", [&options] { options.flip = true; }, "Mirror half of the images in training")
      ->group(kGroup);

  const Flags flags(app, kGroup);
  flags.word("--normalize", {"imagenet"}, "The usual --mean and --std of ImageNet's models",
             [&options](size_t) {
               options.mean = {0.485, 0.456, 0.406};
               options.deviation = {0.229, 0.224, 0.225};
             });
  add("--mean", "X[,X,X]", "Subtract this from each channel, which lies in [0, 1] (0)",
      [&options](const std::string& value) { options.mean = parse_channels("--mean", value); });
  add("--std", "X[,X,X]", "Then divide by this (1)", [&options](const std::string& value) {
    options.deviation = parse_channels("--std", value);
    if (std::ranges::min(options.deviation) <= 0) reject("--std must be above 0, not '{}'.", value);
  });
  flags.text("--classes", "PATH", options.classes,
             "Number the classes as in this folder, or this file of names (as in the data)");
}

}  // namespace pipefit
