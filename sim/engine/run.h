// Runs one scenario to its end, and returns what was observed.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <vector>

#include "sim/engine/traffic.h"

namespace freeflow::sim {

// Since the start.
struct Total {
  uint64_t bytes = 0;
  Duration busy{};

  Total operator-(const Total& earlier) const {
    return {bytes - earlier.bytes, busy - earlier.busy};
  }
};

struct Sample {
  Picos at;
  uint64_t longest_queue;  // since the sample before
  roce::FabricCounters counters;
  std::vector<Total> tenants;
  std::vector<roce::Switch::Backlog> queues;  // those that are recorded
  std::vector<Delivery> deliveries;           // since the sample before
};

struct PortUse {
  Node from;
  Node to;
  roce::Port::Counters counters;
  bool is_inner = false;
};

// From the end of the warm-up, or the first flow's or move's start if that is later, to the end.
struct Window {
  Picos begin;
  Picos end;
  std::vector<Total> tenants;
  std::vector<Total> connections;
  std::vector<PortUse> ports;
};

struct PfcEvent {
  Picos at;
  Node node;
  uint32_t port;
  bool pause;
};

struct Observations {
  static constexpr size_t kMaxPfcEvents = 2'000'000;
  static constexpr size_t kMaxDeliveries = 8'000'000;

  enum class End : uint8_t {
    kFinished,  // no flow or move is left
    kDuration,
    kStalled,  // flows are left, and nothing can happen any more
  };

  End end;
  std::vector<FlowRecord> flows;
  std::vector<Picos> gates_opened_at;
  std::deque<MigrationRecord> migrations;
  std::vector<Sample> samples;  // the first is at the first start, and the last at the end
  Window window;
  std::vector<PfcEvent> pfc;  // the first ones
  uint64_t bytes_in_fabric;   // at the end
  std::set<std::string> warnings;
};

// The pcap files go into `folder`. `progress` gets the part that is done.
Result<Observations> Run(const Scenario& scenario, const std::filesystem::path& folder,
                         const std::function<void(double)>& progress);

}  // namespace freeflow::sim
