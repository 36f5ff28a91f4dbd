// Rate limits, on the simulated clock.
#include "tests/sim/line_nic.h"
#include "tests/sim/load.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// Whole ticks, enough for 300 messages.
Duration TimeToMeasure(uint32_t bytes, uint64_t bits_per_second) {
  return milliseconds(std::max<uint64_t>(80, uint64_t{8000} * 300 * bytes / bits_per_second));
}

void ExpectCapsHold(const Cluster::MakeNic& make_nic, const LoadShape& shape) {
  for (const uint64_t cap : {kGbit / 10, 3 * kGbit, 40 * kGbit}) {
    SCOPED_TRACE(testing::Message() << "opcode " << int{Raw(shape.opcode)} << ", " << shape.bytes
                                    << " bytes, cap " << cap);
    Bench bench(make_nic);
    Load& by_container = bench.Add(shape);
    Load& by_flow = bench.Add(shape);
    by_container.Grant({.terms = {.limit = {cap}}});
    by_flow.Grant({.flow_limit = {cap}});
    bench.Measure(TimeToMeasure(shape.bytes, cap), milliseconds(60));
    EXPECT_NEAR(PartOf(by_container, cap), 1, 0.01);
    EXPECT_NEAR(PartOf(by_flow, cap), 1, 0.01);
  }
}

TEST(Limits, CapsHoldForEachOpcodeAndSize) {
  for (const Opcode opcode : {Opcode::kSend, Opcode::kWrite, Opcode::kRead}) {
    for (const uint32_t bytes : {4 * kKiB, kMiB})
      ExpectCapsHold(soft::MakeNic, {.opcode = opcode, .bytes = bytes});
  }
}

TEST(Limits, CapsHoldForMessagesThatGoWhole) {
  ExpectCapsHold(LineNics(), {.opcode = Opcode::kSend, .bytes = kMiB});
  ExpectCapsHold(soft::MakeNic, {.bytes = kMiB, .type = QpType::kUc});
  ExpectCapsHold(soft::MakeNic, {.opcode = Opcode::kSend, .bytes = 4 * kKiB, .type = QpType::kUd});
}

TEST(Limits, TenContainersEachKeepToTheirOwnCap) {
  Bench bench;
  std::vector<Load*> loads;
  for (uint32_t i = 1; i <= 10; ++i) loads.push_back(&bench.Add({.tenant = 1 + i % 3}));
  for (uint32_t i = 0; i < 10; ++i) loads[i]->Grant({.terms = {.limit = {(i + 1) * kGbit / 2}}});
  bench.Measure(milliseconds(300));
  for (uint32_t i = 0; i < 10; ++i) EXPECT_NEAR(PartOf(*loads[i], (i + 1) * kGbit / 2), 1, 0.01);
}

TEST(Limits, TheTightestOfNestedLimitsDecides) {
  Bench bench;
  Load& by_flows = bench.Add({.qps = 3});
  Load& by_container = bench.Add({.qps = 3});
  Load& by_tenant = bench.Add({.qps = 3});
  Load& by_link = bench.Add({.tenant = 2});
  by_flows.Grant({.terms = {.limit = {2 * kGbit}}, .flow_limit = {kGbit / 5}});
  by_container.Grant({.terms = {.limit = {kGbit}}, .flow_limit = {kGbit}});
  by_tenant.GrantTenant({.limit = {4 * kGbit}});
  bench.LimitLink(10 * kGbit);
  bench.Measure(milliseconds(500), milliseconds(50));
  EXPECT_NEAR(PartOf(by_flows, kGbit), 0.6, 0.01);
  EXPECT_NEAR(PartOf(by_container, kGbit), 1, 0.01);
  EXPECT_NEAR(PartOf(by_tenant, kGbit), 2.4, 0.02);
  EXPECT_NEAR(PartOf(by_link, kGbit), 6, 0.04);
}

