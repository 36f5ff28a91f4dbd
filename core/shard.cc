#include "core/shard.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <ranges>
#include <utility>

#include "core/capture.h"
#include "core/cm_calls.h"
#include "core/cm_ports.h"
#include "core/cm_resolution.h"
#include "core/completion_path.h"
#include "core/connection_guard.h"
#include "core/context_life.h"
#include "core/datagram_path.h"
#include "core/doorbells.h"
#include "core/events.h"
#include "core/keys.h"
#include "core/link.h"
#include "core/moves.h"
#include "core/pause.h"
#include "core/quotas.h"
#include "core/receive_path.h"
#include "core/send_path.h"
#include "core/shard_state.h"
#include "core/shared_limit.h"
#include "core/tally.h"

namespace freeflow {
namespace {

constexpr int kChoresPerPoll = 64;
// Or the connections that flow again would hold up those that do not yet.
constexpr int kMessagesPerPollInAMove = 512;
constexpr size_t kMaxWaitingDatagrams = 4096;

abi::Limits FitToNic(abi::Limits limits, const nic::Capabilities& nic) {
  limits.queue_depth = std::bit_floor(std::min(limits.queue_depth, nic.max_queue_depth));
  limits.segments = std::min({limits.segments, nic.max_segments, abi::kMaxSegments});
  limits.inline_bytes = std::min({limits.inline_bytes, nic.max_inline_bytes, abi::kMaxInlineBytes});
  limits.message_bytes = std::min(limits.message_bytes, nic.max_message_bytes);
  limits.reads_in_flight = std::min<uint32_t>(limits.reads_in_flight, nic.max_reads_in_flight);
  limits.pds = std::min(limits.pds, LessReserve(nic.max_pds));
  limits.regions = std::min(limits.regions, LessReserve(nic.max_regions));
  limits.qps = std::min(limits.qps, LessReserve(nic.max_qps));
  limits.srqs = std::min(limits.srqs, LessReserve(nic.max_srqs));
  limits.windows = std::min(limits.windows, LessReserve(nic.max_windows));
  limits.registered_bytes = std::min(limits.registered_bytes, nic.max_region_bytes);
  limits.atomics = nic.has_atomics;
  return limits;
}

bool HasChores(const ShardState& shard) { return !shard.inbox.empty() || !shard.deferred.empty(); }

void ReadMessage(ShardState& shard) {
  const std::pair<NodeId, peer::Message> mail = shard.inbox.front();
  shard.inbox.pop_front();
  std::visit([&](const auto& message) { OnMessage(shard, mail.first, message); }, mail.second);
}

void DoChores(ShardState& shard) {
  shard.worked = true;
  const int most = shard.paused_flows.empty() ? kChoresPerPoll : kMessagesPerPollInAMove;
  for (int i = 0; i < most && !shard.inbox.empty(); ++i) ReadMessage(shard);
  // Only those that are there now: one that defers another waits for the next poll.
  for (size_t i = std::min<size_t>(shard.deferred.size(), kChoresPerPoll); i > 0; --i) {
    const std::function<void()> chore = std::move(shard.deferred.front());
    shard.deferred.pop_front();
    chore();
  }
}

// Passes new settings on to the NIC.
void ReconcileAll(ShardState& shard, const std::function<bool(const Container&)>& is_concerned) {
  for (QueuePair* qp : shard.flows) {
    if (qp != nullptr && is_concerned(*qp->context->container)) Reconcile(shard, *qp);
  }
}

Move& AddMove(ShardState& shard, move::Id id, move::Order order, move::Escort& escort) {
  for (const ContainerId container : order.containers) {
    assert(!shard.containers.at(container).moving);
    shard.containers.at(container).moving = true;
  }
  shard.ReviewMovesSoon();
  return shard.moves[id] = {std::move(order), &escort};
}

bool Takes(const Context& context, const abi::Request& request) {
  if (context.closing) return false;
  if (context.presence != Presence::kComing) return context.presence == Presence::kHere;
  return std::holds_alternative<abi::Return>(request) ||
         std::holds_alternative<abi::ReturnRegion>(request) ||
         std::holds_alternative<abi::ConnectChannel>(request) ||
         std::holds_alternative<abi::Resume>(request);
}

Time NextForMoves(const ShardState& shard) {
  return std::min({shard.next_move_review, shard.next_pause_review, shard.cm.next_asking});
}

[[gnu::noinline]] void TendMoves(ShardState& shard) {
  if (shard.now >= shard.next_pause_review) ReviewPauses(shard);
  if (shard.now >= shard.next_move_review) ReviewMoves(shard);
  if (shard.now >= shard.cm.next_asking) AskPeersOfMovedCalls(shard);
}

}  // namespace

Shard::Shard(NodeId node, const abi::Limits& limits, Host& host, nic::Nic& nic,
             SchedulingPolicy& policy)
    : state_(new ShardState{node, FitToNic(limits, nic.capabilities()), host, nic, policy}) {
  state_->watched_qps.reserve(kMaxWatchedQps);
  SetLinkLimit({});
  nic.Start(*this);
}

Shard::~Shard() = default;

void Shard::AddContainer(ContainerId id, TenantId tenant_id, const Addresses& addresses) {
  assert(!state_->containers.contains(id));
  Tenant& tenant = state_->tenants[tenant_id];
  tenant.id = tenant_id;
  if (!tenant.account) tenant.account = state_->host.AccountOf(tenant_id);
  tenant.containers.push_back(
      &(state_->containers[id] = {id, &tenant, addresses, addresses.Primary()}));
  for (const std::optional<Gid>& address : {addresses.ipv4, addresses.ipv6}) {
    const auto absent = address ? state_->absent.find({tenant_id, *address}) : state_->absent.end();
    if (absent != state_->absent.end() && absent->second != kNever) state_->absent.erase(absent);
  }
  ApplyTerms(*state_, tenant);
  state_->policy.SetContainer(id, tenant_id, {}, {}, state_->now);
}

void Shard::SetAddresses(ContainerId id, const Addresses& addresses) {
  Container& container = state_->containers.at(id);
  if (std::exchange(container.addresses, addresses) == addresses) return;
  RaiseGidEvent(*state_, container);
  ReviewConnections(*state_, *container.tenant);
}

void Shard::RemoveContainer(ContainerId id) {
  Container& container = state_->containers.at(id);
  container.removed = true;
  if (container.moving) state_->ReviewMovesSoon();
  for (auto& [context_id, context] : state_->contexts) {
    if (context.container == &container) freeflow::CloseContext(*state_, context);
  }
  ReapContainer(*state_, container);
}

ContainerReport Shard::Report(ContainerId id) const {
  const Container* container = Find(state_->containers, id);
  if (container == nullptr) return {};
  return {container->usage,
          container->traffic,
          container->failures,
          container->waits,
          state_->policy.Throttled(id, state_->now),
          (*container->account)[Resource::kMemory]};
}

TenantReport Shard::Report(TenantId id) const {
  return {state_->tenants.at(id).shared.part, state_->policy.Throttled(id, state_->now)};
}

Duration Shard::LinkThrottled() const { return state_->policy.LinkThrottled(state_->now); }

bool Shard::IsPortUp() const { return !state_->port_down; }

bool Shard::HasTrafficNews() const { return !state_->traffic_news.empty(); }

std::vector<ContainerId> Shard::TakeTrafficNews() {
  for (const ContainerId id : state_->traffic_news) {
    if (Container* container = Find(state_->containers, id)) container->traffic_is_news = false;
  }
  return std::exchange(state_->traffic_news, {});
}

std::vector<ConnectionReport> Shard::ListConnections(uint32_t& cursor, size_t most) const {
  std::vector<ConnectionReport> reports;
  for (; cursor < state_->flows.size(); ++cursor) {
    const QueuePair* qp = state_->flows[cursor];
    if (qp == nullptr || qp->link.nonce == 0) continue;
    if (reports.size() == most) return reports;
    const Link& link = qp->link;
    reports.push_back({qp->context->container->id, ConnectionOf(*qp), qp->creation.type,
                       qp->attributes.state, link.qpn, link.peer_node,
                       link.peer ? std::optional(link.peer->qpn) : std::nullopt,
                       link.admission ? Port(link.admission->port) : std::nullopt, link.IsOutside(),
                       qp->told_bytes + qp->untold.bytes});
  }
  cursor = 0;
  return reports;
}

void Shard::Grant(ContainerId id, const ContainerGrant& grant) {
  Container& container = state_->containers.at(id);
  const ContainerGrant before = std::exchange(container.grant, grant);
  if (before.quota.control_rate != grant.quota.control_rate) container.control_paid_until = {};
  if (before.outside != grant.outside) {
    ReviewPublishedPorts(*state_, container);
    ReviewConnections(*state_, *container.tenant);
    ReviewResolutions(*state_);
  }
  state_->policy.SetContainer(id, container.tenant->id, grant.terms, grant.flow_limit, state_->now);
  if (before.flow_limit.bits != grant.flow_limit.bits)
    ReconcileAll(*state_, [&](const Container& owner) { return &owner == &container; });
}

void Shard::Grant(TenantId id, TenantGrant grant) {
  Tenant& tenant = state_->tenants.at(id);
  const TenantGrant before = std::exchange(tenant.grant, std::move(grant));
  if (before.quota.control_rate != tenant.grant.quota.control_rate) tenant.control_paid_until = {};
  ReviewConnections(*state_, tenant);
  if (before.terms.limit != tenant.grant.terms.limit) {
    tenant.shared.excess_seconds = {};
    tenant.shared.sent = {};
  }
  ApplyTerms(*state_, tenant);
  if (before.terms.ScaledWeight() != tenant.grant.terms.ScaledWeight())
    ReconcileAll(*state_, [&](const Container& owner) { return owner.tenant == &tenant; });
}

void Shard::SetLinkLimit(const Limit& limit) {
  state_->policy.SetLink({limit, state_->nic.capabilities().line_bits}, state_->now);
}

Holdings Shard::HoldingsOf(TenantId id) const {
  return freeflow::HoldingsOf(state_->tenants.at(id));
}

void Shard::SetHoldingsElsewhere(TenantId id, const Holdings& holdings) {
  state_->tenants.at(id).elsewhere = holdings;
}

abi::Reply Shard::OpenContext(ContainerId container, ContextId id, SharedMemory doorbell_page) {
  assert(!state_->contexts.contains(id));
  if (Verdict refusal = freeflow::OpenContext(*state_, container, id, std::move(doorbell_page))) {
    return refusal->ToReply();
  }
  const Container& opened = state_->containers.at(container);
  return {.limits = LimitsFor(*state_, opened), .address = opened.first_address};
}

void Shard::Execute(ContextId id, const abi::Request& request, SharedMemory memory, ReplyTo reply) {
  Context* context = Find(state_->contexts, id);
  if (context == nullptr || !Takes(*context, request)) return reply(kMoving.ToReply());
  assert(context->open_commands == 0 && !context->held);
  if (context->IsAway()) {
    freeflow::Execute({*state_, *context, std::move(memory), {}, std::move(reply)}, request);
  } else {
    ExecuteInTurn(*state_, *context, {request, std::move(memory), std::move(reply)});
  }
}

void Shard::CloseContext(ContextId id, std::function<void()> done) {
  Context* context = Find(state_->contexts, id);
  if (context == nullptr) {
    done();
    return;
  }
  context->on_closed = std::move(done);
  freeflow::CloseContext(*state_, *context);
}

void Shard::Depart(move::Id id, move::Order order, move::Escort& escort) {
  Move& move = AddMove(*state_, id, std::move(order), escort);
  std::map<ContainerId, std::vector<Context*>> open;
  for (auto& [context_id, context] : state_->contexts) {
    if (!context.closing) open[context.container->id].push_back(&context);
  }
  for (const ContainerId container : move.order.containers)
    std::ranges::copy(open[container], std::back_inserter(move.contexts));
  for (Context* context : move.contexts) context->presence = Presence::kStill;
}

void Shard::Expect(move::Id id, move::Order order, move::Escort& escort) {
  AddMove(*state_, id, std::move(order), escort).arrives = true;
}

void Shard::Deliver(move::Id id, move::Message message) {
  if (Move* move = Find(state_->moves, id)) move->inbox.push_back(std::move(message));
  state_->ReviewMovesSoon();
}

void Shard::Decide(move::Id id, bool moved) {
  if (Move* move = Find(state_->moves, id)) move->decision = moved;
  state_->ReviewMovesSoon();
}

std::optional<std::string> Shard::ObstacleTo(ContainerId id) const {
  if (state_->containers.at(id).moving) return "it is moving already; wait for that";
  for (const auto& [context_id, context] : state_->contexts) {
    if (context.container->id != id || context.closing) continue;
    if (auto obstacle = ObstacleIn(*state_, context)) return obstacle;
  }
  return std::nullopt;
}

bool Shard::IsRelinking(std::span<const ContainerId> ids) const {
  return std::ranges::any_of(state_->paused_flows | std::views::reverse, [&](FlowId flow) {
    const QueuePair* qp = state_->flows[Raw(flow)];
    return qp != nullptr && qp->link.pause.stage != Pause::Stage::kNone &&
           std::ranges::count(ids, qp->context->container->id) != 0;
  });
}

void Shard::Deliver(NodeId from, const peer::Message& message) {
  state_->inbox.emplace_back(from, message);
}

void Shard::Deliver(const nic::Address& from, std::vector<std::byte> datagram) {
  if (state_->deferred.size() >= kMaxWaitingDatagrams) return;
  state_->deferred.emplace_back(
      [this, from, datagram = std::move(datagram)] { OnDatagram(from, datagram); });
}

void Shard::SetReachable(NodeId node, bool reachable) {
  // After the messages that came before.
  while (!state_->inbox.empty()) ReadMessage(*state_);
  if (reachable) {
    state_->unreachable.erase(node);
  } else {
    state_->unreachable.insert(node);
  }
  OnContactChanged(*state_, node, reachable);
  // In a poll, which knows the time.
  state_->deferred.emplace_back([=, this] { OnCmContactChanged(*state_, node, reachable); });
}

void Shard::OnDirectoryChanged() {
  freeflow::OnDirectoryChanged(*state_);
  ReviewResolutions(*state_);
}

Shard::PollResult Shard::Poll(Time now) {
  ShardState& shard = *state_;
  shard.now = now;
  shard.worked = false;
  if (HasChores(shard)) DoChores(shard);
  if (!shard.send_timers.empty()) RunSendTimers(shard);
  if (!shard.cm.timers.empty()) RunCmTimers(shard);
  if (!shard.held_requests.empty()) RunHeldRequests(shard);
  if (now >= shard.next_backlog_retry) RetryEventBacklogs(shard);
  if (!shard.limit_reviews.empty()) ReviewSharedLimits(shard);
  if (now >= shard.next_tally) TellTallies(shard);
  if (now >= shard.next_lag_review) ReviewLaggingReceivers(shard);
  if (now >= NextForMoves(shard)) TendMoves(shard);
  FindWork(shard);
  const auto [last_sender, sent] = RunTurns(shard);
  const Time nic_next = shard.nic.Poll(now);
  if (!shard.awaiting_datagram_room.empty() && shard.nic.HasRoomForDatagrams())
    OnDatagramRoom(shard);
  if (shard.worked) return {true, now, last_sender, sent};

  Time next = std::min({nic_next, NextTurnAt(shard), shard.next_backlog_retry, shard.next_tally,
                        shard.next_lag_review, NextForMoves(shard)});
  if (!shard.limit_reviews.empty()) next = std::min(next, shard.limit_reviews.begin()->first);
  if (!shard.send_timers.empty()) next = std::min(next, shard.send_timers.begin()->first);
  if (!shard.held_requests.empty()) next = std::min(next, shard.held_requests.begin()->first);
  if (!shard.cm.timers.empty()) next = std::min(next, std::get<Time>(*shard.cm.timers.begin()));
  if (HasChores(shard) || next < now) next = now;
  return {next <= now, next, last_sender, sent};
}

void Shard::Ring(ContextId id) {
  if (Context* context = Find(state_->contexts, id)) NoteActivity(*state_, *context);
}

void Shard::RestIdleContexts(Duration idle) { DeactivateIdle(*state_, idle); }

bool Shard::PrepareToSleep(const abi::DoorbellPage* dozes_for) {
  return state_->nic.PrepareToSleep() && AnnounceSleep(*state_, dozes_for);
}

void Shard::Wake() { AnnounceWake(*state_); }

std::optional<bool> Shard::ListActivePages(Time since, std::vector<ActivePage>& pages) const {
  pages.clear();
  bool any_on = false;
  bool all_off = true;
  for (const Context* context : state_->active_contexts) {
    if (context->last_active < since) continue;
    pages.push_back({context->page, context->last_bulk_send});
    const std::optional<bool> fastpath = context->container->grant.fastpath;
    any_on = any_on || fastpath == true;
    all_off = all_off && fastpath == false;
  }
  return any_on || (all_off && !pages.empty()) ? std::optional(any_on) : std::nullopt;
}

void Shard::OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) {
  state_->worked = true;
  auto request = state_->nic_requests.extract(ticket);
  assert(!request.empty());
  request.mapped()(result);
}

void Shard::OnCompletions(std::span<const nic::Completion> completions) {
  state_->worked = true;
  DeliverCompletions(*state_, completions);
}

void Shard::OnPortChanged(bool up) { RaisePortEvent(*state_, up); }

void Shard::OnOutsideMessage(const cm::Message& message) { Deliver(kOutside, message); }

void Shard::OnQpFailed(nic::QpTag tag, AsyncEvent cause) {
  FailQp(*state_, *state_->flows[Raw(tag)], cause);
}

void Shard::OnReceiveNeeded(nic::QpTag tag) {
  freeflow::OnReceiveNeeded(*state_, *state_->flows[Raw(tag)]);
}

void Shard::OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) {
  state_->worked = true;
  DeliverDatagram(*state_, from, datagram);
}

}  // namespace freeflow
