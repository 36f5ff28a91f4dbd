#include "core/sched/fair_share.h"

#include <gtest/gtest.h>

#include <map>

namespace freeflow {
namespace {

constexpr float kNsPerByte = 1.0F / 32;

class FairShareTest : public testing::Test {
 protected:
  void AddFlow(uint32_t flow, uint32_t tenant, uint64_t container) {
    policy_.SetTenant(TenantId{tenant}, {}, {});
    policy_.SetContainer(ContainerId{container}, TenantId{tenant}, {}, {}, {});
    policy_.AddFlow(FlowId{flow}, ContainerId{container});
  }

  void AddBusyFlow(uint32_t flow, uint32_t tenant, uint64_t container,
                   uint64_t bytes_per_turn = 4096) {
    AddFlow(flow, tenant, container);
    policy_.MarkReady(FlowId{flow}, {});
    bytes_per_turn_[flow] = bytes_per_turn;
  }

  // The share of the bytes that one flow got.
  double ShareOf(uint32_t flow, int turns) {
    double own = 0;
    double all = 0;
    for (int i = 0; i < turns; ++i) {
      const FlowId next = policy_.BeginTurn({}).value().flow;
      const uint64_t bytes = bytes_per_turn_.at(Raw(next));
      const float ns_per_byte = Raw(next) == 1 ? ns_per_byte_of_1_ : kNsPerByte;
      policy_.EndTurn(next, {bytes, 1, static_cast<float>(bytes) * ns_per_byte}, true, {});
      all += static_cast<double>(bytes);
      if (Raw(next) == flow) own += static_cast<double>(bytes);
    }
    return own / all;
  }

  std::unique_ptr<SchedulingPolicy> owner_ = MakeFairShare();
  SchedulingPolicy& policy_ = *owner_;
  std::map<uint32_t, uint64_t> bytes_per_turn_;
  float ns_per_byte_of_1_ = kNsPerByte;
};

TEST_F(FairShareTest, MoreQpsAndContainersWinATenantNothing) {
  AddBusyFlow(0, 1, 1);
  for (uint32_t flow = 1; flow <= 256; ++flow) AddBusyFlow(flow, 2, 2 + flow % 8);
  EXPECT_NEAR(ShareOf(0, 10'000), 0.5, 0.001);
}

TEST_F(FairShareTest, MoreQpsWinAContainerNothing) {
  AddBusyFlow(0, 1, 1);
  for (uint32_t flow = 1; flow <= 64; ++flow) AddBusyFlow(flow, 1, 2);
  EXPECT_NEAR(ShareOf(0, 10'000), 0.5, 0.001);
}

TEST_F(FairShareTest, LargerMessagesWinNoMoreBytes) {
  policy_.SetLink({.line_bits = 100'000'000'000}, {});
  AddBusyFlow(0, 1, 1, 65536);
  AddBusyFlow(1, 2, 2, uint64_t{1} << 22);
  EXPECT_NEAR(ShareOf(0, 100'000), 0.5, 0.01);
}

// The soft NIC copies 160 MB in 5 ms.
TEST_F(FairShareTest, TimeSpentIdleEarnsFiveMillisecondsAtMost) {
  AddFlow(1, 2, 2);
  AddBusyFlow(0, 1, 1, 16'000'000);
  EXPECT_EQ(ShareOf(0, 1000), 1.0);
  policy_.MarkReady(FlowId{1}, {});
  bytes_per_turn_[1] = 16'000'000;
  EXPECT_EQ(ShareOf(0, 10), 0);
  EXPECT_NEAR(ShareOf(0, 100), 0.5, 0.02);
}

TEST_F(FairShareTest, TinyMessagesPayForTheRoutersTime) {
  AddBusyFlow(0, 1, 1, 256'000);
  AddBusyFlow(1, 2, 2, 8);
  int bulk_turns = 0;
  for (int i = 0; i < 2860; ++i) bulk_turns += ShareOf(0, 1) == 1;
  EXPECT_NEAR(bulk_turns, 100, 2) << "one takes 8.3 us, and the other 0.3";
}

TEST_F(FairShareTest, SlowCopiesPayForTheRoutersTimeUnlessBytesAreScarcer) {
  AddBusyFlow(0, 1, 1, 256'000);
  AddBusyFlow(1, 2, 2, 256'000);
  ns_per_byte_of_1_ = 4 * kNsPerByte;
  EXPECT_NEAR(ShareOf(0, 1000), 0.8, 0.01);
  policy_.SetLink({.line_bits = 10'000'000'000}, {});
  EXPECT_NEAR(ShareOf(0, 1000), 0.5, 0.01);
}

TEST_F(FairShareTest, ARemovedFlowGetsNoMoreTurns) {
  AddBusyFlow(0, 1, 1);
  AddBusyFlow(1, 1, 1);
  AddFlow(2, 1, 1);
  policy_.RemoveFlow(FlowId{1}, {});
  EXPECT_EQ(ShareOf(0, 10), 1.0);
  policy_.RemoveFlow(FlowId{0}, {});
  EXPECT_FALSE(policy_.BeginTurn({}));
  EXPECT_EQ(policy_.NextTurnAt({}), kNever);
}

}  // namespace
}  // namespace freeflow
