#include "ir/size_space.h"

#include <algorithm>
#include <map>

#include "ir/error.h"

namespace pipefit {
namespace {

constexpr int kMostSplits = 2048;

struct Box {
  Bindings low, high;
};

// None if a divisor is nowhere positive in the box.
std::optional<Dim::Bounds> bounds_in(const Dim& size, const Bindings& low, const Bindings& high) {
  try {
    return size.bounds(low, high);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool may_hold(const Condition& condition, const Bindings& low, const Bindings& high) {
  const auto range = bounds_in(condition.size, low, high);
  if (!range) return false;
  if (condition.kind == Condition::Kind::kNotZero) return range->least != 0 || range->most != 0;
  return range->most >= 0 && (condition.kind == Condition::Kind::kNotNegative || range->least <= 0);
}

bool always_holds(const Condition& condition, const Bindings& low, const Bindings& high) {
  const auto range = bounds_in(condition.size, low, high);
  if (!range) return false;
  if (condition.kind == Condition::Kind::kNotZero) return range->least > 0 || range->most < 0;
  return range->least >= 0 && (condition.kind == Condition::Kind::kNotNegative || range->most == 0);
}

// The widest of the dimensions that `size` depends on, or failing that of all. Empty for a point.
std::string dimension_to_split(const Box& box, const Dim& size) {
  std::string widest;
  std::pair<bool, int64_t> best;
  for (const auto& [name, high] : box.high) {
    const std::pair merit(size.depends_on(name), high - box.low.at(name));
    if (merit.second == 0 || merit <= best) continue;
    widest = name;
    best = merit;
  }
  return widest;
}

}  // namespace

bool holds(const Condition& condition, const Bindings& sizes) {
  return may_hold(condition, sizes, sizes);
}

SizeSpace::SizeSpace(Bindings smallest, Bindings largest, const std::vector<Condition>& conditions)
    : smallest_(std::move(smallest)), largest_(std::move(largest)) {
  smallest_.insert(largest_.begin(), largest_.end());
  for (const Condition& condition : conditions) {
    if (!always_holds(condition, smallest_, largest_)) conditions_.push_back(condition);
  }
}

SizeSpace::Peak SizeSpace::peak(const Dim& size, int64_t floor) const {
  Peak found{floor};
  const auto possible = [&](const Bindings& low, const Bindings& high) {
    return std::ranges::all_of(conditions_,
                               [&](const Condition& c) { return may_hold(c, low, high); });
  };
  std::multimap<int64_t, Box, std::greater<>> open;  // By bound.
  const auto look_into = [&](Box box) {
    const auto range = bounds_in(size, box.low, box.high);
    if (!range || range->most <= found.bound || !possible(box.low, box.high)) return;
    for (const Bindings* corner : {&box.high, &box.low}) {
      const auto value = bounds_in(size, *corner, *corner);
      if (value && value->most > found.bound && possible(*corner, *corner))
        found = {value->most, *corner};
    }
    open.emplace(range->most, std::move(box));
  };

  size.bounds(smallest_, largest_);  // An overflow is an error, and no reason to drop a box.
  look_into({smallest_, largest_});
  for (int splits = 0; !open.empty() && open.begin()->first > found.bound; ++splits) {
    if (splits == kMostSplits) return {open.begin()->first, std::move(found.at)};
    Box lower = std::move(open.extract(open.begin()).mapped());
    const std::string name = dimension_to_split(lower, size);
    if (name.empty()) continue;
    Box upper = lower;
    lower.high[name] = (lower.low[name] + lower.high[name]) / 2;
    upper.low[name] = lower.high[name] + 1;
    look_into(std::move(upper));
    look_into(std::move(lower));
  }
  return found;
}

bool SizeSpace::grows(const Shape& shape) const {
  return std::ranges::all_of(shape, [&](const Dim& size) {
    return size.is_constant() || size.bounds(smallest_, largest_).most == size.evaluate(largest_);
  });
}

Bytes SizeSpace::most_bytes(const TensorType& type) const {
  if (grows(type.shape)) return type.bytes(largest_);
  // Where the search gives up, the axes' own peaks may give the tighter bound.
  int64_t by_axes = 1;
  for (const Dim& size : type.shape) by_axes = checked_multiply(by_axes, peak(size).bound);
  return checked_multiply(std::min(by_axes, peak(element_count(type.shape)).bound),
                          size_of(type.dtype));
}

}  // namespace pipefit
