#include "backends/mlx5/mlx5.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/mlx5/recorded_devices.h"

namespace freeflow::mlx5 {
namespace {

using enum backend::Finding::Level;

class Mlx5 : public testing::Test {
 protected:
  verbs::Config Config(const verbs::Selector& selector = {}) const {
    return Choose(host_, selector).config.value();
  }

  void ExpectFinding(const verbs::Selector& selector, const std::string& check,
                     backend::Finding::Level level, const std::string& fix) const {
    const verbs::Choice choice = Choose(host_, selector);
    const auto finding = std::ranges::find(choice.findings, check, &backend::Finding::check);
    ASSERT_NE(finding, choice.findings.end());
    EXPECT_EQ(finding->level, level);
    EXPECT_NE(finding->detail.find(fix), std::string::npos) << finding->detail;
    EXPECT_EQ(choice.config.has_value(), level != kError);
  }

  verbs::HostAttributes host_{
      {test::ConnectX6WithoutLink(), test::ConnectX6OnEthernet(), test::ConnectX6OnInfiniBand()}};
  verbs::PortAttributes& ethernet_ = host_.devices[1].ports[0];
};

TEST_F(Mlx5, PicksTheFirstActiveDeviceAndItsRoutableRoceV2Gid) {
  EXPECT_EQ(Config().device, "mlx5_bond_0");
  EXPECT_EQ(Config().gid_index, 3);
  EXPECT_EQ(Config().capabilities.address,
            (nic::Address{Gid::FromIpv4(0xc0000203), 0, IBV_MTU_4096}));
  ethernet_.gids[3] = test::GidEntry(5, "2001:db8::1", IBV_GID_TYPE_ROCE_V2);
  EXPECT_EQ(Config().gid_index, 5);
  EXPECT_EQ(Config({.gid_index = 1}).gid_index, 1);
}

TEST_F(Mlx5, TakesItsLimitsFromTheDevice) {
  const nic::Capabilities limits = Config().capabilities;
  EXPECT_EQ(limits.max_queue_depth, 32767);
  EXPECT_EQ(limits.max_sges, 30);
  EXPECT_EQ(limits.max_reads_in_flight, 16);
  EXPECT_EQ(limits.max_message_bytes, 1U << 30);
  EXPECT_EQ(limits.max_qps, 131072);
  EXPECT_EQ(limits.eager_inline_bytes, 92);
}

TEST_F(Mlx5, TheLineCarriesThePortsSpeedLessItsFraming) {
  ethernet_.attributes.active_speed = 32;  // 25 Gbit/s a lane
  ethernet_.attributes.active_width = 2;   // four lanes
  EXPECT_EQ(Config().capabilities.line_bits, 98'037'338'439);
  ethernet_.attributes.active_width = 16;  // two
  ethernet_.attributes.active_mtu = IBV_MTU_1024;
  EXPECT_EQ(Config().capabilities.line_bits, 46'292'947'558);
}

TEST_F(Mlx5, APathHasThePrioritysClassAndLevel) {
  const verbs::Config config =
      Config({.wire = {backend::PerPriority{0, 104, 192}, backend::PerPriority{1, 3, 6}}});
  const ibv_ah_attr path = PathTo(config, {.peer_address = {Gid::FromIpv4(9)},
                                           .receive_psn = 0x123456,
                                           .priority = nic::Priority::kHigh,
                                           .traffic_class = 8});
  EXPECT_TRUE(path.is_global);
  EXPECT_EQ(path.grh.sgid_index, 3);
  EXPECT_EQ(path.grh.traffic_class, 192);
  EXPECT_EQ(path.sl, 6);
  EXPECT_EQ(path.grh.flow_label, 0x23456);
  EXPECT_EQ(PathTo(config, {}).grh.traffic_class, 104);
}

TEST_F(Mlx5, WithoutTheOperatorsClassAndLevelAPathHasThePrograms) {
  const ibv_ah_attr path = PathTo(Config(), {.traffic_class = 106, .service_level = 3});
  EXPECT_EQ(path.grh.traffic_class, 106);
  EXPECT_EQ(path.sl, 3);
}

TEST_F(Mlx5, OnInfiniBandAPeerInTheSubnetIsAddressedByItsLid) {
  const verbs::Config config = Config({"mlx5_2"});
  nic::Address peer = config.capabilities.address;
  EXPECT_EQ(peer.lid, 12);
  peer.lid = 13;
  EXPECT_EQ(PathTo(config, {.peer_address = peer}).dlid, 13);
  EXPECT_FALSE(PathTo(config, {.peer_address = peer}).is_global);
  host_.devices[2].ports[0].attributes.flags = IBV_QPF_GRH_REQUIRED;
  EXPECT_TRUE(PathTo(Config({"mlx5_2"}), {.peer_address = peer}).is_global);
}

TEST_F(Mlx5, APeerInAnotherSubnetIsAddressedByTheFloatingLidInItsGid) {
  const verbs::Config config = Config({"mlx5_2"});
  nic::Address peer = config.capabilities.address;
  peer.gid.bytes[7] = 1;
  EXPECT_FALSE(HasPathTo(config, peer));
  peer.gid.bytes[5] = 77;
  EXPECT_TRUE(HasPathTo(config, peer));
  EXPECT_TRUE(PathTo(config, {.peer_address = peer}).is_global);
  EXPECT_EQ(PathTo(config, {.peer_address = peer}).dlid, 77);
}

TEST_F(Mlx5, APathToAHostOutsideHasTheLidAndLevelThatTheSubnetManagerGave) {
  const verbs::Config config =
      Config({.device = "mlx5_2", .wire = {{}, backend::PerPriority{1, 1, 1}}});
  const ibv_ah_attr path = PathTo(
      config, {.peer_address = {.lid = 9}, .resolved_path = cm::ResolvedPath{.service_level = 5}});
  EXPECT_EQ(path.dlid, 9);
  EXPECT_EQ(path.sl, 5);
}

TEST_F(Mlx5, APortOfUnknownSpeedLosesToOneWhoseSpeedIsKnown) {
  host_.devices[2].ports[0].attributes.active_speed = 1;
  host_.devices[2].ports[0].attributes.active_width = 1;
  EXPECT_EQ(Config().device, "mlx5_2");
}

TEST_F(Mlx5, EachFaultComesWithItsFix) {
  ExpectFinding({"mlx5_9"}, "device", kError, "this host has mlx5_1, mlx5_bond_0, mlx5_2");
  ExpectFinding({"mlx5_1"}, "port", kError, "ip link set");
  ExpectFinding({.port = 2}, "port", kError, "use 1 to 1");
  ExpectFinding({.gid_index = 2}, "gid", kError, "RoCE v1");
  host_.devices[2].ports[0].attributes.state = IBV_PORT_INIT;
  ExpectFinding({"mlx5_2"}, "port", kError, "subnet manager");
  ethernet_.gids.resize(2);
  ExpectFinding({}, "gid", kWarning, "ip address add");
  ethernet_.attributes.active_mtu = IBV_MTU_1024;
  ExpectFinding({}, "mtu", kWarning, "mtu 4200");
  host_.lockable_bytes = 8 << 20;
  ExpectFinding({}, "memlock", kError, "ulimit -l unlimited");
  host_.devices.resize(1);
  host_.devices[0].attributes.orig_attr.vendor_part_id = 4099;  // a ConnectX-3
  ExpectFinding({}, "device", kError, "modprobe mlx5_ib");
}

}  // namespace

}  // namespace freeflow::mlx5
