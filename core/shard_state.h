// All that one shard owns. Private to core/: its files are functions over this state, and
// core/shard.h is the way in.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "core/device.h"
#include "core/host.h"
#include "core/move_state.h"
#include "core/nic.h"
#include "core/nic_backlog.h"
#include "core/scheduling_policy.h"

namespace freeflow {

using NicContinuation = std::function<void(const nic::ControlResult&)>;

struct ShardState {
  static constexpr uint32_t kMaxBatch = 64;

  NodeId node;
  abi::Limits limits;
  Host& host;
  nic::Nic& nic;
  SchedulingPolicy& policy;

  Time now{};
  bool worked = false;  // in this poll
  bool port_down = false;
  const uint32_t eager_inline_bytes = nic.capabilities().eager_inline_bytes;
  NicBacklog backlog{nic.capabilities().line_bits};
  const bool copies = nic.capabilities().line_bits == 0;  // this thread moves the bytes
  // Until then, turns are short, since something of high priority has sent.
  Time hurried_until = Time::min();

  const std::shared_ptr<Account> nic_account = host.AccountOfNic();
  std::map<TenantId, Tenant> tenants;
  std::map<ContainerId, Container> containers;
  std::map<ContextId, Context> contexts;
  std::map<std::pair<TenantId, Gid>, std::vector<QueuePair*>> groups;  // multicast

  // A new QP's number is unlike every other here, so that containers can come to share an address.
  // One that has moved here keeps its own.
  std::unordered_multimap<VirtualQpn, QueuePair*> qps;
  std::vector<QueuePair*> flows;  // by FlowId
  std::vector<FlowId> free_flows;

  std::vector<Context*> active_contexts;
  std::vector<QueuePair*> watched_qps;
  std::vector<FlowId> awaiting_datagram_room;
  std::set<std::pair<Time, FlowId>> send_timers;
  std::vector<FlowId> lagging_flows;  // a message waits while their programs catch up
  Time next_lag_review = kNever;

  // The last poll's only turn, if that was a large one on a NIC with no line.
  struct TimedTurn {
    FlowId flow;
    uint64_t bytes;
    Time began;
  };
  std::optional<TimedTurn> timed_turn;
  float usual_ns_per_byte = CopyPrice::kFirstGuess;

  CmTables cm;

  std::set<std::pair<Time, TenantId>> limit_reviews;
  std::set<NodeId> unreachable;

  std::vector<FlowId> untold_flows;
  std::vector<FlowId> flows_to_tell;  // in this round
  int64_t tallies_told = 0;           // in this round
  Time next_tally = kNever;
  std::vector<ContainerId> traffic_news;

  std::map<move::Id, Move> moves;
  Time next_move_review = kNever;
  // Addresses that are on their way to or from here, and until when that counts.
  std::map<std::pair<TenantId, Gid>, Time> absent;
  std::vector<FlowId> paused_flows;
  Time last_pause{};
  Time next_pause_review = kNever;
  // What is written in place of the memory of contexts that are away.
  std::unique_ptr<abi::DoorbellPage> spare_page = std::make_unique<abi::DoorbellPage>();
  std::unique_ptr<abi::QpHeader> spare_header = std::make_unique<abi::QpHeader>();

  std::set<std::pair<Time, ContextId>> held_requests;
  std::set<ContextId> backlogged_contexts;
  Time next_backlog_retry = kNever;

  std::map<std::tuple<NodeId, peer::DomainId, VirtualKey>, PhysicalKey> remote_keys;
  uint64_t remote_key_epoch = 1;  // advances when a key is revoked

  std::map<nic::Ticket, NicContinuation> nic_requests;
  uint64_t last_ticket = 0;
  std::deque<std::pair<NodeId, peer::Message>> inbox;
  std::deque<std::function<void()>> deferred;  // runs at the next poll

  // Where a batch is built, so that the data path allocates nothing.
  std::array<nic::SendRequest, kMaxBatch> send_batch{};
  std::array<nic::Segment, size_t{kMaxBatch} * abi::kMaxSegments> send_segments{};
  uint64_t fetched_bytes = 0;  // by the READs in the batch
  std::array<nic::ReceiveRequest, kMaxBatch> receive_batch{};
  std::array<nic::Segment, size_t{kMaxBatch} * abi::kMaxSegments> receive_segments{};
  std::array<std::byte, nic::kMaxDatagramBytes> datagram{};

  bool hurried() const { return now < hurried_until; }

  bool IsAbsent(TenantId tenant, const Gid& address) const {
    const auto found = absent.find({tenant, address});
    return found != absent.end() && now < found->second;
  }

  void ReviewMovesSoon() { next_move_review = Time::min(); }

  QueuePair* FindQp(TenantId tenant, const peer::QpName& name) const {
    // equal_range() would fetch the next node even when the first is the one.
    for (auto it = qps.find(name.qpn); it != qps.end() && it->first == name.qpn; ++it) {
      const Container& container = *it->second->context->container;
      if (container.tenant->id == tenant && container.addresses.Has(name.address))
        return it->second;
    }
    return nullptr;
  }

  void AskNic(const nic::ControlRequest& request, NicContinuation then) {
    const nic::Ticket ticket{++last_ticket};
    nic_requests.emplace(ticket, std::move(then));
    nic.Submit(ticket, request);
  }

  // A peer on this shard is told like any other, so there is one path to get right.
  void Tell(NodeId to, const peer::Message& message) {
    if (to == node) {
      inbox.emplace_back(node, message);
    } else {
      host.Send(to, message);
    }
  }
};

}  // namespace freeflow
