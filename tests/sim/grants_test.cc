// Rules, quotas and addresses that change under running programs.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;

Rules OnlyFrom(const Party& from, const Party& to) {
  return Rules({{true, {from.address, 128}, {to.address, 128}}});
}

class Grants : public Scenario {
 protected:
  static void SetRules(const Party& at, const Rules& rules) {
    at.node().shard().Grant(at.tenant, {rules, {}});
  }
  static size_t Count(const Party& party, AsyncEvent event) {
    return std::ranges::count(party.node().Events(party.context, abi::kAsyncChannel), event,
                              &abi::AsyncEventRecord::event);
  }
  static int TryToRegister(Party& party, uint32_t handle, size_t size) {
    return party
        .Call(abi::RegisterMemory{RegionHandle{handle}, Party::kPd, 1 << 20}, NewMemory(size))
        .error;
  }
  bool DatagramArrives(Party& from, Party& to) {
    Program::Qp sender = from.CreateUdQp();
    Program::Qp receiver = to.CreateUdQp();
    to.PostReceive(receiver, 1, {to.region.Entry(0, Party::kBytes)});
    cluster_.RunFor(milliseconds(1));
    from.SendDatagram(sender, to.address, receiver.qpn, 0, from.region.Entry(0, 8));
    cluster_.RunFor(milliseconds(1));
    return to.cq.Poll().has_value();
  }

  const Rules kNothing{{Rule{}}};
};

TEST_F(Grants, AConnectionNeedsARuleInEitherDirection) {
  Party third(cluster_, 1, 3);
  for (const Party* party : {&a_, &b_}) SetRules(*party, OnlyFrom(b_, a_));
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_EQ(third.TryToConnect(third.qp, a_.address, a_.qp.qpn).error, EACCES);
  EXPECT_EQ(third.Report().traffic.denials, 1);
}

TEST_F(Grants, TheLinkLocalAliasIsNoWayAroundARule) {
  SetRules(a_, Rules({{false, {}, {b_.address, 128}}, {false, {b_.address, 128}, {}}, {true}}));
  EXPECT_EQ(a_.TryToConnect(a_.qp, b_.address.LinkLocalAlias(), b_.qp.qpn).error, EACCES);
}

TEST_F(Grants, OneHostThatLearnsOfARevocationFailsBothEndsAndNoOtherConnection) {
  Party third(cluster_, 1, 3);
  Program::Qp to_third = a_.CreateQp(a_.cq);
  a_.Connect(to_third, third.address, third.qp.qpn);
  third.Connect(third.qp, a_.address, to_third.qpn);
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, 1)});
  SetRules(a_, OnlyFrom(a_, third));
  EXPECT_EQ(b_.AwaitStatus(), Status::kFlushed);
  EXPECT_EQ(a_.StateOf(a_.qp), QpState::kError);
  EXPECT_EQ(Count(a_, AsyncEvent::kQpFatal), 1);
  EXPECT_EQ(Count(b_, AsyncEvent::kQpFatal), 1);
  EXPECT_EQ(third.WriteTo(a_.region), Status::kSuccess);
}

TEST_F(Grants, ADatagramNeedsARuleInItsOwnDirectionOnBothHosts) {
  for (const Party* party : {&a_, &b_}) SetRules(*party, OnlyFrom(a_, b_));
  EXPECT_TRUE(DatagramArrives(a_, b_));
  EXPECT_FALSE(DatagramArrives(b_, a_));
  SetRules(b_, kNothing);
  EXPECT_FALSE(DatagramArrives(a_, b_));
  SetRules(a_, kNothing);
  SetRules(b_, {});
  EXPECT_FALSE(DatagramArrives(a_, b_));
}

TEST_F(Grants, AContainersQuotaRefusesMoreUntilSomethingIsFreed) {
  const uint64_t most_bytes = a_.Report().memory_bytes + 2 * Party::kBytes;
  a_.node().shard().Grant(a_.container, {.quota = {{1, 1, 2, most_bytes}}});
  const abi::CqLayout cq(1);
  EXPECT_EQ(
      a_.Call(abi::CreateCq{CqHandle{90}, 1, 0, abi::kAsyncChannel}, NewMemory(cq.size_bytes()))
          .error,
      ENOMEM);
  const abi::QpLayout qp(QpType::kRc, Party::kCapacity);
  const abi::CreateQp create{
      QpHandle{91}, Party::kPd, a_.cq.handle, a_.cq.handle, 0, Party::kCapacity, QpType::kRc, 0, 0,
      abi::kNoSrq};
  EXPECT_EQ(a_.Call(create, NewMemory(qp.size_bytes())).error, ENOMEM);
  a_.Call(abi::DestroyQp{a_.qp.handle});
  EXPECT_EQ(a_.Call(create, NewMemory(qp.size_bytes())).error, 0);
  EXPECT_EQ(TryToRegister(a_, 92, 2 * Party::kBytes + 1), ENOMEM);
  EXPECT_EQ(TryToRegister(a_, 92, 1), 0);
  EXPECT_EQ(TryToRegister(a_, 93, 1), ENOMEM);
}

