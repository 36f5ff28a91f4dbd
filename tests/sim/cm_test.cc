// RDMA-CM between nodes: what takes minutes, lost messages, and the policy.
#include <random>

#include "tests/seeds.h"
#include "tests/sim/scenario.h"
#include "tests/sim/simulated_migration.h"

namespace freeflow::test {
namespace {

using enum cm::Event;
using std::chrono::milliseconds;
using std::chrono::minutes;
using std::chrono::seconds;

constexpr ChannelHandle kChannel{900};
constexpr uint16_t kPort = 7471;

class Cm : public Scenario {
 protected:
  Cm() {
    for (Party* party : {&a_, &b_}) party->Call(abi::CreateChannel{kChannel});
  }

  static CmHandle NewId(Party& party, cm::PortSpace space = cm::PortSpace::kTcp) {
    return party.Call(abi::CmCreate{kChannel, space}).cm.id;
  }
  static CmHandle Listen(Party& party, uint16_t port = kPort,
                         cm::PortSpace space = cm::PortSpace::kTcp, uint32_t backlog = 0) {
    const CmHandle id = NewId(party, space);
    EXPECT_EQ(party.Call(abi::CmBind{id, {Gid::FromIpv4(0), port}}).error, 0);
    EXPECT_EQ(party.Call(abi::CmListen{id, backlog}).error, 0);
    return id;
  }
  static std::optional<abi::CmReply> Take(Party& party) {
    const abi::Reply reply = party.Call(abi::CmTakeEvent{kChannel});
    return reply.error == 0 ? std::optional(reply.cm) : std::nullopt;
  }
  abi::CmReply Expect(Party& party, cm::Event kind, Duration within = milliseconds(5)) {
    cluster_.RunFor(within);
    const abi::CmReply reply = Take(party).value_or(abi::CmReply{.event = {kDeviceRemoval}});
    EXPECT_EQ(reply.event.kind, kind);
    return reply;
  }
  static CmHandle Resolve(Party& from, const Gid& to, uint16_t port = kPort,
                          cm::PortSpace space = cm::PortSpace::kTcp) {
    const CmHandle id = NewId(from, space);
    EXPECT_EQ(from.Call(abi::CmResolveAddress{id, {Gid::FromIpv4(0)}, {to, port}, 2000}).error, 0);
    return id;
  }
  // Its two events of resolution are left unread.
  static CmHandle StartCall(Party& from, const Gid& to, uint16_t port, cm::PortSpace space) {
    const CmHandle id = Resolve(from, to, port, space);
    from.Call(abi::CmResolveRoute{id});
    EXPECT_EQ(from.Call(abi::CmConnect{id, {Raw(from.qp.qpn)}}).error, 0);
    return id;
  }
  static CmHandle Dial(Party& from, const Gid& to, uint16_t port = kPort,
                       cm::PortSpace space = cm::PortSpace::kTcp) {
    const CmHandle id = StartCall(from, to, port, space);
    for (int i = 0; i < 2; ++i) Take(from);
    return id;
  }
  // Returns the caller's ID.
  CmHandle Establish(uint16_t port = kPort) {
    const CmHandle caller = Dial(a_, b_.address, port);
    const CmHandle callee = Expect(b_, kConnectRequest).id;
    b_.ConnectTo(a_);
    b_.Call(abi::CmAccept{callee, {Raw(b_.qp.qpn)}});
    Expect(a_, kConnectResponse);
    a_.ConnectTo(b_);
    a_.Call(abi::CmEstablish{caller});
    Expect(b_, kEstablished);
    return caller;
  }
  void SetContact(bool reachable) {
    cluster_.loses_messages = !reachable;
    a_.node().shard().SetReachable(b_.node().id(), reachable);
    b_.node().shard().SetReachable(a_.node().id(), reachable);
  }
  void AllowOnly(const Party& at, uint16_t port) {
    const Rule rule{true, {a_.address, 128}, {b_.address, 128}, PortRange{port, port}};
    at.node().shard().Grant(at.tenant, {Rules({rule}), {}});
  }
};

TEST_F(Cm, AnUnknownAddressFailsAtItsTimeoutUnlessItTurnsUp) {
  cluster_.RunFor(minutes(1));
  Resolve(a_, Gid::FromIpv4(0x0a000003));
  cluster_.RunFor(milliseconds(1900));
  EXPECT_FALSE(Take(a_));
  EXPECT_EQ(Expect(a_, kAddressError, milliseconds(200)).event.status, -ETIMEDOUT);

  Resolve(a_, Gid::FromIpv4(0x0a000003));
  const Party late(cluster_, 2, 3);
  a_.node().shard().OnDirectoryChanged();
  Expect(a_, kAddressResolved);
}

TEST_F(Cm, CallsAtEveryStageAndUnreadEventsOutliveMovesOfBothEnds) {
  Listen(b_);
  const CmHandle connected = Establish();
  const CmHandle answered = Dial(a_, b_.address);
  b_.Call(abi::CmAccept{Expect(b_, kConnectRequest).id});
  Dial(a_, b_.address);
  cluster_.RunFor(milliseconds(5));

  SimulatedMigration first(cluster_, a_, 2, 1);
  SimulatedMigration second(cluster_, b_, 0, 2);
  first.longest_lookup = second.longest_lookup = milliseconds(500);
  ASSERT_TRUE(first.Finish() && second.Finish());
  EXPECT_EQ(Expect(a_, kConnectResponse).id, answered);
  a_.Call(abi::CmEstablish{answered});
  b_.Call(abi::CmAccept{Expect(b_, kConnectRequest).id});
  Expect(b_, kEstablished, seconds(1));
  Expect(a_, kConnectResponse);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_FALSE(Take(a_) || Take(b_));
  a_.Call(abi::CmDisconnect{connected});
  Expect(b_, kDisconnected);
  Dial(b_, b_.address);
  Expect(b_, kConnectRequest);
}

TEST_F(Cm, WhatAPeerDoesDuringAMoveArrivesAfterIt) {
  Listen(b_);
  const CmHandle caller = Establish();
  SimulatedMigration simulated(cluster_, b_, 2, 1);
  simulated.longest_lookup = milliseconds(500);
  cluster_.RunUntil([&] { return !simulated.state.empty(); });
  a_.Call(abi::CmDisconnect{caller});
  Expect(a_, kDisconnected, {});
  Dial(a_, b_.address);
  ASSERT_TRUE(simulated.Finish());
  cluster_.RunFor(seconds(2));
  const std::set<cm::Event> kinds = {Take(b_).value().event.kind, Take(b_).value().event.kind};
  EXPECT_EQ(kinds, (std::set{kDisconnected, kConnectRequest}));
}

TEST_F(Cm, AConnectionThatComesAndGoesDuringItsListenersMoveIsSeenWhole) {
  Listen(b_);
  const CmHandle caller = Dial(a_, b_.address);
  b_.Call(abi::CmAccept{Expect(b_, kConnectRequest).id});
  Expect(a_, kConnectResponse);
  SimulatedMigration simulated(cluster_, b_, 2, 1);
  simulated.longest_lookup = milliseconds(500);
  cluster_.RunUntil([&] { return !simulated.state.empty(); });
  a_.Call(abi::CmEstablish{caller});
  a_.Call(abi::CmDisconnect{caller});
  ASSERT_TRUE(simulated.Finish());
  Expect(b_, kEstablished, seconds(2));
  Expect(b_, kDisconnected);
}

TEST_F(Cm, ARejectionDuringTheCallersMoveKeepsItsReasonAndIsNotAskedAgain) {
  Listen(b_);
  Dial(a_, b_.address);
  const CmHandle callee = Expect(b_, kConnectRequest).id;
  SimulatedMigration simulated(cluster_, a_, 2, 1);
  cluster_.RunUntil([&] { return !simulated.state.empty(); });
  b_.Call(abi::CmReject{callee, cm::reject_reason::kByProgram});
  ASSERT_TRUE(simulated.Finish());
  EXPECT_EQ(Expect(a_, kRejected, seconds(2)).event.status, cm::reject_reason::kByProgram);
  EXPECT_FALSE(Take(b_));
}

TEST_F(Cm, AConnectionThatHasMovedIsStillJudgedByItsPort) {
  Listen(b_);
  Establish();
  SimulatedMigration simulated(cluster_, b_, 2, 1);
  ASSERT_TRUE(simulated.Finish());
  AllowOnly(b_, kPort);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  AllowOnly(b_, kPort + 1);
  EXPECT_EQ(b_.StateOf(b_.qp), QpState::kError);
}

TEST_F(Cm, ASecondCallToAPeerWaitsAMomentForItsListener) {
  Dial(a_, b_.address);
  Expect(a_, kRejected);
  Listen(b_);
  Establish();
  Dial(a_, b_.address, kPort + 1);
  cluster_.RunFor(milliseconds(50));
  Listen(b_, kPort + 1);
  Expect(b_, kConnectRequest, milliseconds(100));
  Dial(a_, b_.address, kPort + 2);
  EXPECT_EQ(Expect(a_, kRejected, milliseconds(310)).event.status, cm::reject_reason::kNoListener);
}

TEST_F(Cm, ASilentRouterIsGivenSecondsAndASilentProgramMinutes) {
  Listen(b_);
  Dial(a_, b_.address);
  const CmHandle callee = Expect(b_, kConnectRequest, minutes(9)).id;
  EXPECT_FALSE(Take(a_));
  EXPECT_EQ(Expect(a_, kUnreachable, minutes(2)).event.status, -ETIMEDOUT);
  EXPECT_EQ(b_.Call(abi::CmAccept{callee}).error, EINVAL);

  cluster_.loses_messages = true;
  Dial(a_, b_.address);
  Expect(a_, kUnreachable, seconds(16));
}

TEST_F(Cm, AListenerHoldsNoMoreRequestsThanItsBacklog) {
  Listen(b_, kPort, cm::PortSpace::kTcp, 2);
  for (int i = 0; i < 5; ++i) Dial(a_, b_.address);
  cluster_.RunFor(seconds(20));
  EXPECT_EQ(b_.Report().usage.cm_ids, 1 + 2);
  for (int i = 0; i < 5; ++i) Expect(b_, kConnectRequest, seconds(1));
  EXPECT_FALSE(Take(a_));
}

TEST_F(Cm, ADisconnectionThatWasLostArrivesWhenTheNodesMeetAgain) {
  Listen(b_);
  const CmHandle caller = Establish();
  SetContact(false);
  a_.Call(abi::CmDestroy{caller});
  cluster_.RunFor(minutes(1));
  EXPECT_FALSE(Take(b_));
  SetContact(true);
  Expect(b_, kDisconnected);
}

TEST_F(Cm, PortsBelongToOneAddressOfOneTenant) {
  Party neighbour(cluster_, 1, 3);
  Party stranger(cluster_, 1, 2, TenantId{2});
  for (Party* party : {&neighbour, &stranger}) {
    party->Call(abi::CreateChannel{kChannel});
    Listen(*party);
  }
  Dial(a_, b_.address);
  EXPECT_EQ(Expect(a_, kRejected).event.status, cm::reject_reason::kNoListener);
  EXPECT_EQ(b_.Call(abi::CmBind{NewId(b_), {neighbour.address}}).error, EADDRNOTAVAIL);
  Listen(b_);
  Establish();
  EXPECT_FALSE(Take(neighbour) || Take(stranger));
}

TEST_F(Cm, LoopbackLeadsToTheContainerItself) {
  const Gid loopback = Gid::FromIpv4(0x7f000001);
  Party neighbour(cluster_, 0, 3);
  neighbour.Call(abi::CreateChannel{kChannel});
  Listen(neighbour);
  Listen(a_);
  Dial(a_, loopback);
  const abi::CmView view = Expect(a_, kConnectRequest).view;
  EXPECT_EQ(view.destination.address, loopback);
  EXPECT_EQ(view.peer_gid, a_.address);
}

TEST_F(Cm, ANodeCannotCallFromAnAddressThatIsNotItsOwn) {
  Listen(b_);
  b_.node().Receive(NodeId{2},
                    cm::Message{.call = 1,
                                .tenant = b_.tenant,
                                .space = cm::PortSpace::kTcp,
                                .type = QpType::kRc,
                                .from = {a_.address, 1},
                                .to = {b_.address, kPort}},
                    cluster_.now());
  cluster_.RunFor(milliseconds(5));
  EXPECT_FALSE(Take(b_));
}

TEST_F(Cm, ARuleWithAPortAdmitsThatPortsConnectionsAndNothingElse) {
  for (const Party* party : {&a_, &b_}) AllowOnly(*party, kPort);
  for (const uint16_t port : {kPort, uint16_t{22}}) Listen(b_, port);
  Listen(a_);
  Dial(a_, b_.address, 22);
  EXPECT_EQ(Expect(a_, kRejected).event.cause, cm::Cause::kRules);
  Dial(b_, a_.address);
  EXPECT_EQ(Expect(b_, kRejected).event.cause, cm::Cause::kRules);
  Establish();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_EQ(a_.TryToConnect(a_.CreateQp(a_.cq), b_.address, b_.CreateQp(b_.cq).qpn).error, EACCES);
}

TEST_F(Cm, EitherNodeAloneRejectsACallAndEndsAConnectionThatItsRulesForbid) {
  Listen(b_);
  Establish();
  AllowOnly(b_, kPort);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  AllowOnly(b_, 22);
  for (Party* party : {&a_, &b_}) {
    Expect(*party, kDisconnected);
    EXPECT_EQ(party->StateOf(party->qp), QpState::kError);
  }
  Dial(a_, b_.address);
  EXPECT_EQ(Expect(a_, kRejected).event.cause, cm::Cause::kRules);
  EXPECT_FALSE(Take(b_));
}

TEST_F(Cm, DatagramsHaveThePortOnWhichTheirDestinationWasLookedUp) {
  for (const Party* party : {&a_, &b_}) AllowOnly(*party, kPort);
  Program::Qp sender = a_.CreateUdQp();
  Program::Qp receiver = b_.CreateUdQp();
  b_.PostReceive(receiver, 1, {b_.region.Entry(0, Party::kBytes)});
  const auto arrives = [&] {
    a_.SendDatagram(sender, b_.address, receiver.qpn, 0, a_.region.Entry(0, 8));
    cluster_.RunFor(milliseconds(5));
    return b_.cq.Poll().has_value();
  };
  EXPECT_FALSE(arrives());
  Listen(b_, kPort, cm::PortSpace::kUdp);
  Dial(a_, b_.address, kPort, cm::PortSpace::kUdp);
  b_.Call(abi::CmAccept{Expect(b_, kConnectRequest).id, {Raw(receiver.qpn)}});
  Expect(a_, kEstablished);
  EXPECT_TRUE(arrives());
}

TEST_F(Cm, ANicThatCannotReachOutsideSaysSo) {
  a_.node().shard().Grant(a_.container, {.outside = {.outbound = {{}}}});
  Dial(a_, Gid::FromIpv4(0xc0000201));
  EXPECT_EQ(Expect(a_, kRejected).event.cause, cm::Cause::kNoRealNic);
}

TEST_F(Cm, AContainerCannotHoldMoreIdsOrEventsThanTheLimits) {
  const CmHandle id = NewId(a_, cm::PortSpace::kUdp);
  a_.Call(abi::CmBind{id, {a_.address}});
  uint32_t joins = 0;
  while (joins < 100 && a_.Call(abi::CmJoin{id, joins + 1, Gid::FromIpv4(0xef000001)}).error == 0)
    ++joins;
  EXPECT_EQ(joins, 64);
  for (uint32_t i = 1; i < abi::Limits{}.cm_ids; ++i)
    ASSERT_EQ(a_.Call(abi::CmBind{NewId(a_), {a_.address}}).error, 0);
  EXPECT_EQ(a_.Call(abi::CmCreate{kChannel, cm::PortSpace::kTcp}).error, ENOMEM);
  a_.Call(abi::DestroyChannel{kChannel});
  EXPECT_EQ(a_.Report().usage.cm_ids, 0);
}

// Two programs call each other, and answer, hang up and lose touch at random.
class CallModel : public Cm {
 public:
  void TestBody() override {}

