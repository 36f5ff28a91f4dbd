// Starts a scenario's flows and migrations on its cluster, each at its time, and keeps what becomes
// of them.
#pragma once

#include <memory>
#include <vector>

#include "core/sched/stopwatch.h"
#include "sim/engine/conveyor.h"
#include "sim/engine/dependencies.h"
#include "sim/engine/inner_links.h"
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

// A connection's payload in some time.
struct Delivery {
  uint32_t connection;
  uint64_t bytes;
};

class Traffic final : private Carrier::Listener, private Dependencies::Listener {
 public:
  explicit Traffic(const Scenario& scenario);

  roce::Network& network() { return cluster_.network; }
  // When this turns true, the clock is interrupted.
  bool has_ended() const {
    return ended_flows_ == records_.size() && dependencies_.has_ended() && migrations_.has_ended();
  }
  // Of a flow or a migration.
  Picos first_start() const;
  uint64_t bytes() const { return bytes_; }

  const std::vector<FlowRecord>& records() const { return records_; }
  const std::deque<MigrationRecord>& migrations() const { return migrations_.records(); }
  const std::vector<Meter>& connections() const { return connections_; }
  const std::vector<Meter>& tenants() const { return tenants_; }
  const InnerLinks& inner_links() const { return inner_links_; }
  const std::vector<Picos>& gates_opened_at() const { return dependencies_.opened_at(); }
  // Since the last call, in the order of the connections. Those with none are left out.
  std::vector<Delivery> TakeDeliveries();

 private:
  void OnFlowEnded(uint32_t flow, std::string_view how) override;
  void OnClosed(uint32_t connection) override;
  void OnPayload(uint32_t connection, uint64_t bytes) override;
  void OnGatesOpened() override { InterruptIfEnded(); }
  void OnPlaced(uint64_t address, uint32_t bytes);
  void OnCompletions(uint64_t cookie);
  void InterruptIfEnded();

  void StartDueFlows();
  void StopDueConnections();
  void Start(uint32_t flow) override;
  void End(uint32_t flow, std::string_view how) override;
  std::unique_ptr<Carrier> Open(uint32_t connection);
  void DestroyClosed();
  void SetBusy(uint32_t connection, bool is_busy);
  Meter& TenantOf(uint32_t connection);
  Picos now() { return network().clock.now(); }

  const Scenario& scenario_;
  Cluster cluster_;
  std::vector<FlowRecord> records_;
  std::vector<Meter> connections_;
  std::vector<Meter> tenants_;
  uint64_t bytes_ = 0;
  size_t ended_flows_ = 0;

  std::vector<uint32_t> receivers_;  // the connections with payload that has not been taken

  struct Slot {
    std::unique_ptr<Carrier> carrier;
    uint32_t ended_flows = 0;
    std::string_view failure;  // that its later flows share
    uint64_t untaken_bytes = 0;
  };
  InnerLinks inner_links_{scenario_, network().clock};
  std::unique_ptr<roce::TcpStacks> tcp_;  // from its first use
  std::vector<Slot> slots_;               // by connection
  std::vector<uint32_t> closed_;
  uint64_t carrier_bytes_ = 0;
  Dependencies dependencies_{cluster_, *this};
  Migrations migrations_{cluster_, tenants_.back().busy, [this] { InterruptIfEnded(); }};

  std::vector<uint32_t> starts_;  // the flows that have a time, in its order
  size_t next_start_ = 0;
  std::vector<uint32_t> stops_;  // the same for connections
  size_t next_stop_ = 0;
  roce::Alarm destroy_{network().clock, [this] { DestroyClosed(); }};
  roce::Alarm start_{network().clock, [this] { StartDueFlows(); }};
  roce::Alarm stop_{network().clock, [this] { StopDueConnections(); }};
};

}  // namespace freeflow::sim
