#include <gmock/gmock.h>

#include "launch/commands/progress.h"

namespace pipefit {
namespace {

TEST(Progress, ALogGetsTheFirstAndLastStepAndAboutALineASecond) {
  Progress progress(100, 0);
  EXPECT_EQ(progress.after_step(2.5, 8, 0.25),
            "step   1/100  loss 2.5000  32 examples/s  24.8 s left\n");
  std::vector<std::string> lines;
  for (int step = 2; step <= 100; ++step) {
    if (std::string line = progress.after_step(1, 8, 0.25); !line.empty()) lines.push_back(line);
  }
  EXPECT_EQ(lines.size(), 25);
  EXPECT_THAT(lines.back(), testing::StartsWith("step 100/100"));
}

TEST(Progress, TheBarDoesNotOverwriteAnAside) {
  Progress progress(9, 80);
  progress.after_step(1, 8, 1);
  EXPECT_EQ(progress.aside("a result"), "a result\n");
  EXPECT_THAT(progress.after_step(1, 8, 1), testing::StartsWith("\r"));
  EXPECT_THAT(progress.after_step(1, 8, 1), testing::StartsWith("\033[A"));
}

TEST(Progress, TheBarNeverWrapsAround) {
  for (const int columns : {20, 70, 80, 200}) {
    const std::string line = Progress(1000000, columns).after_step(123.456, 4096, 100);
    EXPECT_LT(line.find('\033') - 1, columns);
  }
}

}  // namespace
}  // namespace pipefit
