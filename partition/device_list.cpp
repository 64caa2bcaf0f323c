#include "partition/device_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

struct Unit {
  std::string_view name;
  double factor = 1;
};

constexpr auto kPrefixes = std::to_array<Unit>({{"", 1},
                                                {"ki", kKiB},
                                                {"mi", kMiB},
                                                {"gi", kGiB},
                                                {"ti", 1024.0 * kGiB},
                                                {"k", 1e3},
                                                {"m", 1e6},
                                                {"g", 1e9},
                                                {"t", 1e12}});

// Without spaces of any width, and with the signs for times and micro as "x" and "u".
std::string squeezed(std::string_view text) {
  std::string result(text);
  std::erase_if(result, [](unsigned char letter) { return std::isspace(letter); });
  constexpr auto kSigns = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"\u00d7", "x"}, {"\u00b5", "u"}, {"\u03bc", "u"}, {"\u00a0", ""}, {"\u202f", ""}});
  for (const auto& [sign, plain] : kSigns) {
    for (size_t at = 0; (at = result.find(sign, at)) != std::string::npos;)
      result.replace(at, sign.size(), plain);
  }
  return result;
}

std::string simplified(std::string_view text) { return lower_case(squeezed(text)); }

// The value of a number that is followed by one of `units`, and then by `ending`.
std::optional<double> quantity(std::string_view text, std::span<const Unit> units,
                               std::string_view ending) {
  if (!text.ends_with(ending)) return std::nullopt;
  text.remove_suffix(ending.size());
  const size_t split = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto amount = parse_number<double>(text.substr(0, split));
  const auto unit = std::ranges::find(units, lower_case(text.substr(split)), &Unit::name);
  if (!amount || unit == units.end()) return std::nullopt;
  return *amount * unit->factor;
}

Bytes size_from(std::string_view text, int least) {
  const std::optional<double> bytes = quantity(simplified(text), kPrefixes, "b");
  if (!bytes)
    reject("'{}' is not a memory size. Write a number and a unit, like 64MiB or 12GB.", text);
  if (*bytes < least || *bytes > 0x1p50)
    reject("the memory size '{}' must be from {} B to 1024 TiB.", text, least);
  return static_cast<Bytes>(*bytes);
}

DeviceGroup parse_group(std::string_view text, std::span<const DeviceKind> own) {
  DeviceGroup group;
  const size_t colon = text.find(':');
  const std::string_view whole = text;
  text = text.substr(0, colon);
  // A user's kind may be called 7900XT.
  const size_t times = kind_named(text, own) ? 0 : text.find_first_not_of("-0123456789");
  if (times > 0 && times != std::string_view::npos && text[times] == 'x') {
    const auto count = parse_number<int>(text.substr(0, times));
    if (!count || *count < 1 || *count > kMostDevices) {
      reject("the device count in '{}' must be from 1 to {}.", text, kMostDevices);
    }
    group.count = *count;
    text = text.substr(times + 1);
  }
  if (text.empty()) reject("a device is missing from the list. Write it like 8xK80 or V100,2xT4.");
  group.kind = &find_kind(text, own);
  if (colon != std::string_view::npos) group.memory = parse_size(whole.substr(colon + 1));
  return group;
}

}  // namespace

Bytes parse_size(std::string_view text) { return size_from(text, 1); }

Bytes parse_size_or_zero(std::string_view text) {
  return simplified(text) == "0" ? 0 : size_from(text, 0);
}

Seconds parse_latency(std::string_view text) {
  constexpr auto kParts = std::to_array<Unit>({{"", 1}, {"m", 1e-3}, {"u", 1e-6}, {"n", 1e-9}});
  const std::optional<double> seconds = quantity(simplified(text), kParts, "s");
  if (!seconds || *seconds > 10)
    reject("'{}' is not a latency of at most 10 s. Write it like 10us or 0.2ms.", text);
  return *seconds;
}

double parse_rate(std::string_view text) {
  const std::string exact = squeezed(text), simple = lower_case(exact);
  std::optional<double> rate;
  for (const auto& [ending, bytes] :
       {Unit{"B/s", 1}, {"B/S", 1}, {"Bps", 1}, {"b/s", 0.125}, {"bps", 0.125}}) {
    if (const auto amount = quantity(exact, kPrefixes, ending)) rate = *amount * bytes;
  }
  if (const auto bits = quantity(simple, kPrefixes, "bit/s")) rate = *bits / 8;
  if (exact == simple && simple.ends_with("b/s"))
    reject("'{}' may be in bytes or in bits. Write it like 12 GB/s or 100 Gbit/s.", text);
  if (!rate) reject("'{}' is not a bandwidth. Write it like 12 GB/s or 100 Gbit/s.", text);
  if (*rate < 1e3 || *rate > 1e15)
    reject("the bandwidth '{}' must be from 1 KB/s to 1000 TB/s.", text);
  return *rate;
}

const DeviceKind* kind_named(std::string_view name, std::span<const DeviceKind> kinds) {
  const auto found = std::ranges::find(
      kinds, simplified(name), [](const DeviceKind& kind) { return simplified(kind.name); });
  return found == kinds.end() ? nullptr : &*found;
}

const DeviceKind& find_kind(std::string_view name, std::span<const DeviceKind> own) {
  std::vector<std::string> names;
  for (const std::span<const DeviceKind> kinds : {own, device_kinds()}) {
    if (const DeviceKind* kind = kind_named(name, kinds)) return *kind;
    for (const DeviceKind& kind : kinds) names.push_back(kind.name);
  }
  if (const std::string word = simplified(name); word == "cuda" || word == "gpu") {
    reject(
        "'{}' is no kind of device. Give auto for the visible GPUs, which CUDA_VISIBLE_DEVICES "
        "chooses, or a kind such as V100.",
        name);
  }
  reject("unknown device kind '{}'. {} A cluster file can describe others, under \"kinds\".", name,
         suggestion(name, names));
}

std::vector<DeviceGroup> parse_device_list(std::string_view text, std::span<const DeviceKind> own) {
  std::vector<DeviceGroup> groups;
  for (const std::string& entry : split_text(simplified(text), ',')) {
    groups.push_back(parse_group(entry, own));
    if (device_count(groups) > kMostDevices) reject("the list has over {} devices.", kMostDevices);
  }
  return groups;
}

std::string device_list_text(std::span<const DeviceGroup> groups) {
  std::vector<std::string> entries;
  for (const DeviceGroup& group : groups) {
    std::string entry = group.count == 1 ? "" : fmt::format("{}x", group.count);
    entry += group.kind->name;
    if (group.memory % kMiB != 0) {
      entry += fmt::format(":{}B", group.memory);
    } else if (group.memory > 0) {
      entry += fmt::format(":{}MiB", group.memory / kMiB);
    }
    entries.push_back(entry);
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

}  // namespace pipefit
