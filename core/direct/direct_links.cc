#include "core/direct/direct_links.h"

#include <algorithm>
#include <cerrno>

#include "core/device/offers.h"

namespace freeflow {
namespace {

using Caller = abi::Exposure::Caller;

void NoteExposure(const QueuePair& qp) {
  abi::Exposure& exposure = qp.context->page->exposure;
  abi::Exposure::Entry entry{qp.link.source, ConnectionOf(qp).to.address};
  if (const std::optional<Admission>& admission = qp.link.admission) {
    entry.port = admission->port;
    entry.caller = admission->started_here ? Caller::kOwn : Caller::kPeer;
  }
  const uint32_t count = exposure.count;
  if (count > exposure.entries.size() ||
      std::ranges::count(std::span(exposure.entries).first(count), entry) != 0)
    return;
  if (count < exposure.entries.size()) exposure.entries[count] = entry;
  exposure.count = count + 1;
}

void AddCounters(SelfReported& sum, const abi::DirectCounters& counters) {
  sum.requests += counters.requests.load(std::memory_order_relaxed);
  sum.bytes += counters.bytes.load(std::memory_order_relaxed);
}

void AddCounters(SelfReported& sum, const Context& context) {
  AddCounters(sum, context.page->carried);
  for (const auto& [handle, qp] : context.qps) AddCounters(sum, qp.header->carried);
}

// Both ends arrive at the same, and at a new one whenever either end is new.
uint64_t TicketOf(const Pairing& link) {
  return ((link.nonce + link.peer->nonce) | uint64_t{1} << 63) & abi::kTicketMask;
}

bool IsSettled(const QueuePair& qp) {
  const Pairing& link = qp.link;
  return link.peer && link.peer == link.connected_to && link.pause.stage == Pause::Stage::kNone &&
         !link.on_destroyed && !qp.context->closing && !qp.context->IsHeld();
}

}  // namespace

abi::DirectPath DirectLinks::PathFor(const Context& context) const {
  const ContainerGrant& grant = context.container->grant;
  if (!grant.is_direct) return abi::DirectPath::kNone;
  if (runtime_.nic_copies()) return abi::DirectPath::kPeerMemory;
  return grant.is_confined ? abi::DirectPath::kCard : abi::DirectPath::kNone;
}

void DirectLinks::LetBorrow(Context& context) {
  if (context.closing) return;
  context.can_borrow = true;
  context.container->direct_contexts.insert(&context);
}

Verdict DirectLinks::SetExport(Context& context, SharedMemory memory, uint64_t name) const {
  if (!runtime_.nic_copies())
    return Refusal{EOPNOTSUPP,
                   "a program uses the direct path of the soft NIC; stop it, or keep --nic soft"};
  if (memory.size != abi::kExportBytes || memory.loss != nullptr || memory.origin != 0 ||
      context.export_name != 0 || context.closing)
    return Refusal{EINVAL, "a context has one export, which is a whole file of 256 MiB"};
  context.exported = std::move(memory);
  context.export_name = name;
  context.container->direct_contexts.insert(&context);
  return {};
}

void DirectLinks::Withdraw(Context& context) {
  if (context.container->direct_contexts.erase(&context) != 0)
    AddCounters(context.container->self_reported, context);
}

Datapath DirectLinks::CheckOwnEnd(const QueuePair& qp) const {
  const ContainerGrant& grant = qp.context->container->grant;
  const bool lends = qp.context->nic().capabilities().lends_queues;
  if (qp.lent) return qp.srq == nullptr ? Datapath::kLent : Datapath::kLentButForSrq;
  if (grant.is_machine) return Datapath::kByMachine;
  if (!grant.is_direct) return Datapath::kByPolicy;
  if (!runtime_.nic_copies() && !lends) return Datapath::kByNic;
  if (qp.creation.type != QpType::kRc) return Datapath::kByType;
  if (lends && !grant.is_confined) return Datapath::kByConfinement;
  return FindInlet(qp) == nullptr ? Datapath::kByLibrary : Datapath::kDirect;
}

peer::DirectEnd DirectLinks::OfferEnd(const QueuePair& qp) const {
  if (CheckOwnEnd(qp) != Datapath::kDirect) return {};
  if (!qp.link.peer_direct.is_willing) return {.is_willing = true};
  NoteExposure(qp);
  return {true, qp.context->export_name, qp.header->inlet};
}

uint64_t DirectLinks::PeerExportOf(const QueuePair& qp) const {
  const bool may_send = qp.send.open && IsSettled(qp) && CheckOwnEnd(qp) == Datapath::kDirect;
  return may_send ? qp.link.peer_direct.exported : 0;
}

void DirectLinks::ShowRoute(QueuePair& qp) const {
  abi::Inlet* inlet = FindInlet(qp);
  if (inlet == nullptr) return;
  Pairing& link = qp.link;
  const bool receives = NamesPeer(qp, qp.attributes) && IsSettled(qp) &&
                        link.peer_direct.is_willing && CheckOwnEnd(qp) == Datapath::kDirect;
  link.direct_grant = receives ? TicketOf(link) | EffectiveRights(qp.attributes.access,
                                                                  qp.attributes.max_incoming_reads)
                               : 0;
  ShowGrant(qp, *inlet);

  abi::DirectRoute& route = qp.header->route;
  route.has_peer = link.peer.has_value();
  route.has_failed = qp.attributes.state == QpState::kError;
  const uint64_t peer_export = PeerExportOf(qp);
  const uint64_t ticket = peer_export == 0 ? 0 : TicketOf(link);
  if (route.ticket == ticket) return;
  route.ticket = 0;
  route.peer_export = peer_export;
  route.peer_inlet = link.peer_direct.inlet;
  route.ticket = ticket;
}

Datapath DirectLinks::DatapathOf(const QueuePair& qp) const {
  if (const Datapath own = CheckOwnEnd(qp); own != Datapath::kDirect) return own;
  if (!NamesPeer(qp, qp.attributes) || !IsSettled(qp)) return Datapath::kUnconnected;
  Host& host = runtime_.host();
  if (host.HostOf(*qp.link.peer_node) != host.HostOf(runtime_.node())) return Datapath::kByDistance;
  return qp.link.peer_direct.is_willing ? Datapath::kDirect : Datapath::kByPeer;
}

bool DirectLinks::NeedsReclaim(const Context& context) const {
  const Container& container = *context.container;
  const abi::Exposure& exposure = context.page->exposure;
  const uint32_t count = exposure.count;
  if (context.export_name == 0)
    return !container.grant.is_direct && context.nic().FindLoan(context.id) != nullptr;
  if (exposure.is_stuck != 0) return true;
  if (count == 0) return false;
  if (!container.grant.is_direct) return true;
  if (count > exposure.entries.size()) return !container.tenant->grant.allows_all();
  return std::ranges::any_of(
      std::span(exposure.entries).first(count), [&](const abi::Exposure::Entry entry) {
        std::optional<Admission> admission;
        if (entry.caller != Caller::kNone) admission = {entry.port, entry.caller == Caller::kOwn};
        return !container.addresses.Has(entry.own) ||
               !firewall_.Admits(container, entry.own, entry.peer, admission);
      });
}

bool DirectLinks::NeedsReclaim(const Container& container) const {
  return std::ranges::any_of(container.direct_contexts,
                             [this](const Context* context) { return NeedsReclaim(*context); });
}

SelfReported DirectLinks::CountOf(const QueuePair& qp) {
  SelfReported count;
  if (qp.context->IsDirect()) AddCounters(count, qp.header->carried);
  return count;
}

SelfReported DirectLinks::CountOf(const Container& container) {
  SelfReported sum = container.self_reported;
  for (const Context* context : container.direct_contexts) AddCounters(sum, *context);
  return sum;
}

}  // namespace freeflow
