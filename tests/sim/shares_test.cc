// Who gets how much of a link that is full, on the simulated clock.
#include "tests/sim/line_nic.h"
#include "tests/sim/load.h"
#include "tests/sim/piped_nics.h"

namespace freeflow::test {
namespace {

using nic::Priority;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

enum class Bottleneck : uint8_t { kLimit, kLine };

// The link is the soft NIC under a limit, or a NIC with a line and no limit.
class Shares : public testing::TestWithParam<Bottleneck> {
 protected:
  Shares() : bench_(GetParam() == Bottleneck::kLine ? LineNics() : soft::MakeNic) {
    if (GetParam() == Bottleneck::kLimit) bench_.LimitLink(link_);
  }

  // For as long as the link takes for that many megabytes.
  void Measure(uint64_t megabytes = 300) {
    bench_.Measure(Duration(seconds(8)) * megabytes * 1000 / (link_ / 1000));
  }
  double PartOfLink(const Load& load) const { return PartOf(load, link_); }

  const uint64_t link_ = GetParam() == Bottleneck::kLine ? LineNic::kLineBits : 10 * kGbit;
  Bench bench_;
};

INSTANTIATE_TEST_SUITE_P(Link, Shares, testing::Values(Bottleneck::kLimit, Bottleneck::kLine),
                         [](const auto& info) {
                           return info.param == Bottleneck::kLine ? "Line" : "Limit";
                         });

TEST_P(Shares, FiveHundredAndTwelveFlowsShareEvenly) {
  const Load& load = bench_.Add({.qps = 512, .depth = 8});
  Measure(1500);
  double squares = 0;
  for (const uint64_t count : load.completed) squares += static_cast<double>(count * count);
  EXPECT_GE(static_cast<double>(load.messages() * load.messages()) / (512 * squares), 0.995);
  EXPECT_GE(PartOfLink(load), 0.99);
}

TEST_P(Shares, TenantsShareByWeight) {
  const std::array loads = {&bench_.Add({.tenant = 1, .qps = 16}), &bench_.Add({.tenant = 2}),
                            &bench_.Add({.tenant = 3, .bytes = kMiB})};
  for (uint32_t i = 0; i < 3; ++i) loads.at(i)->GrantTenant({.weight = 1U << i});
  Measure();
  for (uint32_t i = 0; i < 3; ++i) EXPECT_NEAR(PartOfLink(*loads.at(i)) * 7 / (1 << i), 1, 0.02);
}

TEST_P(Shares, ContainersShareTheirTenantsPartByWeight) {
  const Load& light = bench_.Add({});
  const Load& heavy = bench_.Add({});
  const Load& other = bench_.Add({.tenant = 2});
  heavy.Grant({.terms = {.weight = 4}});
  Measure();
  EXPECT_NEAR(PartOfLink(light), 0.1, 0.005);
  EXPECT_NEAR(PartOfLink(heavy), 0.4, 0.005);
  EXPECT_NEAR(PartOfLink(other), 0.5, 0.005);
}

TEST_P(Shares, ManyQpsWinATenantNothing) {
  const Load& many = bench_.Add({.tenant = 1, .qps = 256, .depth = 8});
  const Load& one = bench_.Add({.tenant = 2});
  Measure(1000);
  EXPECT_NEAR(PartOfLink(many), 0.5, 0.005);
  EXPECT_NEAR(PartOfLink(one), 0.5, 0.005);
}

TEST_P(Shares, AShareThatIsNotUsedIsLentOut) {
  Load& heavy = bench_.Add({.tenant = 1});
  const Load& light = bench_.Add({.tenant = 2});
  heavy.GrantTenant({.guaranteed_bits = link_ / 2, .weight = 100});
  heavy.paused = true;
  Measure();
  EXPECT_GE(PartOfLink(light), 0.99);
}

TEST_P(Shares, AGuaranteeHoldsAgainstAnyWeightAndPriority) {
  const Load& by_tenant = bench_.Add({.tenant = 1});
  const Load& by_container = bench_.Add({.tenant = 2});
  const Load& sibling = bench_.Add({.tenant = 2});
  const Load& heavy = bench_.Add({.tenant = 3});
  by_tenant.GrantTenant({.guaranteed_bits = link_ * 3 / 10});
  by_container.Grant({.terms = {.guaranteed_bits = link_ / 5}});
  sibling.Grant({.terms = {.weight = 1000}});
  heavy.GrantTenant({.weight = 1000, .priority = Priority::kHigh});
  bench_.RunFor(milliseconds(30));
  Measure();
  EXPECT_NEAR(PartOfLink(by_tenant), 0.3, 0.01);
  EXPECT_NEAR(PartOfLink(by_container), 0.2, 0.01);
  EXPECT_NEAR(PartOfLink(heavy), 0.48, 0.03);
}

TEST_P(Shares, AGuaranteeBelowTheFairShareAddsNothingToIt) {
  const Load& guaranteed = bench_.Add({.tenant = 1});
  bench_.Add({.tenant = 2});
  guaranteed.GrantTenant({.guaranteed_bits = link_ / 5});
  Measure();
  EXPECT_NEAR(PartOfLink(guaranteed), 0.5, 0.01);
}

TEST_P(Shares, APriorityGoesFirstAndStarvesNone) {
  const Load& low = bench_.Add({});
  const Load& normal = bench_.Add({});
  const Load& high = bench_.Add({});
  low.Grant({.terms = {.priority = Priority::kLow}});
  high.Grant({.terms = {.priority = Priority::kHigh}});
  Measure();
  EXPECT_NEAR(normal.bits_per_second / high.bits_per_second, 1.0 / 16, 0.003);
  EXPECT_NEAR(low.bits_per_second / normal.bits_per_second, 1.0 / 16, 0.01);
}

TEST_P(Shares, AContainersPriorityWinsItsTenantNoBandwidth) {
  const Load& high = bench_.Add({.tenant = 1});
  const Load& normal = bench_.Add({.tenant = 2});
  high.Grant({.terms = {.priority = Priority::kHigh}});
  Measure();
  EXPECT_NEAR(high.bits_per_second / normal.bits_per_second, 1, 0.01);
}

class Victim : public Shares {
 protected:
  void ExpectHalf() {
    Measure();
    EXPECT_GE(PartOfLink(victim_), 0.49);
  }

