// Frames from another host's soft NIC. Memory that no key opens must stay as it is.
#include "backends/soft/frame.h"
#include "tests/fuzz/patch.h"
#include "tests/nic/pipes.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

void FuzzWire(FuzzedDataProvider input) {
  Pipes pipes(1, {.odd_amounts = input.ConsumeBool()});
  Cluster cluster(2, 1, [&pipes](soft::Fabric& fabric, uint32_t port) {
    return pipes.MakeNic([&fabric, port] { fabric.Wake(port); });
  });
  Party far(cluster, 0, 1);
  Party near(cluster, 1, 2);
  const Program::Region closed = near.Register(Party::kBytes, 0);
  far.ConnectTo(near);
  near.ConnectTo(far);
  if (far.WriteTo(near.region) != Status::kSuccess) std::abort();
  uint32_t cursor = 0;
  const ConnectionReport ends = near.node().shard().ListConnections(cursor, 1).at(0);
  near.PostReceive(near.qp, 1, {near.region.Entry(0, 64)});
  near.PostMessage(2);  // it awaits a reply throughout
  while (input.remaining_bytes() != 0) {
    const auto small = [&input] { return input.ConsumeIntegralInRange<uint8_t>(0, 15); };
    const uint32_t length = small() * 8U;
    const soft::Frame frame{
        .kind = soft::Frame::Kind{input.ConsumeIntegralInRange<uint8_t>(1, 4)},
        .code = small(),
        .type = QpType::kRc,
        .payload_bytes = input.ConsumeBool() ? length : 0,
        .to = ends.physical,
        .from = ends.peer_physical.value_or(PhysicalQpn{}),
        .psn = small(),
        .attempt = small(),
        .sequence = small(),
        .length = length,
        .remote_address = input.ConsumeBool() ? closed.address : near.region.address};
    std::string bytes(reinterpret_cast<const char*>(&frame), sizeof frame);
    bytes.append(frame.payload_bytes, 'x');
    Patch(bytes, input);
    pipes.Inject(std::as_bytes(std::span(bytes)));
    cluster.RunFor(std::chrono::microseconds(100));
    pipes.SetCut(false);
  }
  if (std::ranges::count(closed.Bytes(0, Party::kBytes), std::byte{0}) != Party::kBytes)
    std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzWire({data, size});
  return 0;
}
