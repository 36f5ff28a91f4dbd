#include <gtest/gtest.h>

#include <thread>

#include "ffr/container/host_limit.h"
#include "ffr/loop/gate.h"
#include "ffr/shard/placement.h"

namespace freeflow::router {
namespace {

using namespace std::chrono_literals;
using Parts = std::vector<uint64_t>;

constexpr TenantId kBlue{1};
constexpr TenantId kRed{2};

Placement::Resident At(TenantId tenant, uint32_t address, bool follows_host = false) {
  return {tenant, {.ipv4 = Gid::FromIpv4(address)}, follows_host};
}

uint32_t Place(Placement& placement, const Placement::Resident& resident, Time now = {}) {
  const uint32_t shard = placement.Choose(resident, std::nullopt, now);
  placement.Add(resident, shard);
  return shard;
}

TEST(Placement, ANewContainerGoesWhereThereAreFewest) {
  Placement placement(3);
  for (uint32_t i = 0; i < 5; ++i) EXPECT_EQ(Place(placement, At(kBlue, i + 1)), i % 3);
  placement.Remove(At(kBlue, 3), 2, /*migrated=*/false, {});
  EXPECT_FALSE(placement.Has(kBlue, 2));
  EXPECT_EQ(Place(placement, At(kRed, 1)), 2);
  EXPECT_EQ(placement.Find(kBlue, Gid::FromIpv4(2)), 1);
  EXPECT_EQ(placement.Find(kRed, Gid::FromIpv4(1)), 2);
}

TEST(Placement, AnAddressIsOnOneShard) {
  Placement placement(2);
  Place(placement, At(kBlue, 1));
  EXPECT_EQ(placement.Choose(At(kBlue, 1), 1, {}), 0);
  EXPECT_FALSE(placement.Fits(At(kBlue, 1), 1));
  EXPECT_TRUE(placement.Fits(At(kRed, 1), 1));
}

TEST(Placement, ThoseThatFollowTheHostStayTogetherWhileItsAddressChanges) {
  Placement placement(2);
  EXPECT_EQ(Place(placement, At(kBlue, 1, true)), 0);
  EXPECT_EQ(Place(placement, At(kBlue, 2, true)), 0);
  EXPECT_EQ(Place(placement, At(kRed, 1, true)), 1);
}

TEST(Placement, TheShardThatAContainerHasLeftAnswersForItAndTakesItBack) {
  Placement placement(2);
  placement.Add(At(kBlue, 1), 1);
  placement.Remove(At(kBlue, 1), 1, /*migrated=*/true, {});
  EXPECT_EQ(placement.Find(kBlue, Gid::FromIpv4(1)), 1);
  EXPECT_EQ(placement.Choose(At(kBlue, 1), std::nullopt, 1min), 1);
  EXPECT_EQ(placement.Choose(At(kBlue, 1), std::nullopt, 3min), 0);
}

TEST(HostLimit, WhatNoShardIsDueGoesToAllAlike) {
  EXPECT_EQ(SpreadLimit(9000, std::array{4000.0, 1000.0, 4000.0}), (Parts{4000, 1000, 4000}));
  EXPECT_EQ(SpreadLimit(9000, std::array{1000.0, 2000.0}), (Parts{4000, 5000}));
}

TEST(HostLimit, LeavesAnIdleShardALittleAndNoneUnlimited) {
  EXPECT_EQ(SpreadLimit(10050, std::array{0.0, 10050.0}), (Parts{50, 10000}));
  EXPECT_EQ(SpreadLimit(1, std::array{0.0, 0.0, 1.0}), (Parts{1, 1, 1}));
}

TEST(Gate, NeitherThreadRunsBesideTheOtherOrStarvesIt) {
  Gate gate;
  int64_t polls = 0;
  bool ends = false;
  const std::jthread shard([&] {
    gate.Enter();
    for (; !ends; gate.Offer()) ++polls;
    gate.Leave();
  });
  int64_t last = 0;
  for (int stops = 0; stops < 1000;) {
    gate.Ask();
    gate.Close();
    const int64_t seen = polls;
    std::this_thread::yield();
    EXPECT_EQ(polls, seen);
    if (last != 0) {
      EXPECT_GT(seen, last);
    }
    last = seen;
    if (seen != 0) ends = ++stops == 1000;
    gate.Open();
  }
}

TEST(EventLoop, AnActionFromAnotherThreadAlwaysEndsAWait) {
  const std::unique_ptr<EventLoop> loop = std::move(*EventLoop::Create());
  std::atomic<int> done = 0;
  const std::jthread other([&] {
    for (int i = 0; i < 5000; ++i) {
      loop->Soon([&done, i] { EXPECT_EQ(done++, i); });
      while (done == i) std::this_thread::yield();
    }
  });
  while (done < 5000) {
    loop->WaitUntil(kNever);
    loop->Dispatch();
    loop->RunSoon();
  }
}

}  // namespace
}  // namespace freeflow::router