  Load& victim_ = bench_.Add({.tenant = 1, .bytes = 16 * kKiB});
};

INSTANTIATE_TEST_SUITE_P(Link, Victim, testing::Values(Bottleneck::kLimit, Bottleneck::kLine));

TEST_P(Victim, KeepsItsShareBesideHugeMessages) {
  bench_.Add({.tenant = 2, .bytes = 64 * kMiB, .qps = 16, .depth = 2});
  ExpectHalf();
}

TEST_P(Victim, KeepsItsShareBesideTinyMessages) {
  const Load& flood = bench_.Add({.tenant = 2, .bytes = 8, .qps = 16});
  ExpectHalf();
  EXPECT_GT(flood.messages(), 10'000);
}

TEST_P(Victim, KeepsItsShareBesideReads) {
  bench_.Add({.tenant = 2, .opcode = Opcode::kRead, .qps = 64, .depth = 16});
  ExpectHalf();
}

TEST_P(Victim, GetsTheLinkBesideSendsThatFindNoReceive) {
  bench_.Add({.tenant = 2, .opcode = Opcode::kSend, .qps = 8, .posts_receives = false});
  bench_.RunFor(milliseconds(20));
  Measure();
  EXPECT_GE(PartOfLink(victim_), 0.94);
}

TEST_P(Victim, KeepsItsShareBesideEndlessErrors) {
  Load& failing = bench_.Add({.tenant = 2, .bytes = 8, .qps = 2, .depth = 4096});
  for (const Program::Qp& qp : failing.qps) failing.sender.SetState(qp, QpState::kError);
  ExpectHalf();
  EXPECT_GT(failing.failed, 10'000);
  // With the line to itself, the victim waits for the NIC and leaves the router's time unused.
  if (GetParam() == Bottleneck::kLine) return;
  uint64_t before = failing.failed;
  bench_.RunFor(milliseconds(4));
  EXPECT_NEAR(failing.failed - before, 10'000, 300)
      << "each pays for 400 ns, as the victim does for all the link's time";
  before = failing.failed;
  bench_.RunFor(Duration(200));
  EXPECT_LE(failing.failed - before, 64) << "a poll flushes no more than it would send";
}

TEST_P(Victim, KeepsItsShareBesideALoopThatRegistersMemoryAndCreatesQps) {
  Program churner(bench_.cluster, 0, 99, TenantId{2});
  churner.await = [&](const auto& condition) { return bench_.RunUntil(condition, seconds(1)); };
  const Program::Cq cq = churner.CreateCq();
  bench_.Measure({});
  const Time start = bench_.cluster.now();
  while (bench_.cluster.now() < start + milliseconds(5)) {
    const Program::Region region = churner.Register(4096);
    const Program::Qp qp = churner.CreateQp(cq);
    churner.Connect(qp, churner.address, qp.qpn);
    ASSERT_EQ(churner.Call(abi::DeregisterMemory{region.handle}).error, 0);
    bench_.RunFor(microseconds(100));
  }
  EXPECT_GE(8.0 * 16 * kKiB * static_cast<double>(victim_.messages()) / 5e-3, 0.75 * link_);
}

TEST(SharesOfAWire, ManyQpsWinATenantNoMoreThanItsPart) {
  Pipes pipes{1, {.odd_amounts = true}};
  Bench bench(PipedNics(pipes), 2);
  Load& many = bench.Add({.tenant = 1, .qps = 32, .depth = 8, .receiver_node = 1});
  Load& one = bench.Add({.tenant = 2, .receiver_node = 1});
  // So that each QP knows its peer's key.
  many.paused = one.paused = true;
  for (uint32_t qp = 0; qp < many.shape.qps; ++qp) many.PostSend(qp);
  one.PostSend(0);
  bench.RunFor(milliseconds(5));
  many.paused = one.paused = false;
  bench.Measure(microseconds(150), microseconds(30));
  ASSERT_GT(one.messages(), 100);
  EXPECT_NEAR(many.bits_per_second / one.bits_per_second, 1, 0.05);
}

TEST(RoundRobin, SharesTheLinkByQp) {
  Bench bench(soft::MakeNic, 1, *std::ranges::find(Policies(), "round-robin", &NamedPolicy::name));
  const Load& three = bench.Add({.tenant = 1, .qps = 3});
  const Load& one = bench.Add({.tenant = 2});
  bench.LimitLink(8 * kGbit);
  bench.Measure(milliseconds(200));
  EXPECT_NEAR(PartOf(three, kGbit), 6, 0.05);
  EXPECT_NEAR(PartOf(one, kGbit), 2, 0.05);
}

// Of one small write at a time, at uneven intervals.
Duration NinetyNinthPercentile(Bench& bench, Load& small) {
  std::vector<Duration> times;
  for (int i = 0; i < 500; ++i) {
    bench.RunFor(Duration(i * 7919 % 40'000));
    const Time start = bench.cluster.now();
    const uint64_t before = small.messages();
    small.PostSend(0);
    EXPECT_TRUE(bench.RunUntil([&] { return small.messages() != before; }, seconds(1)));
    times.push_back(bench.cluster.now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() * 99 / 100];
}

// The line sends in the order of posting, which is the worst for the small message.
Duration ExtraWaitBesideBulk(Priority priority, uint32_t bulk_tenant, uint64_t link_limit) {
  Bench bench(LineNics(LineNic::Order::kAsPosted));
  Load& small = bench.Add({.bytes = 64});
  small.paused = true;
  small.Grant({.terms = {.priority = priority}});
  bench.LimitLink(link_limit);
  const Duration alone = NinetyNinthPercentile(bench, small);
  const Load& bulk = bench.Add({.tenant = bulk_tenant, .bytes = kMiB, .qps = 8, .depth = 4});
  for (uint32_t tenant = 3; tenant < 6; ++tenant) bench.Add({.tenant = tenant, .bytes = kMiB});
  bench.RunFor(milliseconds(5));
  const Duration beside = NinetyNinthPercentile(bench, small);
  EXPECT_GT(bulk.messages(), 0);
  return beside - alone;
}

TEST(HighPriority, ASmallMessageWaitsAtMostTwentyMicrosecondsLongerBesideBulkWrites) {
  for (const uint32_t bulk_tenant : {1, 2}) {
    for (const uint64_t link_limit : {uint64_t{0}, 20 * kGbit}) {
      const Duration extra = ExtraWaitBesideBulk(Priority::kHigh, bulk_tenant, link_limit);
      EXPECT_LE(extra.count(), 20'000) << "tenant " << bulk_tenant << ", limit " << link_limit;
      std::cout << "It waits " << extra.count() << " ns longer.\n";
    }
  }
  EXPECT_GT(ExtraWaitBesideBulk(Priority::kNormal, 2, 0), microseconds(20));
}

}  // namespace
}  // namespace freeflow::test
