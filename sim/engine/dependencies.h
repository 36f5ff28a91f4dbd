// Starts the flows that wait for other flows or for gates, and opens the gates.
#pragma once

#include <functional>
#include <queue>
#include <vector>

#include "sim/engine/cluster.h"

namespace freeflow::sim {

class Dependencies {
 public:
  class Listener {
   public:
    virtual void Start(uint32_t flow) = 0;
    // It will never start.
    virtual void End(uint32_t flow, std::string_view how) = 0;
    virtual void OnGatesOpened() = 0;

   protected:
    ~Listener() = default;
  };

  Dependencies(Cluster& cluster, Listener& listener);

  void OnFinished(uint32_t flow);
  // All that waits for the flow ends so.
  void OnFailed(uint32_t flow, std::string_view how);

  bool has_ended() const { return closed_gates_ == 0; }
  // By gate; kNoTime if it has not opened.
  const std::vector<Picos>& opened_at() const { return opened_at_; }

 private:
  struct Due {
    Picos at;
    uint32_t gate;
    Picos frozen;  // its container's total when the wait began

    auto operator<=>(const Due&) const = default;
  };

  void ReleaseFlow(uint32_t flow);
  void ReleaseGate(uint32_t gate);
  void Await(uint32_t gate, Picos delay);
  void OpenDueGates();
  Picos FrozenTimeOf(uint32_t gate);

  Cluster& cluster_;
  const Scenario& scenario_ = cluster_.scenario;
  Listener& listener_;
  // What each still waits for, or kFailed.
  std::vector<uint32_t> flow_waits_;
  std::vector<uint32_t> gate_waits_;
  std::vector<Picos> opened_at_;
  size_t closed_gates_ = scenario_.gates.size();
  std::priority_queue<Due, std::vector<Due>, std::greater<>> due_;
  roce::Alarm alarm_{cluster_.network.clock, [this] { OpenDueGates(); }};
};

}  // namespace freeflow::sim
