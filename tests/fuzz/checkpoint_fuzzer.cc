// A move whose checkpoints are changed on their way. It must end on one host, and a container at
// the target must notice nothing.
#include "core/checkpoint.h"
#include "tests/fuzz/patch.h"
#include "tests/sim/journey.h"
#include "tests/sim/scenario.h"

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
      add(context.page);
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
  const auto decoded = checkpoint::Decode(changed);
  const auto* after = std::get_if<checkpoint::Checkpoint>(&decoded);
  if (after == nullptr || PlacesIn(*after) == PlacesIn(std::get<0>(checkpoint::Decode(body))))
    body = std::move(changed);
}

void FuzzCheckpoint(FuzzedDataProvider input) {
  Cluster cluster(2, 1, FakeNics(1));
  Party neighbour(cluster, 1, 1);
  Party mover(cluster, 0, 2);
  const Party peer(cluster, 0, 3);
  neighbour.ConnectTo(neighbour);
  const SharedMemory srq = NewMemory(abi::SrqLayout(4, 2).size_bytes());
  mover.Call(abi::CreateSrq{SrqHandle{1}, Program::kPd, 0, 4, 2}, srq);
  mover.Call(abi::CreateWindow{WindowHandle{1}, Program::kPd, WindowType::kType2});
  mover.Call(abi::CreateChannel{ChannelHandle{7}});
  const Program::Qp datagrams = mover.CreateUdQp();
  mover.ConnectTo(peer);
  Journey journey(cluster, mover, 1, 1);
  journey.on_letter = [&input](move::Message& message) {
    using enum move::Message::Kind;
    if (message.kind == kPlan || message.kind == kState) Tamper(message.body, input);
  };
  journey.Finish();
  cluster.RunFor(std::chrono::milliseconds(10));
  EXPECT_EQ(journey.CountHosts(), 1);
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
