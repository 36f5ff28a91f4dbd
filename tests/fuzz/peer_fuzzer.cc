// Frames from another router, to a core that has a connection with it.
#include "ffr/peers/frames.h"
#include "tests/fuzz/patch.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

void FuzzPeer(FuzzedDataProvider input) {
  Cluster cluster(2, 1, FakeNics(1));
  const std::vector<peer::Message> kinds = {
      peer::Handshake{},  peer::KeyQuery{}, peer::KeyAnswer{},     peer::Unlink{},
      peer::KeyRevoked{}, cm::Message{},    peer::TrafficReport{}, peer::Demand{},
      peer::Pause{},      peer::Barrier{}};
  Party near(cluster, 0, 1);
  Party far(cluster, 1, 2);
  const peer::Connection connection{
      near.tenant, {far.address, far.qp.qpn}, {near.address, near.qp.qpn}};
  near.ConnectTo(far);
  if (input.ConsumeBool()) far.ConnectTo(near);
  while (input.remaining_bytes() != 0) {
    peer::Message sound = kinds.at(input.ConsumeIntegralInRange<size_t>(0, kinds.size() - 1));
    std::visit(
        [&](auto& message) {
          if constexpr (requires { message.connection = connection; })
            message.connection = connection;
        },
        sound);
    std::string bytes = router::Encode(sound);
    Patch(bytes, input);
    bytes += input.ConsumeRandomLengthString(64);  // a later field takes the place of an earlier
    const std::optional<router::Frame> frame = router::Decode(bytes);
    if (frame && !router::Decode(router::Encode(*frame))) std::abort();
    if (const auto* message = frame ? std::get_if<peer::Message>(&*frame) : nullptr)
      near.node().shard().Deliver(far.node().id(), *message);
    cluster.RunFor(std::chrono::microseconds(100));
  }
  near.PostMessage(1);
  cluster.RunFor(std::chrono::milliseconds(10));
  if (!near.Untouched()) std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzPeer({data, size});
  return 0;
}
