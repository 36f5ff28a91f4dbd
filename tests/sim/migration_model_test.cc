// Moves at random, with both ends of busy connections moving at once, rules changing meanwhile, and
// a crash or a partition at some step. MOVE_SEEDS says how many runs there are.
#include <gtest/gtest.h>

#include <list>

#include "tests/seeds.h"
#include "tests/sim/numbered_connection.h"
#include "tests/sim/piped_nics.h"
#include "tests/sim/scenario.h"
#include "tests/sim/simulated_migration.h"

namespace freeflow::test {
namespace {

enum class Mishap : uint8_t {
  kNone,
  kSourceCrashes,
  kTargetCrashes,
  kSourceIsCutOff,
  kTargetIsCutOff,
  kDenial
};
// How often each mishap has struck at each step, and how often migrations have ended either way.
struct MigrationCoverage {
  std::map<std::pair<Mishap, migration::Stage>, int> mishaps;
  std::map<bool, int> endings;
  int overlaps = 0;
};

class MoveRun {
 public:
  MoveRun(uint64_t seed, const Cluster::MakeNic& make_nic, MigrationCoverage& coverage)
      : random_(seed), cluster_(kNodes, seed, make_nic), coverage_(coverage) {
    // The seeds go through all pairs in turn.
    mishap_ = Mishap{static_cast<uint8_t>(seed % 6)};
    step_ = kSteps.at(seed / 6 % kSteps.size());
    for (uint32_t i = 0; i < 2; ++i) {
      programs_.emplace_back(cluster_, random_() % kNodes, i + 1).attributes.min_rnr_timer = 14;
    }
    for (int i = 0; i < 3; ++i)
      numbereds_.emplace_back(programs_[0], programs_[i == 2 ? 0 : 1], i == 1, random_);
  }

