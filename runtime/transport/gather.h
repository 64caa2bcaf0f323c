#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "runtime/transport/world.h"

namespace pipefit {

// Every rank calls this, and gets each rank's number or plain struct. The ranks run the same build.
template <class Value>
std::vector<Value> gather_values(World& world, const Value& mine) {
  static_assert(std::is_trivially_copyable_v<Value>);
  std::vector<Value> all;
  for (const std::string& text :
       world.all_gather({reinterpret_cast<const char*>(&mine), sizeof mine})) {
    std::memcpy(&all.emplace_back(), text.data(), sizeof mine);
  }
  return all;
}

// Likewise. Gives the first of the ranks' messages that is not empty, if there is one.
inline std::string first_said(World& world, const std::string& mine) {
  for (std::string& text : world.all_gather(mine)) {
    if (!text.empty()) return std::move(text);
  }
  return "";
}

}  // namespace pipefit