  // Returns how many connections stood at the end.
  size_t Run(uint64_t seed) {
    random_.seed(seed);
    for (Side& side : sides_) Listen(side.party, kPort, cm::PortSpace::kTcp, 2);
    for (int step = 0; step < 300; ++step) {
      Act(sides_.at(random_() % 2));
      cluster_.RunFor(Duration(int64_t{1} << (random_() % 33)));
    }
    SetContact(true);
    for (int round = 0; round < 40; ++round) {
      cluster_.RunFor(seconds(1));
      for (Side& side : sides_) {
        while (Serve(side)) {
        }
      }
    }
    EXPECT_EQ(Connected(sides_[0]), Connected(sides_[1]));
    const size_t standing = Connected(sides_[0]).size();
    a_.Call(abi::DestroyChannel{kChannel});
    cluster_.RunFor(seconds(1));
    while (Serve(sides_[1])) {
    }
    EXPECT_EQ(a_.Report().usage.cm_ids, 0);
    EXPECT_EQ(b_.Report().usage.cm_ids, 1) << "only the listener is left";
    return standing;
  }

 private:
  struct Side {
    Party& party;
    const Party& peer;
    std::map<CmHandle, std::optional<abi::CmView>> ids;  // with a view once connected
  };

  // Each connection's two ports.
  static std::multiset<std::pair<uint16_t, uint16_t>> Connected(const Side& side) {
    std::multiset<std::pair<uint16_t, uint16_t>> all;
    for (const auto& [id, view] : side.ids) {
      EXPECT_TRUE(view) << "a call has neither succeeded nor failed";
      if (view) all.insert(std::minmax(view->source.port, view->destination.port));
    }
    return all;
  }