TEST(Limits, RequestsAreLimitedAtEachLevel) {
  Bench bench;
  Load& by_flow = bench.Add({.bytes = 8, .qps = 2});
  Load& by_container = bench.Add({.opcode = Opcode::kFetchAndAdd, .bytes = 8, .qps = 2});
  Load& by_tenant = bench.Add({.tenant = 2, .bytes = kMiB});
  Load& by_link = bench.Add({.tenant = 3, .opcode = Opcode::kSend, .bytes = 8});
  by_flow.Grant({.flow_limit = {.requests = 1000}});
  by_container.Grant({.terms = {.limit = {.requests = 5000}}});
  by_tenant.GrantTenant({.limit = {.requests = 100}});
  bench.cluster.node(0).shard().SetLinkLimit({.requests = 50'000});
  bench.Measure(seconds(1), milliseconds(50));
  EXPECT_NEAR(by_flow.messages(), 2000, 10);
  EXPECT_NEAR(by_container.messages(), 5000, 25);
  EXPECT_NEAR(by_tenant.messages(), 100, 1) << "a message counts once, however it is cut";
  EXPECT_NEAR(by_link.messages(), 42'900, 100);
}

TEST(Limits, AChangeHoldsWithinTwentyMilliseconds) {
  Bench bench;
  Load& load = bench.Add({.bytes = 4 * kKiB});
  for (const uint64_t cap : {10 * kGbit, kGbit / 10, uint64_t{1000}, 20 * kGbit, kGbit}) {
    load.Grant({.terms = {.limit = {cap}}});
    bench.Measure(milliseconds(80), milliseconds(20));
    EXPECT_NEAR(load.bits_per_second, cap, std::max(0.02 * cap, 1e5)) << cap;
  }
}

TEST(Limits, AnIdleContainerSavesUpTenMillisecondsAtMost) {
  Bench bench;
  Load& load = bench.Add({});
  load.Grant({.terms = {.limit = {8 * kGbit}}});
  bench.cluster.RunFor(seconds(5));
  bench.Measure(milliseconds(90), {});
  EXPECT_NEAR(load.messages() * 64 * kKiB, 100e6, 1.1e6);
}

TEST(Limits, ANewQpDoesNotEscapeItsContainersDebt) {
  Bench bench;
  Load& load = bench.Add({.bytes = 16 * kMiB, .depth = 1, .type = QpType::kUc});
  load.Grant({.terms = {.limit = {kGbit}}});
  const Time start = bench.cluster.now();
  load.paused = true;
  load.PostSend(0);
  ASSERT_TRUE(bench.RunUntil([&] { return load.messages() == 1; }, seconds(1)));
  load.sender.Call(abi::DestroyQp{load.qps[0].handle});
  Program::Cq cq = load.sender.CreateCq();
  Program::Qp fresh = load.sender.CreateQp(cq);
  load.sender.Connect(fresh, load.sender.address, fresh.qpn);
  load.sender.PostSend(fresh, {.opcode = Opcode::kWrite, .flags = send_flag::kSignalled},
                       std::vector<abi::Sge>());
  EXPECT_EQ(load.sender.AwaitCompletion(cq).status, 0);
  EXPECT_GT(bench.cluster.now() - start, milliseconds(120));
}

TEST(Limits, ACappedRouterWakesOnceATickAndCountsTheTime) {
  Bench bench;
  Load& load = bench.Add({});
  load.Grant({.terms = {.limit = {kGbit}}});
  bench.RunFor(milliseconds(20));
  const uint64_t polls = bench.cluster.node(0).polls;
  const ContainerReport before = load.sender.Report();
  bench.RunFor(seconds(1));
  EXPECT_LT(bench.cluster.node(0).polls - polls, 3500);
  const ContainerReport after = load.sender.Report();
  EXPECT_GT(after.throttled - before.throttled, milliseconds(995));
  EXPECT_LT(after.throttled - before.throttled, milliseconds(1002));
  EXPECT_GT(after.waits.sum - before.waits.sum, milliseconds(995));
  EXPECT_EQ(load.receiver.Report().throttled, Duration{});
}

class LimitAcrossNodes : public testing::Test {
 protected:
  static constexpr uint64_t kRate = 3 * kGbit;

  LimitAcrossNodes() {
    for (const Load* load : loads_) load->GrantTenant({.limit = {kRate}});
  }

  void ExpectParts(const std::array<double, 3>& parts) {
    bench_.Measure(seconds(1), seconds(1));
    for (size_t i = 0; i < parts.size(); ++i)
      EXPECT_NEAR(PartOf(*loads_.at(i), kRate), parts.at(i), 0.01) << "node " << i;
  }

  Bench bench_{soft::MakeNic, 3};
  std::array<Load*, 3> loads_ = {&bench_.Add({.node = 0}), &bench_.Add({.qps = 8, .node = 1}),
                                 &bench_.Add({.node = 2})};
};

TEST_F(LimitAcrossNodes, ItIsSharedByDemand) {
  ExpectParts({1.0 / 3, 1.0 / 3, 1.0 / 3});
  loads_[0]->Grant({.terms = {.limit = {kRate / 10}}});
  ExpectParts({0.1, 0.45, 0.45});
  loads_[1]->paused = true;
  ExpectParts({0.1, 0, 0.9});
  loads_[0]->paused = true;
  ExpectParts({0, 0, 1});
}

TEST_F(LimitAcrossNodes, AChangeHoldsWithinATenthOfASecond) {
  ExpectParts({1.0 / 3, 1.0 / 3, 1.0 / 3});
  for (const Load* load : loads_) load->GrantTenant({.limit = {kRate / 3}});
  bench_.Measure(milliseconds(300), milliseconds(100));
  for (const Load* load : loads_) EXPECT_NEAR(PartOf(*load, kRate / 9), 1, 0.03);
}

TEST_F(LimitAcrossNodes, BurstsBetweenReportsWinNothing) {
  uint64_t bytes = 0;
  for (int round = 0; round < 40; ++round) {
    for (Load* load : loads_) load->paused = round % 2 == 1;
    bench_.Measure(milliseconds(round % 2 == 1 ? 110 : 40), {});
    for (const Load* load : loads_) bytes += round < 20 ? 0 : load->messages() * load->shape.bytes;
  }
  EXPECT_LT(8.0 * static_cast<double>(bytes) / 1.5, 1.02 * kRate);
}

TEST_F(LimitAcrossNodes, NodesThatCannotHearEachOtherTakeEqualParts) {
  bench_.cluster.loses_messages = true;
  bench_.RunFor(milliseconds(1));
  for (uint32_t node = 0; node < 3; ++node) {
    for (const uint32_t other : {(node + 1) % 3, (node + 2) % 3})
      bench_.cluster.node(node).shard().SetReachable(NodeId{other}, false);
  }
  ExpectParts({1.0 / 3, 1.0 / 3, 1.0 / 3});
}

TEST_F(LimitAcrossNodes, AnIdleTenantWakesNoRouter) {
  bench_.RunFor(milliseconds(200));
  for (Load* load : loads_) load->paused = true;
  bench_.RunFor(seconds(3));
  for (uint32_t node = 0; node < 3; ++node) EXPECT_EQ(bench_.cluster.node(node).DueAt(), kNever);
}

}  // namespace
}  // namespace freeflow::test
