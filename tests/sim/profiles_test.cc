// Kubernetes' NetworkPolicies, on routers that may not have the latest.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

class PodProfiles : public Scenario {
 protected:
  static constexpr Profile::Tag kFriend = 7;

  PodProfiles() {
    for (Party* at : {&a_, &b_}) {
      for (const Party* pod : {&a_, &b_}) Tell(*at, *pod, {Profile{}});
    }
  }

  static void Tell(Party& at, const Party& pod, std::vector<Profile> profiles,
                   Profiles state = Profiles::kCurrent) {
    at.node().profiles[pod.address] = std::move(profiles);
    at.node().shard().Grant(at.tenant, {.profiles = state});
    at.node().shard().OnDirectoryChanged();
  }
  static Profile Closed() { return {"no way in", "no way out"}; }
  static Profile OpenToFriends(Protocol protocol, PortRange ports) {
    return {"no way in", "no way out", {}, {{kFriend, protocol, ports}}};
  }
  bool MessageArrives() {
    b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, Party::kBytes)});
    a_.PostMessage(1);
    return HasArrived();
  }
  bool HasArrived() {
    cluster_.RunFor(std::chrono::milliseconds(20));
    return Arrived();
  }
};

TEST_F(PodProfiles, AConnectionWaitsForARouterThatIsBehindAndIsThenMade) {
  Tell(b_, b_, {Profile{}}, Profiles::kStale);
  Connect();
  EXPECT_FALSE(MessageArrives());
  Tell(b_, b_, {Profile{}});
  EXPECT_TRUE(HasArrived());
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
}

TEST_F(PodProfiles, AConnectionThatHasWaitedIsJudgedByWhatTheRouterLearns) {
  Tell(b_, b_, {Profile{}}, Profiles::kStale);
  Connect();
  EXPECT_FALSE(MessageArrives());
  Tell(b_, b_, {Closed()});
  EXPECT_FALSE(HasArrived());
  EXPECT_NE(a_.AwaitStatus(), Status::kSuccess);
}

TEST_F(PodProfiles, ANewPodsFirstConnectionWaitsUntilItsPeersRouterKnowsOfIt) {
  Tell(b_, a_, {});
  Connect();
  EXPECT_FALSE(MessageArrives());
  Tell(b_, a_, {Profile{}});
  EXPECT_TRUE(HasArrived());
  EXPECT_EQ(b_.Report().traffic.denials, 0);
}

TEST_F(PodProfiles, AConnectionOutlastsItsRoutersAgentsButNotItsPeersPod) {
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  for (Party* at : {&a_, &b_}) Tell(*at, *at, {Profile{}}, Profiles::kStale);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  Tell(b_, a_, {});
  EXPECT_EQ(b_.StateOf(b_.qp), QpState::kError);
}

TEST_F(PodProfiles, QpsThatHaveNoPortNeedAnOpeningOfAllTcpPorts) {
  Tell(a_, a_, {{.tags = {kFriend}}});
  for (const Profile& profile :
       {OpenToFriends(Protocol::kUdp, {0, 65535}), OpenToFriends(Protocol::kTcp, {1, 65535})}) {
    Tell(a_, b_, {profile});
    EXPECT_EQ(a_.TryToConnect(a_.qp, b_.address, b_.qp.qpn).error, EACCES);
  }
  Tell(a_, b_, {OpenToFriends(Protocol::kTcp, {0, 65535})});
  Program::Qp another = a_.CreateQp(a_.cq);
  EXPECT_EQ(a_.TryToConnect(another, b_.address, b_.qp.qpn).error, 0);
}

TEST_F(PodProfiles, TrafficToASharedAddressMustSuitEachPodThere) {
  Tell(a_, b_, {Profile{}, Closed()});
  EXPECT_EQ(a_.TryToConnect(a_.qp, b_.address, b_.qp.qpn).error, EACCES);
}

TEST_F(PodProfiles, AnIsolatedPodReachesItself) {
  Tell(a_, a_, {Closed()});
  a_.ConnectTo(a_);
  EXPECT_EQ(a_.WriteTo(a_.region), Status::kSuccess);
}

}  // namespace
}  // namespace freeflow::test
