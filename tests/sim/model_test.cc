// Random work between containers on two cores, checked against a model.
#include "tests/sim/model.h"

#include <cstdlib>

#include "backends/soft/soft_nic.h"
#include "tests/seeds.h"
#include "tests/sim/piped_nics.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

constexpr uint64_t kSeeds = 100;
constexpr int kSteps = 1500;

// Returns a digest of all that the programs saw, and when.
uint64_t Simulate(uint64_t seed, const Cluster::MakeNic& make_nic, ModelCoverage& coverage) {
  std::mt19937_64 random(seed);
  Cluster cluster(2, seed, make_nic);
  std::deque<Program> programs;
  for (uint32_t i = 0; i < 4; ++i) programs.emplace_back(cluster, i % 2, i + 1);
  std::deque<ModelConnection> connections;
  for (int i = 0; i < 5; ++i) {
    Program& first = programs[random() % 4];
    connections.emplace_back(first, programs[random() % 4], random, coverage);
  }

  uint64_t digest = 0;
  for (int step = 0; step < kSteps && !testing::Test::HasFailure(); ++step) {
    connections[random() % connections.size()].Act();
    cluster.RunFor(Duration(random() % (random() % 50 == 0 ? 5'000'000 : 10'000)));
    for (ModelConnection& connection : connections) digest = digest * 31 + connection.Check();
    digest += cluster.now().count();
  }
  for (ModelConnection& connection : connections) connection.Finish();
  for (const Program& program : programs)
    program.node().shard().CloseContext(program.context, [] {});
  cluster.RunFor(std::chrono::seconds(1));
  for (const Program& program : programs) EXPECT_EQ(program.Report().usage, Usage{});
  return digest;
}

void SimulateAll(const std::function<Cluster::MakeNic(uint64_t)>& nics, uint64_t seeds = kSeeds) {
  ModelCoverage coverage;
  if (!ForEachSeed(seeds, [&](uint64_t seed) { Simulate(seed, nics(seed), coverage); })) return;
  for (const Status status : {Status::kSuccess, Status::kLocalProtection, Status::kRemoteAccess,
                              Status::kRetryExceeded, Status::kFlushed}) {
    EXPECT_GT(coverage[status], 10) << "the runs hardly reach status " << int{Raw(status)};
  }
}

TEST(Model, HoldsOverAFakeNic) { SimulateAll(FakeNics); }

TEST(Model, HoldsOverTheSoftNic) {
  SimulateAll([](uint64_t /*seed*/) { return soft::MakeNic; });
}

TEST(Model, HoldsOverStreamsThatKeepBreaking) {
  std::optional<Pipes> pipes;
  uint64_t breaks = 0;
  SimulateAll([&](uint64_t seed) {
    if (pipes) breaks += pipes->breaks();
    return PipedNics(pipes.emplace(seed, Pipes::Faults{.odd_amounts = true, .breaks_once_in = 40}));
  });
  EXPECT_GT(breaks + pipes->breaks(), 0);
}

TEST(Model, HoldsOverTheSimulatedFabric) {
  std::optional<RoceNics> nics;
  SimulateAll([&](uint64_t seed) { return NicsOn(nics.emplace(seed)); }, 8);
}

TEST(Model, ASeedReplaysExactly) {
  ModelCoverage coverage;
  const uint64_t digest = Simulate(7, FakeNics(7), coverage);
  EXPECT_EQ(Simulate(7, FakeNics(7), coverage), digest);
  EXPECT_NE(Simulate(8, FakeNics(8), coverage), digest);
}

}  // namespace
}  // namespace freeflow::test
