// A migration whose checkpoints are changed on their way. It must end on one host, and a container
// at the target must notice nothing.
#include "core/migration/checkpoint.h"
#include "tests/fuzz/patch.h"
#include "tests/sim/scenario.h"
#include "tests/sim/simulated_migration.h"

namespace freeflow::test {
namespace {

// In a simulation the ring file is the whole address space, so no check could refuse a wrong place.
// Returns where the rings are, and their sizes, as one string.
std::string PlacesIn(const checkpoint::Checkpoint& whole) {
  std::string places;
  const auto add = [&places](const checkpoint::Place& place) {
    places += std::to_string(place.origin) + "+" + std::to_string(place.size) + " ";
  };
  for (const checkpoint::Container& container : whole.containers) {
    for (const checkpoint::Context& context : container.contexts) {
      add(context.identity.page);
      for (const auto& cq : context.cqs)
        std::ranges::for_each(std::array{cq.ring, cq.resized}, add);
      for (const auto& srq : context.srqs)
        std::ranges::for_each(std::array{srq.ring, srq.resized}, add);
      for (const auto& qp : context.qps) add(qp.ring);
    }
  }
  return places;
}

void Tamper(std::string& body, FuzzedDataProvider& input) {
  std::string changed = body;
  Patch(changed, input);
  const auto after = checkpoint::Decode(changed);
  if (!after || PlacesIn(*after) == PlacesIn(checkpoint::Decode(body).value()))
    body = std::move(changed);
}

void FuzzCheckpoint(FuzzedDataProvider input) {
  Cluster cluster(2, 1, FakeNics(1));
  Party neighbour(cluster, 1, 1);
  Party migrant(cluster, 0, 2);
  const Party peer(cluster, 0, 3);
  neighbour.ConnectTo(neighbour);
  const SharedMemory srq = NewMemory(abi::SrqLayout(4, 2).size_bytes());
  migrant.Call(abi::CreateSrq{SrqHandle{1}, Program::kPd, 0, 4, 2}, srq);
  migrant.Call(abi::CreateWindow{WindowHandle{1}, Program::kPd, WindowType::kType2});
  migrant.Call(abi::CreateChannel{ChannelHandle{7}});
  const Program::Qp datagrams = migrant.CreateUdQp();
  migrant.ConnectTo(peer);
  SimulatedMigration simulated(cluster, migrant, 1, 1);
  simulated.on_message = [&input](migration::Message& message) {
    using enum migration::Message::Kind;
    if (message.kind == kPlan || message.kind == kState) Tamper(message.body, input);
  };
  simulated.Finish();
  cluster.RunFor(std::chrono::milliseconds(10));
  EXPECT_EQ(simulated.CountHosts(), 1);
  EXPECT_TRUE(neighbour.Untouched());
  EXPECT_EQ(neighbour.WriteTo(neighbour.region), Status::kSuccess);
  if (testing::Test::HasFailure()) std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzCheckpoint({data, size});
  return 0;
}
