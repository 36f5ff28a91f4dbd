// Datagrams from another host. They fill nothing but a posted receive, and none of another tenant.
#include "core/datapath/datagram_label.h"
#include "tests/fuzz/patch.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

void FuzzDatagrams(FuzzedDataProvider input) {
  constexpr uint32_t kRoomBytes = 128;
  Cluster cluster(2, 1, FakeNics(1));
  Party far(cluster, 0, 1);
  Party near(cluster, 1, 2);
  Party stranger(cluster, 1, 2, TenantId{77});
  for (Party* party : {&near, &stranger}) party->qp = party->CreateUdQp();
  stranger.PostReceive(stranger.qp, 0, {stranger.region.Entry(0, kRoomBytes)});
  const auto deliver = [&](bool patched) {
    const DatagramLabel label{.version = kLabelVersion,
                              .tenant = near.tenant,
                              .route = {far.address, near.address},
                              .to = near.qp.qpn,
                              .qkey = near.attributes.qkey};
    std::string bytes(reinterpret_cast<const char*>(&label), sizeof label);
    if (patched)
      bytes.append(input.ConsumeIntegralInRange(0, 5000) >> input.ConsumeIntegralInRange(0, 7),
                   'x');
    if (patched) Patch(bytes, input);
    const auto sent = std::as_bytes(std::span(bytes));
    near.node().shard().Deliver(far.node().nic().capabilities().address,
                                {sent.begin(), sent.end()});
    cluster.RunFor(std::chrono::microseconds(100));
    if (!near.cq.Poll()) return false;
    near.PostReceive(near.qp, 0, {near.region.Entry(0, kRoomBytes)});
    return true;
  };
  near.PostReceive(near.qp, 0, {near.region.Entry(0, kRoomBytes)});
  if (!deliver(false)) std::abort();
  while (input.remaining_bytes() != 0) deliver(true);
  const auto beyond = near.region.Bytes(kRoomBytes, Party::kBytes - kRoomBytes);
  if (!stranger.Untouched() || std::ranges::count(beyond, std::byte{0}) != std::ssize(beyond))
    std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzDatagrams({data, size});
  return 0;
}
