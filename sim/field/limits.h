// The limits of a simulation, whichever kind of file describes it.
#pragma once

#include <cstdint>

#include "backends/sim/fabric/topology.h"

namespace freeflow::sim {

using roce::kNoTime;
using roce::Node;
using roce::Picos;

inline constexpr Picos kLongestTime = std::chrono::days(1);
inline constexpr uint32_t kMaxHosts = 32768;
inline constexpr uint32_t kMaxSwitches = 8192;
inline constexpr uint32_t kMaxLinks = 262144;
inline constexpr uint64_t kLeastLinkBits = 1'000'000;
inline constexpr uint64_t kMostLinkBits = 10'000'000'000'000;
inline constexpr Picos kLongestLinkDelay = std::chrono::seconds(1);
inline constexpr uint32_t kMaxFlows = 4'000'000;
inline constexpr uint64_t kMaxFlowBytes = uint64_t{1} << 40;

}  // namespace freeflow::sim
