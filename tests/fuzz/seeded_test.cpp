// The fuzz targets on their seeds, and on the same damaged copies of those in every run.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ir/error.h"
#include "runtime/data/image/image.h"
#include "tests/fuzz/targets.h"
#include "tests/support/dice.h"

namespace pipefit {
namespace {

constexpr int kCopies = 300;

std::string damaged(std::string text, Dice& dice) {
  const auto at = static_cast<size_t>(dice.between(0, static_cast<int>(text.size()) - 1));
  const auto length = static_cast<size_t>(dice.between(1, 12));
  const size_t digits = text.find_first_of("0123456789", at);
  switch (dice.between(0, 5)) {
    case 0:
      return text.substr(0, at);
    case 1:
      return text.erase(at, length);
    case 2:
      return text.insert(at, text.substr(at, length));
    case 3:
      if (digits == std::string::npos) return text;
      return text.replace(digits, 1,
                          dice.any_of<const char*>({"0", "-1", "2147483648", "9223372036854775807",
                                                    "1e999", "null", "[]"}));
    default:
      text[at] = static_cast<char>(dice.one_in(3) ? 255 : dice.between(0, 255));
      return text;
  }
}

bool is_taken(FuzzTarget target, const std::string& input) {
  try {
    target(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

class Parsers : public testing::TestWithParam<std::string> {};

TEST_P(Parsers, TakeOrRefuseAnyInput) {
  if (GetParam() == "image" && !is_taken([](auto) { require_image_codecs(); }, ""))
    GTEST_SKIP() << "this build reads no images";
  const FuzzTarget target = fuzz_targets().at(GetParam());
  const std::filesystem::directory_iterator entries(PIPEFIT_SEEDS "/" + GetParam());
  const std::set<std::filesystem::path> seeds(begin(entries), end(entries));
  int refused = 0;
  for (const std::filesystem::path& path : seeds) {
    const std::string seed = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
    // Those that once found a fault need not be good.
    if (!path.filename().string().starts_with("found-")) {
      EXPECT_NO_THROW(target(seed)) << path;
    }
    for (int copy = 0; copy < kCopies / std::ssize(seeds); ++copy) {
      Dice dice(copy);
      EXPECT_NO_THROW(refused += !is_taken(target, damaged(seed, dice))) << path << " " << copy;
    }
  }
  EXPECT_GT(refused, kCopies / 20);
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const auto& entry : fuzz_targets()) names.push_back(entry.first);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, Parsers, testing::ValuesIn(target_names()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace pipefit
