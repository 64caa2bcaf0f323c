#include <gmock/gmock.h>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/kernels.h"
#include "launch/doctor/checks.h"
#include "launch/job/gpus.h"
#include "launch/ranks.h"
#include "models/builtin.h"
#include "runtime/transport/host_transport.h"
#include "tests/support/random_job.h"

namespace pipefit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

TEST(Gpus, AreKnownByTheDriversNames) {
  const std::map<std::string, std::string> kinds = {{"Tesla K80", "K80"},
                                                    {"NVIDIA GeForce GTX 1050 Ti", "GTX1050"},
                                                    {"NVIDIA A100-SXM4-80GB", "A100"},
                                                    {"Tesla T4", "T4"},
                                                    {"NVIDIA GeForce GTX 1080 Ti", "GTX1080Ti"},
                                                    {"NVIDIA GeForce GTX 1080", "GTX1080"},
                                                    {"NVIDIA A10", "A10"},
                                                    {"NVIDIA L40S", "L40S"},
                                                    {"NVIDIA RTX A4000", ""},
                                                    {"NVIDIA RTX A1000", ""},
                                                    {"Quadro P4000", ""},
                                                    {"NVIDIA T400", ""}};
  for (const auto& [name, kind] : kinds) {
    const DeviceKind* found = known_kind(name);
    EXPECT_EQ(found ? found->name : "", kind) << name;
  }
  EXPECT_EQ(kind_of({.name = "NVIDIA L40", .major = 8, .memory = kGiB, .flops = 9e13}).flops, 9e13);
}

TEST(Gpus, AVariantOfAKnownCardHasItsOwnRatesAndLink) {
  const auto kind = [](const std::string& name) {
    return kind_of({.name = name, .major = 9, .memory = kGiB, .flops = 5e13, .bandwidth = 2e12});
  };
  const DeviceKind board = kind("NVIDIA H100 PCIe"), module = kind("NVIDIA H100 80GB HBM3");
  EXPECT_EQ(module, *known_kind("H100"));
  EXPECT_EQ(board.name, "H100");
  EXPECT_EQ(board.flops, 5e13);
  EXPECT_EQ(board.shares, module.shares);
  EXPECT_LT(board.link.bandwidth, module.link.bandwidth / 4);
}

TEST(Gpus, ConnectOnlyAsThePlanNeeds) {
  const Model model = make_builtin("gpt:layers=2,width=8,context=4,tied=1");
  const Job job{.batch = 4, .dims = {{"sequence", 4}}};
  const Connections connections = connections_of(
      make_plan(differentiate(model), job, roomy_cluster(5), {.stages = 2, .replicas = 2}));
  EXPECT_THAT(connections.sends, ElementsAre(Pair(0, 2), Pair(1, 3), Pair(2, 0), Pair(3, 1)));
  EXPECT_THAT(connections.groups,
              ElementsAre(ElementsAre(0, 1), ElementsAre(0, 2, 1, 3), ElementsAre(2, 3)));
}

// A transport whose all-reduce does nothing.
struct Forgetful : HostTransport {
  using HostTransport::HostTransport;
  void all_reduce(Site, std::span<std::byte>, DType, std::span<const Rank>,
                  AllReduce::Half) override {}
};

template <class Link>
std::vector<std::string> ring_faults() {
  std::vector<std::string> faults;
  run_ranks(*thread_worlds(1).front(), 3, [&](World& world) {
    CpuDevice device({});
    Link transport(world, device);
    const auto mine =
        check_ring(device, device.allocate({.arena = kCheckBytes}).arena, transport, world);
    if (world.rank() == 0) faults = mine;
  });
  return faults;
}

TEST(Doctor, FindsAWrongAllReduce) {
  EXPECT_THAT(ring_faults<HostTransport>(), ElementsAre());
  EXPECT_THAT(ring_faults<Forgetful>(),
              ElementsAre(HasSubstr("all-reduce gave"), HasSubstr("all-gather gave")));
}

// A device whose host kernels do nothing.
struct IdleHost : CpuDevice {
  using CpuDevice::CpuDevice;
  Kernel make_host_kernel(const KernelSpec&) override {
    return [](const KernelArgs&) {};
  }
};

TEST(Doctor, FindsAHostKernelThatDoesNotRun) {
  CpuDevice honest(cpu_kernels(1));
  IdleHost idle(cpu_kernels(1));
  EXPECT_THAT(check_offload(honest, honest.allocate(kCheckNeeds)), ElementsAre());
  EXPECT_THAT(check_offload(idle, idle.allocate(kCheckNeeds)), ElementsAre(HasSubstr("wrong")));
}

TEST(Doctor, FindsAWrongKernel) {
  KernelTable kernels = reference_kernels();
  kernels["sub"] = kernels["add"];
  CpuDevice device(kernels);
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [](const OpCase& c) { return c.name != "add" && c.name != "sub"; });
  const auto faults = check_ops(device, device.allocate({.arena = kCheckBytes}).arena, cases);
  EXPECT_THAT(faults, testing::AllOf(testing::Not(testing::IsEmpty()),
                                     testing::Each(testing::StartsWith("sub: "))));
}

}  // namespace
}  // namespace pipefit
