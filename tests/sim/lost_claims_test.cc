// Shares beyond the sender, and ingress limits, while messages between routers are lost.
#include "tests/sim/load.h"
#include "tests/sim/piped_nics.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;

TEST(LostClaims, CapsForSharesLapseAndComeBack) {
  constexpr uint64_t kSlowestLink = 25 * kGbit;
  RoceNics nics(1, 0, {.scheme = &congestion::SchemeNamed("hpcc")});
  Bench bench(NicsOn(nics), 2);
  const Load& one = bench.Add({.tenant = 1, .receiver_node = 1});
  const Load& many = bench.Add({.tenant = 2, .qps = 8, .receiver_node = 1});
  const auto become_equal = [&] {
    for (int i = 0; i < 100; ++i) {
      bench.Measure(milliseconds(5), milliseconds(0));
      if (one.bits_per_second > 0.85 * many.bits_per_second) return true;
    }
    return false;
  };
  ASSERT_TRUE(become_equal());

  bench.cluster.loses_messages = true;
  bench.Measure(milliseconds(5), milliseconds(10));
  EXPECT_GT(many.bits_per_second, 2 * one.bits_per_second);
  EXPECT_GT(PartOf(one, kSlowestLink) + PartOf(many, kSlowestLink), 0.8);

  bench.cluster.loses_messages = false;
  EXPECT_TRUE(become_equal());
}

TEST(LostClaims, AnIngressLimitStaysUntilItIsLifted) {
  constexpr uint64_t kLimit = kGbit / 10;
  Bench bench(soft::MakeNic, 2);
  bench.LimitLink(10 * kLimit);
  const Load& load = bench.Add({.receiver_node = 1});
  Shard& receiver = load.receiver.node().shard();
  receiver.Grant(load.receiver.container, {.ingress_bits = kLimit});
  bench.Measure(milliseconds(500), milliseconds(200));
  EXPECT_NEAR(PartOf(load, kLimit), 1, 0.03);

  bench.cluster.loses_messages = true;
  bench.Measure(milliseconds(500), milliseconds(500));
  EXPECT_NEAR(PartOf(load, kLimit), 1, 0.03);

  bench.cluster.loses_messages = false;
  receiver.Grant(load.receiver.container, ContainerGrant{});
  bench.Measure(milliseconds(100));
  EXPECT_GT(PartOf(load, kLimit), 9);
}

}  // namespace
}  // namespace freeflow::test