  void Run() {
    for (int step = 0; step < 400 && !testing::Test::HasFailure(); ++step) {
      numbereds_[random_() % numbereds_.size()].Act();
      if (step >= 20 && !crashed_ && random_() % 15 == 0) StartMigration(random_() % 2);
      if (random_() % 20 == 0) ChangeRules();
      cluster_.RunFor(Duration(random_() % (random_() % 10 == 0 ? 3'000'000 : 100'000)));
    }
    for (SimulatedMigration& simulated : simulations_) {
      ++coverage_.endings[simulated.Finish()];
      EXPECT_EQ(simulated.CountHosts(), 1);
      if (mishap_ == Mishap::kNone) {
        EXPECT_EQ(simulated.verdict, true) << simulated.why;
      }
    }
    cluster_.RunFor(std::chrono::milliseconds(1));
    Conclude();
  }

 private:
  static constexpr uint32_t kNodes = 4;
  static constexpr std::array kSteps = {
      migration::Stage::kPlanned, migration::Stage::kPreparing, migration::Stage::kPrepared,
      migration::Stage::kJoining, migration::Stage::kStopping,  migration::Stage::kHandedOver,
      migration::Stage::kReady,   migration::Stage::kNew,       migration::Stage::kMigrated};

  // The second rule makes each set another, and is about nobody.
  TenantGrant RulesNow() {
    const Rule all{!denied_, {Gid::FromIpv4(0x0a000000), 104}, {Gid::FromIpv4(0x0a000000), 104}};
    const Rule other{false, {Gid::FromIpv4(0x0b000000 + random_() % 99), 128}, {}};
    return {Rules({other, all})};
  }

  void ChangeRules() {
    for (const Program& program : programs_) {
      const size_t i = &program == &programs_[0] ? 0 : 1;
      std::vector<NodeId> nodes = {program.node().id()};
      if (moving_[i] != nullptr && !moving_[i]->IsOver())
        nodes = {moving_[i]->source(), moving_[i]->target()};
      for (const NodeId id : nodes) GrantOn(cluster_.node(Raw(id)));
    }
  }

  // The tenant is known on a node only while it has a container there.
  void GrantOn(Node& node) {
    const ContainerId passing{random_()};
    node.shard().AddContainer(passing, programs_[0].tenant,
                              Addresses::Of(Gid::FromIpv4(0x0c000001)));
    node.shard().Grant(programs_[0].tenant, RulesNow());
    node.shard().RemoveContainer(passing);
  }

  void StartMigration(size_t i) {
    if (moving_[i] != nullptr && !moving_[i]->IsOver()) return;
    coverage_.overlaps += moving_[1 - i] != nullptr && !moving_[1 - i]->IsOver();
    const uint32_t to = (Raw(programs_[i].node().id()) + 1 + random_() % (kNodes - 1)) % kNodes;
    const migration::Order order{.programs_travel = random_() % 4 == 0};
    SimulatedMigration& simulated = simulations_.emplace_back(
        cluster_, programs_[i], to, random_(), order,
        [this](Shard& shard, ContainerId) { shard.Grant(programs_[0].tenant, RulesNow()); });
    if (random_() % 8 == 0) simulated.longest_lookup = std::chrono::milliseconds(700);
    moving_[i] = &simulated;
    simulated.on_step = [this, &simulated](migration::Stage stage) {
      if (stage != step_ || mishap_ == Mishap::kNone || std::exchange(struck_, true)) return;
      ++coverage_.mishaps[{mishap_, step_}];
      cluster_.After(Duration(random_() % 2 * (random_() % 200'000)),
                     [this, &simulated] { Strike(simulated); });
    };
  }

  void Strike(const SimulatedMigration& simulated) {
    if (mishap_ == Mishap::kDenial) {
      denied_ = true;
      for (NumberedConnection& numbered : numbereds_) numbered.may_fail = true;
      return ChangeRules();
    }
    const bool at_source = mishap_ == Mishap::kSourceCrashes || mishap_ == Mishap::kSourceIsCutOff;
    const NodeId node = at_source ? simulated.source() : simulated.target();
    const auto set_contact = [this, node](bool contact) {
      for (uint32_t i = 0; i < kNodes; ++i) cluster_.SetContact(node, NodeId{i}, contact);
    };
    set_contact(false);
    if (mishap_ >= Mishap::kSourceIsCutOff) {
      const Duration length(random_() % (random_() % 2 == 0 ? 20'000'000 : 15'000'000'000));
      return cluster_.After(length, [set_contact] { set_contact(true); });
    }
    crashed_ = node;
    for (SimulatedMigration& each : simulations_) each.Crash(node);
    for (NumberedConnection& numbered : numbereds_) numbered.may_fail = true;
  }

  void Conclude() {
    const auto is_lost = [&](const Program& program) {
      return cluster_.directory.at({program.tenant, program.address}) == crashed_;
    };
    if (std::ranges::any_of(programs_, is_lost)) {
      for (int i = 0; i < 50; ++i) {
        for (NumberedConnection& numbered : numbereds_) numbered.Act();
        cluster_.RunFor(std::chrono::milliseconds(1));
      }
      return;
    }
    for (NumberedConnection& numbered : numbereds_) {
      numbered.Finish(cluster_);
      if (&numbered != &numbereds_.back()) {
        EXPECT_EQ(numbered.has_failed(), denied_);
      }
    }
    for (const Program& program : programs_)
      program.node().shard().RemoveContainer(program.container);
    cluster_.RunFor(std::chrono::seconds(1));
    for (uint32_t i = 0; i < kNodes; ++i) {
      if (const auto* nic = dynamic_cast<FakeNic*>(&cluster_.node(i).nic())) {
        EXPECT_EQ(nic->live_objects(), 0);
      }
    }
  }

  std::mt19937_64 random_;
  Cluster cluster_;
  MigrationCoverage& coverage_;
  std::deque<Program> programs_;
  std::deque<NumberedConnection> numbereds_;
  std::list<SimulatedMigration> simulations_;
  std::array<SimulatedMigration*, 2> moving_{};
  Mishap mishap_{};
  migration::Stage step_{};
  bool struck_ = false;
  bool denied_ = false;
  std::optional<NodeId> crashed_;
};

TEST(MigrationModel, AContainerEndsUpOnOneHostAndNothingHappensTwice) {
  const char* seeds = std::getenv("MOVE_SEEDS");
  MigrationCoverage coverage;
  std::optional<Pipes> pipes;
  const bool ran_all = ForEachSeed(seeds == nullptr ? 324 : std::stoull(seeds), [&](uint64_t seed) {
    const uint64_t nic = seed / 54 % 3;
    MoveRun(seed,
            nic == 0   ? FakeNics(seed)
            : nic == 1 ? Cluster::MakeNic(soft::MakeNic)
                       : PipedNics(pipes.emplace(seed, Pipes::Faults{.odd_amounts = true})),
            coverage)
        .Run();
  });
  if (!ran_all) return;
  EXPECT_EQ(coverage.mishaps.size(), 5 * 9) << "some mishap never struck at some step";
  EXPECT_GT(coverage.endings[false], 50);
  EXPECT_GT(coverage.endings[true], 300);
  EXPECT_GT(coverage.overlaps, 300);
}

}  // namespace
}  // namespace freeflow::test
