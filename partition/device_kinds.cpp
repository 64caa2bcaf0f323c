// The built-in links and kinds of device. docs/hardware.md gives the source of each figure.

#include <algorithm>
#include <array>
#include <cctype>

#include "ir/error.h"
#include "ir/text.h"
#include "partition/hardware.h"

namespace pipefit {
namespace {

constexpr Link kPcie3{12e9, 10e-6};
constexpr Link kPcie4{24e9, 10e-6};
constexpr Link kPcie5{48e9, 10e-6};
constexpr Link kNvlink1{60e9, 5e-6};
constexpr Link kNvlink2{120e9, 5e-6};
constexpr Link kNvlink3{240e9, 5e-6};
constexpr Link kNvlink4{360e9, 5e-6};
constexpr Link kEthernet10{1.1e9, 50e-6};

constexpr auto kLinks = std::to_array<NamedLink>({
    {"pcie", kPcie3},
    {"pcie3", kPcie3},
    {"pcie4", kPcie4},
    {"pcie5", kPcie5},
    {"nvlink", kNvlink2},
    {"nvlink1", kNvlink1},
    {"nvlink2", kNvlink2},
    {"nvlink3", kNvlink3},
    {"nvlink4", kNvlink4},
    {"ethernet", kEthernet10},
    {"ethernet-1g", {0.11e9, 100e-6}},
    {"ethernet-10g", kEthernet10},
    {"ethernet-25g", {2.75e9, 40e-6}},
    {"ethernet-40g", {4.4e9, 40e-6}},
    {"ethernet-100g", {11e9, 30e-6}},
    {"infiniband", {11.5e9, 10e-6}},
    {"infiniband-fdr", {6.2e9, 10e-6}},
    {"infiniband-edr", {11.5e9, 10e-6}},
    {"infiniband-hdr", {23e9, 10e-6}},
    {"infiniband-ndr", {46e9, 10e-6}},
});

std::string letters_and_digits(std::string_view text) {
  std::string result = lower_case(text);
  std::erase_if(result, [](unsigned char letter) { return !std::isalnum(letter); });
  return result;
}

// The other ways in which people write a link's name.
bool is_spelling_of(const std::string& text, std::string_view link) {
  const std::string name = letters_and_digits(link);
  const auto any_of = [&](std::initializer_list<std::string> spellings) {
    return std::ranges::find(spellings, text) != spellings.end();
  };
  if (text == name) return true;
  if (name.starts_with("ethernet") && name.ends_with('g')) {
    const std::string rate = name.substr(8, name.size() - 9);
    return any_of({"ethernet" + rate, name + "b", name + "bps", rate + "gbe", rate + "gethernet",
                   rate + "gbethernet"});
  }
  if (name.starts_with("infiniband")) {
    const std::string rate = name.substr(10);
    return any_of({"ib" + rate, rate + "infiniband"}) || (!rate.empty() && text == rate);
  }
  if (!std::isdigit(static_cast<unsigned char>(name.back()))) return false;
  const std::string family = name.substr(0, name.size() - 1);
  return any_of({name + "0", name + "x16", name + "0x16", family + "gen" + name.back()});
}

constexpr int kMaxwell = 5;
constexpr int kPascal = 6;
constexpr int kAmpere = 8;
constexpr int kHopper = 9;

// What kernels reach of a card's peak.
struct Efficiency {
  double matmul = 0, convolution = 0;
  double half_speedup = 1;
};

constexpr double kAttentionShare = 0.3;
constexpr double kBandwidthShare = 0.8;
constexpr double kWinograd = 4.5;
constexpr Seconds kSerialFlop = 4.8e-9;  // In a sum that one core works on, at the full share.

Efficiency efficiency_of(int generation, const GpuFigures& figures) {
  if (generation < kMaxwell) return {0.55, 0.31};
  if (generation <= kPascal) return {0.88, 0.63};
  // From Ampere on, all but the A100's chip have twice the float lanes, and cannot keep them fed.
  // That chip is the one with few flops for each byte of bandwidth.
  const bool doubled =
      generation > kAmpere || (generation == kAmpere && figures.flops > 16 * figures.bandwidth);
  if (!doubled) return {0.88, 0.82, generation < kAmpere ? 5.0 : 12.0};
  return generation == kHopper ? Efficiency{0.75, 0.65, 12} : Efficiency{0.65, 0.55, 3};
}

// A card of about 70 W cannot hold its boost clock.
constexpr double kAtLowPower = 0.6;

GpuFigures card(std::string name, int generation, Bytes mebibytes, double teraflops,
                double gigabytes_per_second, std::optional<Link> link = {}) {
  return {std::move(name),
          generation,
          mebibytes * kMiB,
          teraflops * 1e12,
          gigabytes_per_second * 1e9,
          link};
}

const std::vector<GpuFigures>& cards() {
  static const std::vector<GpuFigures> all = {
      card("K80", 3, 11441, 4.11, 241),  // One of the board's two GPUs.
      card("M40", 5, 11520, 6.83, 288),
      card("GTX1050", 6, 2000, 1.86, 112),
      card("GTX1060", 6, 6016, 4.38, 192),
      card("GTX1070", 6, 8024, 6.46, 256),
      card("GTX1080", 6, 8024, 8.87, 320),
      card("GTX1080Ti", 6, 11032, 11.3, 484),
      card("P40", 6, 22919, 11.8, 347),
      card("P100", 6, 16280, 10.6, 732, kNvlink1),
      card("V100", 7, 16160, 15.7, 897, kNvlink2),
      card("T4", 7, 15109, 8.14 * kAtLowPower, 320),
      card("RTX2080Ti", 7, 11032, 13.5, 616),
      card("RTX3060", 8, 12040, 12.7, 360),
      card("RTX3080", 8, 10032, 29.8, 760),
      card("RTX3090", 8, 24080, 35.6, 936),
      card("RTX4080", 8, 16056, 48.7, 717),
      card("RTX4090", 8, 24564, 82.6, 1010),
      card("RTX5090", 12, 32112, 105, 1790),
      card("A10", 8, 23040, 31.2, 600),
      card("A40", 8, 46080, 37.4, 696),
      card("A6000", 8, 48168, 38.7, 768),
      card("L4", 8, 23040, 30.3 * kAtLowPower, 300),
      card("L40S", 8, 46080, 91.6, 864),
      card("A100", 8, 40536, 19.5, 1560, kNvlink3),
      card("H100", 9, 81559, 66.9, 3360, kNvlink4),
      card("H200", 9, 141496, 66.9, 4890, kNvlink4),
  };
  return all;
}

}  // namespace

std::span<const NamedLink> named_links() { return kLinks; }

Link find_link(std::string_view name) {
  const std::string text = letters_and_digits(name);
  std::vector<std::string> names;
  for (const NamedLink& known : kLinks) {
    if (is_spelling_of(text, known.name)) return known.link;
    names.emplace_back(known.name);
  }
  reject("unknown link '{}'. {}", name, suggestion(name, names));
}

DeviceKind gpu_kind(const GpuFigures& figures) {
  const int generation = figures.generation > 0 ? figures.generation : kAmpere;
  const Link pcie = generation < kAmpere ? kPcie3 : generation < kHopper ? kPcie4 : kPcie5;
  const Link host_link = figures.host_link.value_or(pcie);
  const Efficiency efficiency = efficiency_of(generation, figures);
  return {.name = figures.name,
          .memory = figures.memory,
          .reserve = generation <= kPascal ? 512 * kMiB : kGiB,
          .flops = figures.flops,
          .bandwidth = kBandwidthShare * figures.bandwidth,
          .shares = {efficiency.matmul, kAttentionShare, efficiency.convolution},
          .launch = 6e-6,
          .link = figures.link.value_or(Link{host_link.bandwidth * 5 / 6, 15e-6}),
          .host_link = host_link,
          .winograd = kWinograd,
          .wave = kSerialFlop * figures.flops,
          .generation = generation,
          .half_speedup = efficiency.half_speedup};
}

int least_generation(DType precision) {
  return precision == DType::kBFloat16 ? kAmpere : precision == DType::kFloat16 ? kPascal : 0;
}

const GpuFigures* figures_of(std::string_view kind_name) {
  const auto found = std::ranges::find(cards(), kind_name, &GpuFigures::name);
  return found == cards().end() ? nullptr : &*found;
}

std::span<const DeviceKind> device_kinds() {
  static const std::vector<DeviceKind> kinds = [] {
    std::vector<DeviceKind> all = {{.name = "cpu",
                                    .flops = 150e9,
                                    .bandwidth = 60e9,
                                    .cache = 4 * kMiB,
                                    .shares = {0.9, 0.65, 0.75},
                                    .launch = 2e-6,
                                    .link = {5e9, 50e-6},
                                    .host_link = {8e9, 10e-6}}};
    for (const GpuFigures& figures : cards()) all.push_back(gpu_kind(figures));
    return all;
  }();
  return kinds;
}

}  // namespace pipefit
