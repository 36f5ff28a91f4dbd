#include "core/policy/rules.h"

#include <gtest/gtest.h>

namespace freeflow {
namespace {

constexpr Gid kOne = Gid::FromIpv4(0x0a000101);
constexpr Gid kTwo = Gid::FromIpv4(0x0a000201);
constexpr Gid kSix{{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

Subnet Ipv4(const Gid& base, int length) { return {base, Subnet::kIpv4Offset + length}; }
Subnets Only(const Gid& base, int length) { return {base, Subnet::kIpv4Offset + length}; }

TEST(Rules, TheFirstMatchDecidesAndTheRestIsDenied) {
  const Rules rules({{false, Only(kOne, 32), {}}, {true, Only(kOne, 24), Only(kTwo, 24)}});
  const Gid neighbour = Gid::FromIpv4(0x0a000102);
  EXPECT_EQ(rules.Decide(kOne, kTwo).rule, 0);
  EXPECT_FALSE(rules.Allows(kOne, kTwo));
  EXPECT_EQ(rules.Decide(neighbour, kTwo).rule, 1);
  EXPECT_EQ(rules.Decide(kTwo, neighbour).rule, std::nullopt);
  EXPECT_FALSE(rules.Allows(kTwo, neighbour));
  EXPECT_TRUE(rules.Allows(neighbour, kTwo));
  EXPECT_TRUE(Rules().Decide(kOne, kSix).allowed);
}

TEST(Rules, ADenialHoldsAtAContainersOtherAddressButAnAllowanceDoesNot) {
  Gid peer = kSix;
  peer.bytes.back() = 2;
  const Party both(kSix, kOne);
  const Rules quarantine({{false, Only(kOne, 32), {}}, {true}});
  EXPECT_FALSE(quarantine.Allows(both, peer));
  EXPECT_TRUE(quarantine.Allows(kSix, peer));
  EXPECT_FALSE(Rules({{true, Only(kOne, 32), {}}}).Allows(both, peer));
}

TEST(Rules, TwoContainersAreCutOffOnlyIfNoDirectionHasAnOpenPort) {
  const auto allows = [](std::vector<Rule> rules) {
    return Rules(std::move(rules)).AllowsAnything(Addresses::Of(kOne), Addresses::Of(kTwo));
  };
  const Rule low{false, {}, {}, PortRange{0, 99}};
  const Rule middle{true, {}, {}, PortRange{50, 150}};
  EXPECT_TRUE(allows({}));
  EXPECT_FALSE(allows({{false}}));
  EXPECT_TRUE(allows({{true, Only(kTwo, 32), Only(kOne, 32), PortRange{7, 7}}}));
  EXPECT_TRUE(allows({low, middle}));
  EXPECT_FALSE(allows({{false, {}, {}, PortRange{100, 200}}, low, middle}));
}

TEST(Subnets, HoldJustWhatOneOfThemHolds) {
  const std::vector<Subnet> all = {Ipv4(kOne, 32), Ipv4(kOne, 24), Ipv4(kTwo, 31), Ipv4(kOne, 0),
                                   {kSix, 128},    {kSix, 8},      {Gid{}, 0},     {Gid{}, 80}};
  std::vector<Subnet::Number> probes;
  for (const Subnet& subnet : all)
    probes.insert(probes.end(),
                  {subnet.first() - 1, subnet.first(), subnet.last(), subnet.last() + 1});
  for (unsigned choice = 1; choice < 1U << all.size(); ++choice) {
    std::vector<Subnet> chosen;
    for (size_t i = 0; i < all.size(); ++i) {
      if ((choice >> i & 1) != 0) chosen.push_back(all[i]);
    }
    for (const Subnet::Number probe : probes) {
      const auto holds = [&](const Subnet& subnet) { return subnet.Contains(probe); };
      ASSERT_EQ(Subnets(chosen).Contains(probe), std::ranges::any_of(chosen, holds)) << choice;
    }
  }
}

TEST(Subnet, EachFamilysWidestHoldsOnlyItsOwn) {
  EXPECT_TRUE(Ipv4(kOne, 0).Contains(kTwo));
  EXPECT_FALSE(Ipv4(kOne, 0).Contains(kSix));
  EXPECT_TRUE(Subnet({}, 0).Contains(kSix));
  EXPECT_FALSE(Subnet({}, 0).Contains(kOne));
  EXPECT_TRUE(Subnet().Contains(kOne) && Subnet().Contains(kSix));
}

}  // namespace
}  // namespace freeflow
