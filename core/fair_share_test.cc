#include "core/fair_share.h"

#include <gtest/gtest.h>

#include <map>

namespace freeflow {
namespace {

class FairShareTest : public testing::Test {
 protected:
  void AddBusyFlow(uint32_t flow, uint32_t tenant, uint64_t container,
                   uint64_t bytes_per_turn = 4096) {
    policy_.AddFlow(FlowId{flow}, TenantId{tenant}, ContainerId{container});
    policy_.MarkReady(FlowId{flow});
    bytes_per_turn_[flow] = bytes_per_turn;
  }

  // The share of the bytes that one flow got.
  double ShareOf(uint32_t flow, int turns) {
    double own = 0;
    double all = 0;
    for (int i = 0; i < turns; ++i) {
      const FlowId next = policy_.BeginTurn({}).value().flow;
      const uint64_t bytes = bytes_per_turn_.at(Raw(next));
      policy_.EndTurn(next, {bytes, 1}, true);
      all += static_cast<double>(bytes);
      if (Raw(next) == flow) own += static_cast<double>(bytes);
    }
    return own / all;
  }

  FairShare policy_;
  std::map<uint32_t, uint64_t> bytes_per_turn_;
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
  AddBusyFlow(0, 1, 1, 65536);
  AddBusyFlow(1, 2, 2, uint64_t{1} << 22);
  EXPECT_NEAR(ShareOf(0, 100'000), 0.5, 0.01);
}

TEST_F(FairShareTest, TimeSpentIdleEarnsNoCredit) {
  policy_.AddFlow(FlowId{1}, TenantId{2}, ContainerId{2});
  AddBusyFlow(0, 1, 1);
  EXPECT_EQ(ShareOf(0, 1000), 1.0);
  policy_.MarkReady(FlowId{1});
  bytes_per_turn_[1] = 4096;
  EXPECT_NEAR(ShareOf(0, 100), 0.5, 0.02);
}

TEST_F(FairShareTest, ARemovedFlowGetsNoMoreTurns) {
  AddBusyFlow(0, 1, 1);
  AddBusyFlow(1, 1, 1);
  policy_.AddFlow(FlowId{2}, TenantId{1}, ContainerId{1});
  policy_.RemoveFlow(FlowId{1});
  EXPECT_EQ(ShareOf(0, 10), 1.0);
  policy_.RemoveFlow(FlowId{0});
  EXPECT_FALSE(policy_.BeginTurn({}));
  EXPECT_EQ(policy_.NextTurnAt({}), kNever);
}

}  // namespace
}  // namespace freeflow
