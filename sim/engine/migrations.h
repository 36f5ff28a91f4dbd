// Starts a scenario's migrations and drains, each at its time, and keeps what becomes of them.
#pragma once

#include <deque>
#include <list>
#include <vector>

#include "sim/engine/simulated_migration.h"

namespace freeflow::sim {

class Migrations {
 public:
  // `copying` runs while memory is being copied. `on_ended` is called when has_ended() turns true.
  Migrations(Cluster& cluster, Stopwatch& copying, std::function<void()> on_ended);

  bool has_ended() const { return next_ == scenario_.relocations.size() && batches_.empty(); }
  const std::deque<MigrationRecord>& records() const { return records_; }

  // Move 0 has the connection after the scenario's last, and so on.
  void OnCompletions(uint32_t connection);
  // Some has arrived on a connection of that container.
  void OnPayload(uint32_t container);

 private:
  // Of one event.
  struct Batch {
    const Relocation& relocation;
    std::list<MigrationRecord*> waiting;
    uint32_t running = 0;
  };

  void OpenDueBatches();
  void Advance();
  void Start(Batch& batch, MigrationRecord& record);
  Node PickTarget(const Relocation& relocation) const;
  bool IsMoving(uint32_t container) const;

  Cluster& cluster_;
  const Scenario& scenario_ = cluster_.scenario;
  Stopwatch& copying_;
  const std::function<void()> on_ended_;
  size_t next_ = 0;
  std::list<Batch> batches_;
  std::deque<MigrationRecord> records_;
  std::deque<SimulatedMigration> simulations_;
  std::vector<MigrationRecord*> last_moves_;  // by container, or null
  std::vector<uint32_t> loads_;  // by host: a container that moves counts at its target
  roce::Alarm due_{cluster_.network.clock, [this] { OpenDueBatches(); }};
};

}  // namespace freeflow::sim
