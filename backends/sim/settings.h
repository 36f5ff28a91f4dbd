// What can be set in the fabric's NICs and switches. docs/simulator-model.md explains each.
#pragma once

#include <cstdint>
#include <string_view>

#include "backends/sim/clock.h"

namespace freeflow::roce {

// Thresholds and steps are given for a link of this rate, and scale with a link's own.
inline constexpr double kReferenceBits = 100e9;

struct DcqcnSettings {
  double gain = 1.0 / 256;
  Picos notice_interval{};  // the least between two CNPs for a QP
  Picos alpha_interval = std::chrono::microseconds(1);
  Picos decrease_interval = std::chrono::microseconds(4);
  Picos increase_interval = std::chrono::microseconds(300);
  uint64_t recovery_steps = 1;
  uint64_t additive_bits = 20'000'000;
  uint64_t hyper_bits = 200'000'000;
};

struct HpccSettings {
  double utilization = 0.95;
  uint64_t additive_bits = 50'000'000;
  uint64_t additive_steps = 5;
};

struct Settings {
  uint32_t mtu = 4096;
  // Without them, a region's memory is never touched.
  bool carries_bytes = false;
  Picos control_delay{};  // of each control request to a NIC
  Picos reroute_delay{};

  uint64_t buffer_bytes = 32'000'000;
  bool pfc = true;
  double pause_share = 1.0 / 8;
  uint64_t ecn_min_bytes = 400'000;
  uint64_t ecn_max_bytes = 1'600'000;
  double ecn_probability = 0.2;

  std::string_view congestion_control = "dcqcn";  // a name from Schemes()
  uint64_t least_bits = 100'000'000;              // to which it slows a QP
  DcqcnSettings dcqcn;
  HpccSettings hpcc;
};

}  // namespace freeflow::roce
