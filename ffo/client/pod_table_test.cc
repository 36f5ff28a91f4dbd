#include "ffo/client/pod_table.h"

#include <gtest/gtest.h>

#include "ffo/base/names/address_text.h"

namespace freeflow::ffo {
namespace {

constexpr TenantId kShop{5};
const cm::Endpoint kFront{Gid::FromIpv4(1000), 80};

api::Update ServiceWith(uint32_t backends) {
  api::Update update;
  api::Update::ServiceChange& service = *update.add_services();
  service.set_tenant(Raw(kShop));
  service.mutable_front()->set_address(BytesOf(kFront.address));
  service.mutable_front()->set_port(kFront.port);
  for (uint32_t i = 1; i <= backends; ++i)
    service.add_backends()->set_address(BytesOf(Gid::FromIpv4(i)));
  return update;
}

TEST(PodTable, ClientsSpreadOverAServicesBackendsAndKeepTheirsWhileItIsThere) {
  PodTable four;
  PodTable three;
  four.Apply(ServiceWith(4));
  three.Apply(ServiceWith(3));
  std::map<Gid, int> clients_of;
  for (uint32_t client = 0; client < 400; ++client) {
    const auto backend = [&](const PodTable& table) {
      return table.FindBackend(kShop, Gid::FromIpv4(client), kFront, Protocol::kTcp)
          .value_or(kFront)
          .address;
    };
    ++clients_of[backend(four)];
    EXPECT_TRUE(backend(four) == backend(three) || backend(four) == Gid::FromIpv4(4));
  }
  EXPECT_EQ(clients_of.size(), 4);
  for (const auto& [backend, clients] : clients_of) EXPECT_GT(clients, 60);
}

TEST(PodTable, AServiceIsOneTenantsAndOneProtocolsAndGoesWithItsLastBackend) {
  PodTable table;
  table.Apply(ServiceWith(1));
  EXPECT_TRUE(table.FindBackend(kShop, {}, kFront, Protocol::kTcp));
  EXPECT_FALSE(table.FindBackend(kShop, {}, kFront, Protocol::kUdp));
  EXPECT_FALSE(table.FindBackend(TenantId{6}, {}, kFront, Protocol::kTcp));
  table.Apply(ServiceWith(0));
  EXPECT_FALSE(table.FindBackend(kShop, {}, kFront, Protocol::kTcp));
}

TEST(PodTable, AnAddressHasItsLatestProfileUntilTheAgentStartsOver) {
  PodTable table;
  api::Update update;
  api::Update::AddressChange& address = *update.add_addresses();
  address.set_tenant(Raw(kShop));
  address.set_address(BytesOf(kFront.address));
  address.add_profiles()->add_tags(9);
  table.Apply(update);
  address.mutable_profiles(0)->add_tags(3);
  EXPECT_EQ(table.Apply(update), std::set{kShop});
  ASSERT_EQ(table.ProfilesAt(kShop, kFront.address).size(), 1);
  EXPECT_EQ(table.ProfilesAt(kShop, kFront.address)[0].tags, (std::vector<Profile::Tag>{3, 9}));

  update.Clear();
  update.set_starts_over(true);
  EXPECT_EQ(table.Apply(update), std::set{kShop});
  EXPECT_TRUE(table.ProfilesAt(kShop, kFront.address).empty());
}

}  // namespace
}  // namespace freeflow::ffo
