// Tenants and their containers. registry.h shows who owns which object.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/host/container_report.h"
#include "core/policy/grants.h"
#include "core/policy/lease.h"
#include "core/sched/copy_price.h"
#include "core/sched/token_bucket.h"
#include "core/types/addresses.h"

namespace freeflow {

struct CmId;
struct Container;
struct Context;
struct Region;
struct Window;

// Control verbs may use up this much of their rate at once.
inline constexpr Duration kControlBurst = std::chrono::seconds(1);

// A tenant's rate limit on this node (core/accounting/tenant_rates.h).
struct SharedLimit {
  struct Report {
    Limit wanted;
    Time heard_at;
  };

  Limit part;  // this node's
  Limit sent;  // in all, since the last review
  Time next_review = kNever;
  Time reviewed_at{};
  Duration throttled{};  // as it was then
  bool was_active = false;
  std::array<double, 2> excess_seconds{};                // in bits and in requests, over the limit
  std::map<std::pair<NodeId, uint8_t>, Report> reports;  // by node and shard
};

// It lasts while it has containers on this shard.
struct Tenant {
  TenantId id{};
  TenantGrant grant;
  std::shared_ptr<Account> account;  // of the whole host
  Holdings elsewhere;                // what other hosts last said that it holds
  TokenBucket datagram_ingress;
  double part = 1;  // see Terms
  std::vector<Container*> containers;
  SharedLimit shared;
};

// Containers that share a network namespace have the same addresses.
struct Container {
  ContainerId id{};
  Tenant* tenant = nullptr;
  Addresses addresses;
  Gid first_address;
  Usage usage;
  std::shared_ptr<Account> account = std::make_shared<Account>();
  Traffic traffic;
  Waits waits;
  ContainerGrant grant;
  CopyPrice copy_price;
  bool traffic_is_news = false;  // it is in TrafficCounters::news_
  Failures failures{};
  TokenBucket control_bucket;
  std::unordered_map<VirtualKey, Region*> regions;
  std::unordered_map<VirtualKey, Window*> windows;               // by stem
  uint32_t virtual_regions = 0;                                  // see HasVirtualKey()
  std::multimap<std::pair<Gid, VirtualQpn>, CmId*> introducers;  // by the peer's QP
  std::array<uint64_t, kMaxRails> bytes_in_flight{};             // by rail
  TrafficByRail traffic_by_rail;
  Hindrances hindered{};
  std::array<Time, kHindranceNames.size()> hindered_until{};
  TokenBucket datagram_ingress;
  std::set<Context*> direct_contexts;
  SelfReported self_reported;        // by its contexts that have gone
  Time last_datagram = Time::min();  // sent or received
  bool migrating = false;
  bool removed = false;  // it goes with its last context

  // Its QPs may be held back at the same time, which counts once.
  void CountHindrance(Hindrance hindrance, Time from, Time to) {
    hindered[Raw(hindrance)] +=
        to - std::max(from, std::exchange(hindered_until[Raw(hindrance)], to));
  }
};

}  // namespace freeflow
