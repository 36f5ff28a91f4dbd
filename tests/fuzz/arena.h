// What the fuzzers of a container act in: a hostile container with one of everything, beside a
// neighbour that must notice nothing.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "backends/soft/soft_nic.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {

struct Arena {
  static constexpr SrqHandle kSrq{1};

  // Half of all inputs meet the soft NIC's habits, and half those of hardware.
  explicit Arena(FuzzedDataProvider& input)
      : cluster(1, 1, input.ConsumeBool() ? FakeNics(1) : soft::MakeNic) {
    neighbour.ConnectTo(neighbour);
    hostile.Call(abi::CreateSrq{kSrq, Program::kPd, 0, 4, 2}, srq_memory);
    keys = {hostile.region.key,
            hostile.Register(Party::kBytes, access_flag::kAll | access_flag::kBindWindow).key,
            neighbour.region.key};
    for (const WindowType type : {WindowType::kType1, WindowType::kType2}) {
      keys.push_back(
          hostile.Call(abi::CreateWindow{WindowHandle{Raw(type)}, Program::kPd, type}).key);
    }
    qps = {hostile.qp, hostile.CreateQp(hostile.cq, QpType::kRc, kSrq),
           hostile.CreateQp(hostile.cq, QpType::kUc), hostile.CreateQp(hostile.cq, QpType::kUd)};
    for (const Program::Qp& qp : qps) hostile.Connect(qp, hostile.address, qp.qpn);
  }

  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  ~Arena() {
    Shard& shard = hostile.node().shard();
    bool closed = false;
    shard.CloseContext(hostile.context, [&] { closed = true; });
    EXPECT_TRUE(cluster.RunUntil([&] { return closed; }));
    EXPECT_EQ(hostile.Report().usage, Usage{});
    EXPECT_TRUE(neighbour.Untouched());
    EXPECT_EQ(neighbour.WriteTo(neighbour.region), Status::kSuccess);
    if (testing::Test::HasFailure()) std::abort();
  }

  Cluster cluster;
  Party neighbour{cluster, 0, 1};
  Party hostile{cluster, 0, 2};
  SharedMemory srq_memory = NewMemory(abi::SrqLayout(4, 2).size_bytes());
  std::vector<VirtualKey> keys;
  std::vector<Program::Qp> qps;
};

}  // namespace freeflow::test
