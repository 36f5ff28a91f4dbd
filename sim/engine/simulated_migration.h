// One container's move. The two cores run theirs (core/migration/protocol.h), and this plays the
// rest: the copy of the memory, the routers' messages, the program's return and the arbiter.
// docs/simulator-model.md has the steps.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "core/sched/stopwatch.h"
#include "sim/engine/copier.h"

namespace freeflow::sim {

struct MigrationRecord {
  enum class Outcome : uint8_t { kWaiting, kRunning, kMigrated, kAborted, kNeedless };

  uint32_t container = 0;
  Outcome outcome = Outcome::kWaiting;
  std::string why;
  std::optional<Node> from;
  std::optional<Node> to;
  uint32_t qps = 0;
  uint32_t rounds = 0;
  uint64_t copied_bytes = 0;
  uint64_t final_bytes = 0;  // that were left to copy after the stop
  uint64_t checkpoint_bytes = 0;

  // In order, and kNoTime until they have happened.
  Picos start = kNoTime;
  Picos frozen = kNoTime;
  Picos handed_over = kNoTime;
  Picos copied = kNoTime;
  Picos thawed = kNoTime;
  Picos end = kNoTime;
  Picos first_payload = kNoTime;  // on any of its connections, once it has thawed
};

// It must last as long as the cluster runs.
class SimulatedMigration {
 public:
  // The record has its container and hosts. `connection` is for the Copier, and `copying` runs
  // while that has work.
  SimulatedMigration(Cluster& cluster, uint32_t connection, const Relocation& relocation,
                     MigrationRecord& record, Stopwatch& copying, std::function<void()> on_over);

  void OnCompletions();

 private:
  struct End final : migration::Driver {
    End(SimulatedMigration& whole, Node at)
        : simulated(whole), node(at), host(whole.cluster_.host(at)) {}

    void Send(migration::Message message) override;
    void OnStage(migration::Stage next, const std::string& why) override;
    ContextId NameContext(ContainerId id, ContextId /*token*/) override {
      return ContextId{Raw(id)};
    }
    void DeliverDue();

    SimulatedMigration& simulated;
    Node node;
    SimulatedHost& host;
    ContainerId container{};
    migration::Stage stage = migration::Stage::kNew;  // that has been acted on
    Picos sends_until{};
    std::deque<std::pair<Picos, migration::Message>> outbox;  // on their way from here
    roce::Alarm post{simulated.cluster_.network.clock, [this] { DeliverDue(); }};
  };

  void Copy(uint64_t bytes, const std::function<void()>& then);
  void StopCopying();
  uint64_t DirtyBytes(Picos until) const;
  void PreCopy(uint64_t last_bytes);
  void StartSource();
  void React(End& end, migration::Stage stage);
  void CopyRest();
  void Return(size_t step);
  void GiveUp(const std::string& why);
  void AskArbiter(bool requested);
  void Announce();
  void Thaw();
  void Finish();
  Picos now() const { return cluster_.network.clock.now(); }

  Cluster& cluster_;
  const Migration& settings_ = cluster_.scenario.migration;
  const migration::Id id_;
  const Relocation& relocation_;
  MigrationRecord& record_;
  Stopwatch& copying_;
  const std::function<void()> on_over_;
  Program& program_ = cluster_.program(record_.container);
  End source_{*this, *record_.from};
  End target_{*this, *record_.to};
  std::unique_ptr<Copier> copier_;
  bool is_copying_ = false;
  Picos round_began_ = kNoTime;
  std::vector<Program::Step> return_steps_;
  std::optional<bool> verdict_;  // the first request wins
  roce::Alarm arbiter_{cluster_.network.clock, [this] { Announce(); }};
};

}  // namespace freeflow::sim
