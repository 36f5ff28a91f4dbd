// Takes a simulated program to another node, and plays all that the core leaves to others: the two
// hosts, the library, the arbiter and the directory. Each of them takes a random time.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <random>
#include <string>

#include "tests/sim/program.h"

namespace freeflow::test {

// It must last as long as the cluster runs.
class SimulatedMigration {
 public:
  // `at_target` is called once the container is known there, to give it its grants.
  SimulatedMigration(Cluster& cluster, Program& program, uint32_t to, uint64_t seed,
                     migration::Order order = {},
                     const std::function<void(Shard&, ContainerId)>& at_target = nullptr);

  bool IsOver() const { return source_.IsOver() && target_.IsOver() && !program_.rests_; }
  // Runs the cluster until then. True if the program has moved.
  bool Finish();
  // That node's router forgets the migration and all of its part.
  void Crash(NodeId node);

  NodeId source() const { return source_.node.id(); }
  NodeId target() const { return target_.node.id(); }
  // How many of the two have the container running.
  int CountHosts() const;

  std::optional<bool> verdict;  // the arbiter's
  std::string why;
  bool has_stopped = false;
  std::string state;  // the checkpoint that was handed over
  // At each stage of either end, and at the verdict with kNew. It must not call a shard.
  std::function<void(migration::Stage)> on_step = [](migration::Stage) {};
  // It may change a message on its way.
  std::function<void(migration::Message&)> on_message = [](migration::Message&) {};
  Duration longest_lookup = std::chrono::milliseconds(3);

 private:
  struct End final : migration::Driver {
    End(SimulatedMigration& whole, Node& at, ContainerId id)
        : simulated(whole), node(at), container(id) {}

    void Send(migration::Message message) override;
    void OnStage(migration::Stage next, const std::string& reason) override;
    ContextId NameContext(ContainerId id, ContextId /*token*/) override {
      return ContextId{Raw(id)};
    }
    bool IsOver() const { return stage >= migration::Stage::kMigrated; }

    SimulatedMigration& simulated;
    Node& node;
    ContainerId container;
    migration::Stage stage = migration::Stage::kNew;
    Time last_delivery{};
    bool cut_off = false;
    bool crashed = false;
  };

  Duration Soon() { return Duration(random_() % 300'000); }
  void React(End& end, migration::Stage stage);
  void Return(size_t step);
  void AskArbiter(End& end, bool requested);
  void Announce();

  Cluster& cluster_;
  Program& program_;
  std::mt19937_64 random_;
  migration::Id id_;
  End source_;
  End target_;
  bool travels_;
  std::shared_ptr<std::vector<std::shared_ptr<void>>> memories_;
};

}  // namespace freeflow::test
