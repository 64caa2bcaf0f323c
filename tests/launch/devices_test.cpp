#include <gmock/gmock.h>

#include "launch/job/devices.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

RealHost large() { return {"large", 96 * kGiB}; }
RealHost small() { return {"small", 8 * kGiB}; }

TEST(Hosts, EachIsANodeWithItsOwnMemory) {
  Cluster cluster = stated_cluster({.list = "cpu,cpu,cpu:16GiB,cpu:1GiB"});
  const auto memory =
      place_on_hosts(cluster, false, std::array{large(), small(), large(), small()});
  std::vector<std::array<int64_t, 3>> seen;
  for (const DeviceSpec& device : completed_cluster(cluster, memory, 1))
    seen.push_back({device.machine.index, device.budget / kGiB, device.machine.memory / kGiB});
  EXPECT_EQ(seen, decltype(seen)({{0, 48, 20}, {1, 4, 2}, {0, 16, 20}, {1, 1, 2}}));
}

TEST(Hosts, StatedNodesMayShareOneButNotSpanTwo) {
  Cluster cluster = stated_cluster({.list = "2xK80", .nodes = 2});
  EXPECT_THAT(place_on_hosts(cluster, true, std::vector(4, large())),
              ElementsAre(48 * kGiB, 48 * kGiB));
  EXPECT_THAT(
      [&] { place_on_hosts(cluster, true, std::array{large(), small(), large(), small()}); },
      testing::ThrowsMessage<InputError>(testing::HasSubstr("ranks 0 and 1 are on one node")));
}

}  // namespace
}  // namespace pipefit
