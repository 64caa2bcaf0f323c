#pragma once

// What graph.json calls things. Each list is in the order of its enum.

#include <array>
#include <string_view>

namespace pipefit::words {

using Word = std::string_view;

inline constexpr Word kFormat = "pipefit graph";

// How a node names a value that no node computes.
inline constexpr Word kInput = "input:";
inline constexpr Word kWeight = "weight:";
inline constexpr Word kRandom = "random";

inline constexpr auto kDTypes = std::to_array<Word>({"float32", "float64", "int64", "bool"});
inline constexpr auto kConditions = std::to_array<Word>({"zero", "not zero", "not negative"});
inline constexpr auto kFallbacks =
    std::to_array<Word>({"nothing", "mask", "same tokens", "next tokens"});
inline constexpr auto kWeightKinds = std::to_array<Word>({"parameter", "buffer", "constant"});
inline constexpr auto kStarts =
    std::to_array<Word>({"filled", "normal", "uniform", "given", "stored"});

}  // namespace pipefit::words
