#include "ffr/cluster/directory.h"

#include <gtest/gtest.h>

#include "ffo/base/names/address_text.h"

namespace freeflow::router {
namespace {

constexpr TenantId kBlue{1};
constexpr NodeId kSelf{7};
constexpr NodeId kOther{8};

api::Update Placing(uint32_t address, NodeId node) {
  api::Update update;
  api::Update::AddressChange& change = *update.add_addresses();
  change.set_tenant(Raw(kBlue));
  change.set_address(ffo::BytesOf(Gid::FromIpv4(address)));
  change.set_node(Raw(node));
  return update;
}

TEST(Directory, KnowsAnAddressInItsTenantAloneUntilItGoes) {
  Directory directory(kSelf);
  EXPECT_TRUE(directory.Apply(Placing(1, kOther)).nodes_of.contains(kBlue));
  EXPECT_TRUE(directory.Apply(Placing(1, kOther)).nodes_of.empty());
  EXPECT_EQ(directory.Locate(kBlue, Gid::FromIpv4(1)), kOther);
  EXPECT_FALSE(directory.Locate(TenantId{2}, Gid::FromIpv4(1)));
  directory.Hold(kBlue, Gid::FromIpv4(2));
  std::vector<NodeId> nodes;
  directory.ListNodesOf(kBlue, nodes);
  EXPECT_EQ(nodes.size(), 2);
  EXPECT_TRUE(directory.Apply(Placing(1, NodeId{})).nodes_of.contains(kBlue));
  directory.Release(kBlue, Gid::FromIpv4(2));
  EXPECT_FALSE(directory.Locate(kBlue, Gid::FromIpv4(1)));
  directory.ListNodesOf(kBlue, nodes);
  EXPECT_TRUE(nodes.empty());
}

TEST(Directory, AMigratingAddressIsSomewhereAtEveryStep) {
  const Gid address = Gid::FromIpv4(1);
  Directory directory(kSelf);
  directory.Apply(Placing(1, kOther));
  directory.Apply(Placing(1, kSelf));
  EXPECT_EQ(directory.Locate(kBlue, address), kSelf);
  directory.Hold(kBlue, address);
  directory.Release(kBlue, address);
  EXPECT_EQ(directory.Locate(kBlue, address), kSelf);
  directory.Apply(Placing(1, kOther));
  EXPECT_EQ(directory.Locate(kBlue, address), kOther);
}

TEST(Directory, KeepsAnsweringWhileItStartsOverAndThenDropsWhatWasNotNamed) {
  Directory directory(kSelf);
  for (const uint32_t address : {1, 2, 3}) directory.Apply(Placing(address, kOther));
  api::Update first = Placing(1, kOther);
  first.set_starts_over(true);
  directory.Apply(first);
  EXPECT_EQ(directory.remote_addresses(), 3);
  api::Update last = Placing(3, kOther);
  last.set_complete(true);
  directory.Apply(last);
  EXPECT_EQ(directory.remote_addresses(), 2);
  EXPECT_FALSE(directory.Locate(kBlue, Gid::FromIpv4(2)));
}

}  // namespace
}  // namespace freeflow::router