TEST_F(Grants, QueuesCountAgainstTheQuotaOfMemoryAndGiveItBack) {
  const uint64_t before = a_.Report().memory_bytes;
  ContainerGrant grant;
  grant.quota.most.memory_bytes = before + (1 << 20);
  a_.node().shard().Grant(a_.container, grant);
  constexpr uint32_t kEntries = 1 << 16;
  const SharedMemory large = NewMemory(abi::CqLayout(kEntries).size_bytes());
  EXPECT_EQ(a_.Call(abi::CreateCq{CqHandle{90}, kEntries, 0, abi::kAsyncChannel}, large).error,
            ENOMEM);
  EXPECT_EQ(a_.Call(abi::ResizeCq{a_.cq.handle, kEntries}, large).error, ENOMEM);
  const Program::Qp qp = a_.CreateQp(a_.cq);
  EXPECT_GT(a_.Report().memory_bytes, before + qp.memory.size) << "the NIC's queues count too";
  a_.Call(abi::DestroyQp{qp.handle});
  EXPECT_EQ(a_.Report().memory_bytes, before);
}

TEST(NicReserve, TwoContainersThatTakeAllTheyCanLeaveRoomForOthersToStart) {
  constexpr uint32_t kQps = 64;
  Cluster cluster(1, 1, [](soft::Fabric& fabric, uint32_t port) {
    auto nic = std::make_unique<FakeNic>(fabric, port, 1);
    nic->changeable_capabilities().max_qps = kQps;
    return nic;
  });
  const auto take_all = [](Party& party) {
    const size_t bytes = abi::QpLayout(QpType::kRc, Party::kCapacity).size_bytes();
    abi::CreateQp create{QpHandle{100},   Party::kPd, party.cq.handle,
                         party.cq.handle, 0,          Party::kCapacity,
                         QpType::kRc,     0,          0,
                         abi::kNoSrq};
    while (party.Call(create, NewMemory(bytes)).error == 0)
      create.qp = QpHandle{Raw(create.qp) + 1};
    return party.Report().usage.qps;
  };
  Party first(cluster, 0, 1);
  Party second(cluster, 0, 2);
  EXPECT_EQ(take_all(first) + take_all(second), kQps - kQps / 8);
  Party late(cluster, 0, 3, TenantId{2});
  late.ConnectTo(late);
  EXPECT_EQ(late.WriteTo(late.region), Status::kSuccess);
}

TEST_F(Grants, ATenantsQuotaCountsItsOtherContainersAndHosts) {
  const Party neighbour(cluster_, 0, 3);
  Party stranger(cluster_, 0, 4, TenantId{2});
  Shard& shard = a_.node().shard();
  TenantGrant grant;
  grant.quota.most.regions = 4;
  shard.Grant(a_.tenant, grant);
  shard.SetHoldingsElsewhere(a_.tenant, {.regions = 1});
  EXPECT_EQ(TryToRegister(a_, 90, 1), 0);
  EXPECT_EQ(TryToRegister(a_, 91, 1), ENOMEM);
  EXPECT_EQ(TryToRegister(stranger, 91, 1), 0);
  EXPECT_EQ(shard.HoldingsOf(a_.tenant).regions, 3);
}

TEST_F(Grants, ControlVerbsPastTheRateWaitAndDelayNoOtherContainer) {
  Party neighbour(cluster_, 0, 3);
  const auto time_of_300 = [&](Party& party) {
    const Time start = cluster_.now();
    for (int i = 0; i < 300; ++i) party.StateOf(party.qp);
    return std::chrono::duration<double>(cluster_.now() - start).count();
  };
  a_.node().shard().Grant(a_.container, {.quota = {.control_rate = 100}});
  EXPECT_NEAR(time_of_300(a_), 2, 0.02);
  EXPECT_LT(time_of_300(neighbour), 0.01);
  a_.node().shard().Grant(a_.tenant, {.quota = {.control_rate = 50}});
  EXPECT_NEAR(time_of_300(neighbour), 5, 0.04);
}

TEST_F(Grants, ANewAddressEndsTheOldOnesConnectionsAndServesNewOnes) {
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  const Gid moved = Gid::FromIpv4(0x0a000063);
  cluster_.directory[{b_.tenant, moved}] = b_.node().id();
  b_.node().shard().SetAddresses(b_.container, Addresses::Of(moved));
  cluster_.RunFor(milliseconds(10));
  EXPECT_EQ(Count(b_, AsyncEvent::kGidChanged), 1);
  for (Party* party : {&a_, &b_}) {
    EXPECT_EQ(party->StateOf(party->qp), QpState::kError);
    party->SetState(party->qp, QpState::kReset);
  }
  a_.Connect(a_.qp, moved, b_.qp.qpn);
  b_.ConnectTo(a_);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Grants, AnIpv6AddressComesWithoutDisturbingIpv4Connections) {
  Connect();
  std::vector<Program::Qp> qps;
  const auto six = [](uint8_t last) {
    return Gid{{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, last}};
  };
  for (Party* party : {&a_, &b_}) {
    const Gid address = six(party->address.bytes.back());
    cluster_.directory[{party->tenant, address}] = party->node().id();
    party->node().shard().SetAddresses(party->container, {party->address, address});
    party->attributes.path.source_index = Addresses::kIpv6Index;
    qps.push_back(party->CreateQp(party->cq));
  }
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  a_.Connect(qps[0], six(2), qps[1].qpn);
  b_.Connect(qps[1], six(1), qps[0].qpn);
  a_.qp = qps[0];
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

}  // namespace
}  // namespace freeflow::test