  static void Drop(Side& side, CmHandle id) {
    EXPECT_EQ(side.party.Call(abi::CmDestroy{id}).error, 0);
    side.ids.erase(id);
  }

  bool Serve(Side& side) {
    const std::optional<abi::CmReply> reply = Take(side.party);
    if (!reply) return false;
    const CmHandle id = reply->id;
    const cm::Event kind = reply->event.kind;
    if (kind == kConnectRequest) {
      side.ids[id];
      if (random_() % 4 == 0) side.party.Call(abi::CmReject{id});
      if (side.party.Call(abi::CmAccept{id}).error != 0) Drop(side, id);
    } else if (kind == kEstablished || kind == kConnectResponse) {
      if (kind == kConnectResponse) side.party.Call(abi::CmEstablish{id});
      side.ids.at(id) = reply->view;
    } else if (kind != kAddressResolved && kind != kRouteResolved) {
      Drop(side, id);
    }
    return true;
  }

  void Act(Side& side) {
    const uint64_t choice = random_() % 24;
    if (choice < 2) {
      side.ids[StartCall(side.party, side.peer.address, kPort, cm::PortSpace::kTcp)];
    } else if (choice == 2) {
      SetContact(cluster_.loses_messages);
    } else if (choice == 3 && !side.ids.empty()) {
      const CmHandle id =
          std::next(side.ids.begin(), static_cast<int>(random_() % side.ids.size()))->first;
      random_() % 2 == 0 ? Drop(side, id)
                         : static_cast<void>(side.party.Call(abi::CmDisconnect{id}));
    } else {
      Serve(side);
    }
  }

  std::mt19937_64 random_;
  std::array<Side, 2> sides_{{{a_, b_}, {b_, a_}}};
};

TEST(CmModel, BothSidesEndUpWithTheSameConnections) {
  size_t standing = 0;
  if (ForEachSeed(200, [&](uint64_t seed) { standing += CallModel().Run(seed); })) {
    EXPECT_GT(standing, 500);
  }
}

}  // namespace
}  // namespace freeflow::test
