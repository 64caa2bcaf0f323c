#include <nlohmann/json.hpp>

#include "kernels/cases/cases.h"
#include "kernels/cpu/kernels.h"
#include "launch/commands/commands.h"
#include "launch/doctor/checks.h"
#include "launch/host.h"
#include "launch/job/gpus.h"
#include "launch/output.h"
#include "launch/versions.h"
#include "runtime/cpu_device.h"
#include "runtime/transport/host_transport.h"

namespace pipefit {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kFaultsShown = 10;

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// What this process can tell without opening a device.
struct Survey {
  Versions versions;
  std::vector<GpuFacts> gpus;
  std::string why_no_gpu;
};

Survey survey() {
  Survey found{versions()};
  try {
    found.gpus = gpu_backend().gpus();
  } catch (const Error& error) {
    found.why_no_gpu = error.what();
  }
  return found;
}

// One rank's device and what is found out about it. A check that cannot run is left out.
class Examination {
 public:
  explicit Examination(World& world) : world_(world) {}

  Json run(const std::vector<GpuFacts>& gpus) && {
    // Ranks without a GPU take part too, in case others have one.
    const int index = gpu_index_of(world_, std::max<int>(1, std::ssize(gpus)));
    attempt("open", [&] { return gpus.empty() ? open_cpu() : open_gpu(gpus[index], index); });
    std::vector<OpCase> cases = op_cases();
    std::erase_if(cases, [&](const OpCase& one) {
      return !gpus.empty() && gpus[index].major < least_generation(one.precision);
    });
    record_["op_cases"] = cases.size();
    if (arena_) attempt("ops", [&] { return check_ops(*device_, arena_, cases); });
    if (arena_ && gpu_)
      attempt("offload", [&] { return check_offload(*device_, {arena_, pinned_}); });
    const std::vector<std::string> states = world_.all_gather(!arena_ ? "closed"
                                                              : gpu_  ? "gpu"
                                                                      : "cpu");
    if (arena_ && world_.size() > 1 && std::ranges::count(states, states[0]) == world_.size())
      check_links();
    return std::move(record_);
  }

 private:
  template <class Check>
  void attempt(const char* name, const Check& check) {
    try {
      record_["checks"][name] = check();
    } catch (const std::exception& error) {
      record_["checks"][name] = Json::array({message_of(error)});
      arena_ = nullptr;
    }
  }

  KernelTable host_kernels() const {
    return cpu_kernels(threads_for_each(world_.ranks_on_this_host(), 1));
  }

  std::vector<std::string> open_cpu() {
    record_["name"] = "cpu";
    record_["memory_bytes"] = host_memory();
    auto cpu = std::make_unique<CpuDevice>(host_kernels());
    transport_ = std::make_unique<HostTransport>(world_, *cpu);
    return allocate(std::move(cpu));
  }

  std::vector<std::string> open_gpu(const GpuFacts& facts, int index) {
    const std::string missing = gpu_backend().missing_code(facts);
    record_.update(Json{{"name", facts.name},
                        {"bus_id", facts.bus_id},
                        {"architecture", fmt::format("sm_{}{}", facts.major, facts.minor)},
                        {"has_code", missing.empty()},
                        {"memory_bytes", facts.memory}});
    if (!missing.empty()) return {missing};
    std::unique_ptr<Gpu> gpu = gpu_backend().open(index);
    gpu_ = gpu.get();
    gpu->set_host_kernels(host_kernels());
    record_["free_bytes"] = gpu->free_memory();
    return allocate(std::move(gpu));
  }

  std::vector<std::string> allocate(std::unique_ptr<Device> device) {
    device_ = std::move(device);
    const Device::Memory memory = device_->allocate(kCheckNeeds);
    arena_ = memory.arena;
    pinned_ = memory.pinned;
    return {};
  }

  // A failure here may leave the others waiting, so it ends the command.
  void check_links() {
    if (gpu_) transport_ = gpu_->connect(world_, ring_of(world_.size()));
    record_["checks"]["ring"] = check_ring(*device_, arena_, *transport_, world_);
  }

  World& world_;
  Json record_ = {{"rank", world_.rank()}, {"host", host_name()}};
  std::unique_ptr<Device> device_;
  std::unique_ptr<Transport> transport_;
  Gpu* gpu_ = nullptr;
  std::byte* arena_ = nullptr;  // Null unless the device works.
  std::byte* pinned_ = nullptr;
};

std::string survey_text(const Survey& found) {
  std::string text = versions_text(found.versions);
  if (found.gpus.empty()) text += fmt::format("\nNo GPU can be used: {}\n", found.why_no_gpu);
  return text;
}

std::string device_text(const Json& device) {
  std::string text = fmt::format("\nRank {} on {}: {}", device["rank"].get<int>(),
                                 device["host"].get<std::string>(), device.value("name", "?"));
  if (device.contains("architecture")) {
    text +=
        fmt::format(", {}, at {}", device.value("architecture", ""), device.value("bus_id", ""));
  }
  text += ", " + format_bytes(device.value("memory_bytes", Bytes{0}));
  if (device.contains("free_bytes"))
    text += fmt::format(" with {} free", format_bytes(device["free_bytes"]));
  const std::map<std::string, std::string> titles = {
      {"open", "this build has code for it, and it opens"},
      {"ops", fmt::format("{} op cases agree with the reference", device.value("op_cases", 0))},
      {"offload", "kernels on the GPU and on the host take turns"},
      {"ring", "a ring of sends and an all-reduce"}};
  for (const auto& [name, faults] : device["checks"].items()) {
    text += fmt::format("\n  {:<8}{}", faults.empty() ? "ok" : "FAILED", titles.at(name));
    for (size_t i = 0; i < std::min(faults.size(), kFaultsShown); ++i)
      text += "\n          " + faults[i].get<std::string>();
    if (faults.size() > kFaultsShown)
      text += fmt::format("\n          and {} more", faults.size() - kFaultsShown);
  }
  return text + "\n";
}

}  // namespace

ExitStatus doctor_command(Format format, World& processes) {
  const Survey found = survey();
  const bool prints_text = processes.rank() == 0 && format == Format::kText;
  if (prints_text) print_result(survey_text(found));  // At once, in case a check never returns.

  Json devices = Json::array();
  const int ranks =
      processes.size() > 1 ? processes.size() : std::max<int>(1, std::ssize(found.gpus));
  run_ranks(processes, ranks, [&](World& world) {
    for (const std::string& record : world.all_gather(dump(Examination(world).run(found.gpus)))) {
      if (world.rank() == processes.rank()) devices.push_back(Json::parse(record));
    }
  });

  // A driver with no usable GPU is a fault. No driver is not.
  bool ok = !(found.gpus.empty() && gpu_driver_is_present());
  for (const Json& device : devices) {
    for (const Json& faults : device["checks"]) ok &= faults.empty();
    if (prints_text) print_result(device_text(device));
  }
  if (prints_text)
    print_result(ok ? "\nAll checks passed.\n" : "\nSomething is wrong; see above.\n");
  if (processes.rank() == 0 && format == Format::kJson) {
    Json by_name;
    for (const auto& [name, version] : found.versions) by_name[name] = version;
    print_result(dump({{"version", 1},
                       {"ok", ok},
                       {"versions", by_name},
                       {"why_no_gpu", found.why_no_gpu},
                       {"devices", devices}}) +
                 "\n");
  }
  return ok ? kDone : kRunFailed;
}

}  // namespace pipefit
