// Starts a scenario's flows and migrations on its cluster, each at its time, and keeps what becomes
// of them.
#pragma once

#include <memory>
#include <vector>

#include "core/sched/stopwatch.h"
#include "sim/engine/conveyor.h"
#include "sim/engine/migrations.h"

namespace freeflow::sim {

struct FlowRecord {
  Picos start = kNoTime;
  Picos end = kNoTime;
  std::string_view outcome = outcome::kWaiting;
};

// Of a connection or a tenant.
struct Meter {
  uint64_t bytes = 0;  // that have reached the memory that they were for
  Stopwatch busy;      // it has a flow that runs
};

class Traffic final : private Conveyor::Listener {
 public:
  explicit Traffic(const Scenario& scenario);

  roce::Network& network() { return cluster_.network; }
  // When this turns true, the clock is interrupted.
  bool has_ended() const { return ended_flows_ == records_.size() && migrations_.has_ended(); }
  // Of a flow or a migration.
  Picos first_start() const;
  uint64_t bytes() const { return bytes_; }

  const std::vector<FlowRecord>& records() const { return records_; }
  const std::deque<MigrationRecord>& migrations() const { return migrations_.records(); }
  const std::vector<Meter>& connections() const { return connections_; }
  const std::vector<Meter>& tenants() const { return tenants_; }

 private:
  void OnFlowEnded(uint32_t flow, std::string_view how) override;
  void OnClosed(uint32_t connection) override;
  void OnPlaced(uint64_t address, uint32_t bytes);
  void OnCompletions(uint64_t cookie);
  void InterruptIfEnded();

  void StartDueFlows();
  void StopDueWorkloads();
  void Start(uint32_t flow);
  void End(uint32_t flow, std::string_view how);
  Meter& TenantOf(uint32_t connection);
  Picos now() { return network().clock.now(); }

  const Scenario& scenario_;
  Cluster cluster_;
  std::vector<FlowRecord> records_;
  std::vector<Meter> connections_;
  std::vector<Meter> tenants_;
  uint64_t bytes_ = 0;
  size_t ended_flows_ = 0;

  struct Carrier {
    std::unique_ptr<Conveyor> conveyor;
    uint32_t ended_flows = 0;
    std::string_view failure;  // that its later flows share
  };
  std::vector<Carrier> carriers_;  // by connection
  uint64_t conveyor_bytes_ = 0;
  Migrations migrations_{cluster_, tenants_.back().busy, [this] { InterruptIfEnded(); }};

  std::vector<uint32_t> starts_;  // the flows that have a time, in its order
  size_t next_start_ = 0;
  roce::Alarm start_{network().clock, [this] { StartDueFlows(); }};
  roce::Alarm stop_{network().clock, [this] { StopDueWorkloads(); }};
};

}  // namespace freeflow::sim
