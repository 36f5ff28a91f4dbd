// What the core and backends/verbs ask of a ConnectX, which SoftRoCE cannot show.
#include <infiniband/mlx5dv.h>

#include "tests/sim/null_cluster.h"

namespace freeflow::test {
namespace {

verbs::Config ConfigWithPacing() {
  verbs::Config config = NullDevice::Config();
  config.pacing.supported_qpts |= 1U << IBV_QPT_RC;
  return config;
}

class VerbsBackend : public testing::Test {
 protected:
  void Connect(Party& party) {
    party.ConnectTo(party);
    ASSERT_EQ(party.WriteTo(party.region), Status::kSuccess);
  }
  // Of the QP that was made last.
  static uint32_t Qpn() { return *null_device.qp_numbers.rbegin(); }

  NullCluster cluster_{ConfigWithPacing()};
  Party party_{cluster_, 0, 1};
};

TEST_F(VerbsBackend, NoMessageIsScatteredThroughItsCompletion) {
  EXPECT_EQ(null_device.creation_flags.at(Qpn()), MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE);
}

TEST_F(VerbsBackend, TheVirtualDeviceOffersWhatARequestCanHold) {
  const abi::Limits limits =
      party_.node()
          .shard()
          .OpenContext(party_.container, ContextId{9}, NewMemory(sizeof(abi::DoorbellPage)))
          .limits;
  EXPECT_EQ(limits.inline_bytes, 288);
  EXPECT_EQ(limits.sges, 18);
  EXPECT_EQ(limits.queue_depth, 16384);
  EXPECT_EQ(limits.reads_in_flight, 16);
}

TEST_F(VerbsBackend, OnlyARegionThatAsksGetsRelaxedOrdering) {
  EXPECT_EQ(null_device.region_access.back(), access_flag::kAll);
  party_.Register(64, access_flag::kRelaxedOrdering);
  EXPECT_EQ(null_device.region_access.back(), IBV_ACCESS_RELAXED_ORDERING);
}

TEST_F(VerbsBackend, AContainersServiceReachesTheDevice) {
  party_.node().shard().Grant(
      party_.container, {.terms = {.priority = nic::Priority::kHigh}, .flow_limit = {500'000'000}});
  Connect(party_);
  EXPECT_EQ(null_device.paths.at(Qpn()).grh.traffic_class, 3);
  EXPECT_EQ(null_device.rate_limits.at(Qpn()), 500'000);
  party_.node().shard().Grant(party_.container, {.flow_limit = {200'000'000'000}});
  EXPECT_TRUE(cluster_.RunUntil([] {
    const std::scoped_lock lock(null_device.mutex);
    return null_device.rate_limits.at(Qpn()) == 0;
  })) << "that is more than the device can pace";
}

TEST_F(VerbsBackend, RequestsThatWaitTogetherShareADoorbell) {
  Connect(party_);
  const uint64_t before = null_device.doorbells;
  for (uint64_t id = 0; id < 16; ++id) party_.PostMessage(id);
  for (uint64_t id = 0; id < 16; ++id) EXPECT_EQ(party_.AwaitCompletion(party_.cq).request_id, id);
  EXPECT_EQ(null_device.doorbells, before + 1);
}

TEST_F(VerbsBackend, NoFieldThatTheProviderLeavesUnsetReachesTheProgram) {
  Connect(party_);
  party_.PostMessage(7);
  const abi::WorkCompletion sent = party_.AwaitCompletion(party_.cq);
  EXPECT_EQ(sent.length, Party::kBytes);
  EXPECT_EQ(sent.source_qpn, party_.qp.qpn);
  EXPECT_EQ(sent.immediate | sent.flags | sent.vendor_error | sent.pkey_index | sent.source_lid |
                sent.packet_type,
            0);
}

TEST_F(VerbsBackend, OnlyAFatalEventEndsTheUseOfTheDevice) {
  nic::Nic& nic = party_.node().nic();
  for (const ibv_event_type event : {IBV_EVENT_COMM_EST, IBV_EVENT_DEVICE_FATAL}) {
    null_device.next_event = event;
    EXPECT_EQ(!nic.OnReadable(nic.descriptors()[1]), event == IBV_EVENT_DEVICE_FATAL);
  }
}

TEST_F(VerbsBackend, TheNumberOfAConnectedQpIsNotGivenToTheNextTenant) {
  Connect(party_);
  const uint32_t old_qpn = Qpn();
  ASSERT_EQ(party_.Call(abi::DestroyQp{party_.qp.handle}).error, 0);
  null_device.paths.clear();
  Party next(cluster_, 0, 1, TenantId{2});
  Connect(next);
  ASSERT_EQ(null_device.paths.size(), 1);
  EXPECT_NE(null_device.paths.begin()->first, old_qpn);
}

}  // namespace

}  // namespace freeflow::test
