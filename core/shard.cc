#include "core/shard.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/device/inventory.h"
#include "core/rail_listener.h"
#include "core/shard_parts.h"

namespace freeflow {
namespace {

constexpr int kQueuedPerPoll = 64;
// Or the connections that flow again would hold up those that do not yet.
constexpr int kMessagesPerPollInAMigration = 512;
constexpr size_t kMaxWaitingDatagrams = 4096;

abi::Limits FitToNic(abi::Limits limits, const nic::Capabilities& nic) {
  limits.queue_depth = std::bit_floor(std::min(limits.queue_depth, nic.max_queue_depth));
  limits.sges = std::min({limits.sges, nic.max_sges, abi::kMaxSges});
  limits.inline_bytes = std::min({limits.inline_bytes, nic.max_inline_bytes, abi::kMaxInlineBytes});
  limits.message_bytes = std::min(limits.message_bytes, nic.max_message_bytes);
  limits.reads_in_flight = std::min<uint32_t>(limits.reads_in_flight, nic.max_reads_in_flight);
  limits.pds = std::min(limits.pds, Quotas::LessReserve(nic.max_pds));
  limits.regions = std::min(limits.regions, Quotas::LessReserve(nic.max_regions));
  limits.qps = std::min(limits.qps, Quotas::LessReserve(nic.max_qps));
  limits.srqs = std::min(limits.srqs, Quotas::LessReserve(nic.max_srqs));
  limits.windows = std::min(limits.windows, Quotas::LessReserve(nic.max_windows));
  limits.registered_bytes = std::min(limits.registered_bytes, nic.max_region_bytes);
  limits.atomics = nic.has_atomics;
  return limits;
}

bool HasQueuedWork(const Runtime& runtime) {
  return runtime.HasMessages() || runtime.HasDeferred();
}

// Hands the next message from a peer to the part that takes its kind.
void ReadMessage(ShardParts& parts) {
  const auto [from, message] = parts.runtime.TakeMessage();
  std::visit(
      [&parts, from = from](const auto& body) {
        const auto offer = [&](auto& part) {
          if constexpr (requires { part.OnMessage(from, body); }) part.OnMessage(from, body);
        };
        std::apply([&](auto&... part) { (offer(part), ...); },
                   std::tie(parts.connections, parts.quiescer, parts.rkeys, parts.traffic,
                            parts.rates, parts.calls, parts.arbiter, parts.aggregates));
      },
      message);
}

[[gnu::noinline]] void RunQueuedWork(ShardParts& parts) {
  parts.runtime.NoteWork();
  const int most = parts.quiescer.HasPauses() ? kMessagesPerPollInAMigration : kQueuedPerPoll;
  for (int i = 0; i < most && parts.runtime.HasMessages(); ++i) ReadMessage(parts);
  parts.runtime.RunDeferred(kQueuedPerPoll);
}

// Passes new settings on to the NIC.
void ReconcileAll(ShardParts& parts, const std::function<bool(const Container&)>& is_concerned) {
  for (QueuePair* qp : parts.registry.flows()) {
    if (qp != nullptr && is_concerned(*qp->context->container)) parts.connections.Reconcile(*qp);
  }
}

void EnforceRules(ShardParts& parts, const Tenant& tenant) {
  parts.connections.EnforceRules(tenant);
  parts.calls.EnforceRules(tenant);
}

}  // namespace

Shard::Shard(NodeId node, const abi::Limits& limits, Host& host, std::span<nic::Nic* const> nics,
             SchedulingPolicy& policy)
    : parts_(std::make_unique<ShardParts>(node, FitToNic(limits, CommonCapabilities(nics)), host,
                                          nics, policy)) {
  SetLinkLimit({});
  for (Rail& rail : parts_->runtime.rails()) listeners_.emplace_back(*parts_, rail);
  for (const Rail& rail : parts_->runtime.rails()) SetNic(rail.id, nics[Raw(rail.id)]);
}

Shard::~Shard() = default;

const nic::Capabilities& Shard::capabilities() const { return parts_->runtime.capabilities(); }

std::vector<ContextId> Shard::FailRail(RailId rail) {
  parts_->runtime.rails()[Raw(rail)].works = false;
  std::vector<ContextId> left;
  for (const Context& context : parts_->registry.contexts()) {
    if (context.rail->id == rail) left.push_back(context.id);
  }
  return left;
}

void Shard::SetNic(RailId rail, nic::Nic* nic) {
  Rail& changed = parts_->runtime.rails()[Raw(rail)];
  std::erase(nics_, std::exchange(changed.nic, nic));
  changed.works = changed.port_is_up = nic != nullptr;
  if (nic == nullptr) return;
  nics_.push_back(nic);
  nic->Start(listeners_[Raw(rail)]);
}

Shard::PollResult Shard::Poll(Time now) {
  ShardParts& parts = *parts_;
  Runtime& runtime = parts.runtime;
  runtime.BeginPoll(now);
  if (HasQueuedWork(runtime)) RunQueuedWork(parts);
  if (now >= runtime.timers().next()) runtime.timers().RunDue();
  RunOfTurns run;
  parts.sends.Poll(run);
  Time nic_next = kNever;
  for (nic::Nic* nic : nics_) nic_next = std::min(nic_next, nic->Poll(now));
  parts.sends.OnNicPolled();
  if (runtime.worked()) return {true, now, run.last_sender, run.sent};

  Time next = std::min({nic_next, parts.sends.NextTurnAt(), runtime.timers().next()});
  if (HasQueuedWork(runtime) || next < now) next = now;
  return {next <= now, next};
}

bool Shard::HasContainer(ContainerId id) const {
  return parts_->registry.FindContainer(id) != nullptr;
}

void Shard::AddContainer(ContainerId id, TenantId tenant, const Addresses& addresses) {
  parts_->rates.ApplyTerms(*parts_->registry.AddContainer(id, tenant, addresses).tenant);
  parts_->runtime.scheduler().SetContainer(id, tenant, {}, {}, parts_->runtime.now());
}

void Shard::SetAddresses(ContainerId id, const Addresses& addresses) {
  Container& container = parts_->registry.ContainerAt(id);
  if (std::exchange(container.addresses, addresses) == addresses) return;
  parts_->events.RaiseGidEvent(container);
  EnforceRules(*parts_, *container.tenant);
}

void Shard::RemoveContainer(ContainerId id) {
  Container& container = parts_->registry.ContainerAt(id);
  container.removed = true;
  if (container.migrating) parts_->migrations.ReviewSoon();
  for (Context& context : parts_->registry.contexts()) {
    if (context.container == &container) parts_->contexts.CloseContext(context);
  }
  parts_->contexts.ReapContainer(container);
}

ContainerReport Shard::Report(ContainerId id) const {
  const Container* container = parts_->registry.FindContainer(id);
  if (container == nullptr) return {};
  return {container->usage,
          container->traffic,
          container->failures,
          container->waits,
          parts_->runtime.scheduler().Throttled(id, parts_->runtime.now()),
          (*container->account)[Resource::kMemory],
          container->hindered,
          parts_->runtime.scheduler().HasReadyFlow(id),
          DirectLinks::CountOf(*container)};
}

TenantReport Shard::Report(TenantId id) const {
  return {parts_->registry.TenantAt(id).shared.part,
          parts_->runtime.scheduler().Throttled(id, parts_->runtime.now())};
}

Duration Shard::LinkThrottled() const {
  return parts_->runtime.scheduler().LinkThrottled(parts_->runtime.now());
}

RailReport Shard::Report(RailId id) const {
  const Rail& rail = parts_->runtime.rails()[Raw(id)];
  return {rail.works && rail.port_is_up, rail.traffic};
}

TrafficByRail Shard::ReportByRail(ContainerId id) const {
  return parts_->registry.ContainerAt(id).traffic_by_rail;
}

bool Shard::HasTrafficNews() const { return parts_->traffic.HasNews(); }

std::vector<ContainerId> Shard::TakeTrafficNews() { return parts_->traffic.TakeNews(); }

std::vector<ConnectionReport> Shard::ListConnections(uint32_t& cursor, size_t most) const {
  std::vector<ConnectionReport> reports;
  for (; cursor < parts_->registry.flows().size(); ++cursor) {
    const QueuePair* qp = parts_->registry.flows()[cursor];
    if (qp == nullptr || qp->link.nonce == 0) continue;
    if (reports.size() == most) return reports;
    const Pairing& link = qp->link;
    reports.push_back({qp->context->container->id, ConnectionOf(*qp), qp->creation.type,
                       qp->attributes.state, link.qpn, link.peer_node,
                       link.peer ? std::optional(link.peer->qpn) : std::nullopt,
                       link.admission ? Port(link.admission->port) : std::nullopt, link.IsOutside(),
                       qp->reported_bytes + qp->unreported.bytes, qp->context->rail->id,
                       parts_->direct.DatapathOf(*qp), DirectLinks::CountOf(*qp)});
  }
  cursor = 0;
  return reports;
}

void Shard::Grant(ContainerId id, const ContainerGrant& grant) {
  Container& container = parts_->registry.ContainerAt(id);
  const ContainerGrant before = std::exchange(container.grant, grant);
  if (before.quota.control_rate != grant.quota.control_rate)
    parts_->contexts.throttle().SetRate(container.control_bucket,
                                        container.grant.quota.control_rate);
  if (before.ingress_bits != grant.ingress_bits) {
    container.datagram_ingress.SetRate(static_cast<double>(grant.ingress_bits) / 8,
                                       parts_->runtime.now());
    parts_->connections.TellGrants(*container.tenant);
  }
  if (before.outside != grant.outside) {
    parts_->ports.ReviewPublishedPorts(container);
    EnforceRules(*parts_, *container.tenant);
    parts_->resolver.ReviewResolutions();
  }
  parts_->runtime.scheduler().SetContainer(id, container.tenant->id, grant.terms, grant.flow_limit,
                                           parts_->runtime.now());
  if (before.flow_limit.bits != grant.flow_limit.bits || before.is_direct != grant.is_direct)
    ReconcileAll(*parts_, [&](const Container& owner) { return &owner == &container; });
  if (before.is_direct == grant.is_direct || container.direct_contexts.empty()) return;
  parts_->connections.TellGrants(*container.tenant);
  if (NeedsReclaim(id)) parts_->runtime.host().OnReclaimNeeded(id);
}

void Shard::Grant(TenantId id, TenantGrant grant) {
  Tenant& tenant = parts_->registry.TenantAt(id);
  const TenantGrant before = std::exchange(tenant.grant, std::move(grant));
  if (before.quota.control_rate != tenant.grant.quota.control_rate)
    tenant.account->RefillControlVerbs();
  if (before.ingress_bits != tenant.grant.ingress_bits) {
    tenant.datagram_ingress.SetRate(static_cast<double>(tenant.grant.ingress_bits) / 8,
                                    parts_->runtime.now());
    parts_->connections.TellGrants(tenant);
  }
  EnforceRules(*parts_, tenant);
  if (before.terms.limit != tenant.grant.terms.limit) {
    tenant.shared.excess_seconds = {};
    tenant.shared.sent = {};
  }
  parts_->rates.ApplyTerms(tenant);
  if (before.terms.ScaledWeight() != tenant.grant.terms.ScaledWeight())
    ReconcileAll(*parts_, [&](const Container& owner) { return owner.tenant == &tenant; });
}

void Shard::SetLinkLimit(const Limit& limit) {
  parts_->runtime.scheduler().SetLink({limit, parts_->runtime.capabilities().line_bits},
                                      parts_->runtime.now());
}

void Shard::SetPartOf(TenantId id, double part) {
  Tenant& tenant = parts_->registry.TenantAt(id);
  tenant.part = part;
  parts_->rates.ApplyTerms(tenant);
}

Holdings Shard::HoldingsOf(TenantId id) const {
  return Quotas::HoldingsOf(parts_->registry.TenantAt(id));
}

void Shard::SetHoldingsElsewhere(TenantId id, const Holdings& holdings) {
  parts_->registry.TenantAt(id).elsewhere = holdings;
}

abi::Reply Shard::OpenContext(ContainerId container, ContextId id, SharedMemory doorbell_page,
                              RailId rail) {
  const Verdict verdict =
      parts_->contexts.OpenContext(container, id, rail, std::move(doorbell_page));
  if (!verdict) return verdict.error().ToReply();
  const Container& opened = parts_->registry.ContainerAt(container);
  const nic::Capabilities& nic = parts_->runtime.rails()[Raw(rail)].nic->capabilities();
  return {.limits = parts_->quotas.LimitsFor(opened),
          .address = opened.first_address,
          .active_speed = nic.active_speed,
          .active_width = nic.active_width,
          .direct_path = parts_->direct.PathFor(*parts_->registry.FindContext(id))};
}

Verdict Shard::SetExport(ContextId id, SharedMemory memory, uint64_t name) {
  Context* context = parts_->registry.FindContext(id);
  if (context == nullptr) return kMigrating;
  return parts_->direct.SetExport(*context, std::move(memory), name);
}

uint64_t Shard::PeerExportOf(ContextId id, QpHandle handle) const {
  Context* context = parts_->registry.FindContext(id);
  const QueuePair* qp = context == nullptr ? nullptr : Find(context->qps, handle);
  return qp == nullptr ? 0 : parts_->direct.PeerExportOf(*qp);
}

void Shard::LetBorrow(ContextId id) {
  if (Context* context = parts_->registry.FindContext(id)) DirectLinks::LetBorrow(*context);
}

const nic::Loan* Shard::FindLoan(ContextId id) const {
  const Context* context = parts_->registry.FindContext(id);
  return context == nullptr ? nullptr : context->nic().FindLoan(id);
}

PhysicalKey Shard::FindLentKey(ContextId id, RegionHandle handle) const {
  if (FindLoan(id) == nullptr) return nic::kNoKey;
  const Region* region = Find(parts_->registry.FindContext(id)->regions, handle);
  return region == nullptr ? nic::kNoKey : region->lkey;
}

bool Shard::NeedsReclaim(ContainerId id) const {
  return parts_->direct.NeedsReclaim(parts_->registry.ContainerAt(id));
}

void Shard::ListObjects(ContextId id, const abi::ObjectId& from, abi::ObjectList& list) const {
  if (const Context* context = parts_->registry.FindContext(id))
    freeflow::ListObjects(*context, from, list);
}

void Shard::Execute(ContextId id, const abi::Request& request, SharedMemory memory, ReplyTo reply) {
  Context* context = parts_->registry.FindContext(id);
  if (context == nullptr || context->closing) return reply(kMigrating.ToReply());
  if (context->presence != Presence::kHere)
    return parts_->migrations.Execute({*context, std::move(memory), {}, std::move(reply)}, request);
  assert(context->open_commands == 0 && !context->held);
  parts_->contexts.ExecuteInTurn(*context, {request, std::move(memory), std::move(reply)});
}

void Shard::CloseContext(ContextId id, std::function<void()> done) {
  Context* context = parts_->registry.FindContext(id);
  if (context == nullptr) return done();
  context->on_closed = std::move(done);
  parts_->contexts.CloseContext(*context);
}

void Shard::StartSource(migration::Id id, migration::Order order, migration::Driver& driver) {
  parts_->migrations.StartSource(id, std::move(order), driver);
}

void Shard::StartTarget(migration::Id id, migration::Order order, migration::Driver& driver) {
  parts_->migrations.StartTarget(id, std::move(order), driver);
}

void Shard::Deliver(migration::Id id, migration::Message message) {
  parts_->migrations.Deliver(id, std::move(message));
}

void Shard::Decide(migration::Id id, bool migrated) { parts_->migrations.Decide(id, migrated); }

Result<> Shard::CheckMigratable(ContainerId id) const {
  return parts_->migrations.CheckMigratable(id);
}

bool Shard::UsesUnreliableQps(ContainerId id, Time since) const {
  if (parts_->registry.ContainerAt(id).last_datagram >= since) return true;
  return std::ranges::any_of(parts_->registry.flows(), [id](const QueuePair* qp) {
    return qp != nullptr && qp->context->container->id == id && qp->creation.type == QpType::kUc;
  });
}

bool Shard::IsRelinking(std::span<const ContainerId> ids) const {
  return parts_->quiescer.IsRelinking(ids);
}

void Shard::Deliver(NodeId from, const peer::Message& message) {
  parts_->runtime.Receive(from, message);
}

void Shard::Deliver(const nic::Address& from, std::vector<std::byte> datagram) {
  if (parts_->runtime.CountDeferred() >= kMaxWaitingDatagrams) return;
  parts_->runtime.Defer([this, from, datagram = std::move(datagram)] {
    parts_->datagrams.DeliverDatagram(from, datagram);
  });
}

void Shard::SetReachable(NodeId node, bool reachable) {
  // After the messages that came before.
  while (parts_->runtime.HasMessages()) ReadMessage(*parts_);
  parts_->runtime.SetReachable(node, reachable);
  parts_->connections.OnContactChanged(node, reachable);
  // In a poll, which knows the time.
  parts_->runtime.Defer([=, this] { parts_->calls.OnCmContactChanged(node, reachable); });
}

void Shard::OnDirectoryChanged() {
  parts_->connections.OnDirectoryChanged();
  parts_->resolver.ReviewResolutions();
}

void Shard::OnDoorbell(ContextId id) {
  if (Context* context = parts_->registry.FindContext(id)) parts_->doorbells.NoteActivity(*context);
}

void Shard::RestIdleContexts(Duration idle) { parts_->doorbells.DeactivateIdle(idle); }

bool Shard::PrepareToSleep(const abi::DoorbellPage* defers_for) {
  return std::ranges::all_of(nics_, &nic::Nic::PrepareToSleep) &&
         parts_->doorbells.AnnounceSleep(defers_for);
}

void Shard::Wake() { parts_->doorbells.AnnounceWake(); }

std::optional<bool> Shard::ListActivePages(Time since, std::vector<ActivePage>& pages) const {
  pages.clear();
  bool any_on = false;
  bool all_off = true;
  for (const Context* context : parts_->doorbells.active_contexts()) {
    if (context->last_active < since) continue;
    pages.push_back({context->page, context->last_bulk_send});
    const std::optional<bool> fastpath = context->container->grant.fastpath;
    any_on = any_on || fastpath == true;
    all_off = all_off && fastpath == false;
  }
  return any_on || (all_off && !pages.empty()) ? std::optional(any_on) : std::nullopt;
}

}  // namespace freeflow
