#include "core/migration/restorer.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "core/device/keys.h"

namespace freeflow {
namespace {

SharedMemory Unmapped(const checkpoint::Place& place) {
  return {.size = place.size, .origin = place.origin};
}

// Each kind comes after those that it needs.
void ListPreparations(Context& context, const checkpoint::Context& plan,
                      std::deque<Preparation>& list) {
  const auto add = [&](const abi::Request& request, const SharedMemory& memory = {},
                       const Inheritance& inheritance = {}) {
    list.push_back({&context, request, memory, inheritance});
  };
  for (const PdHandle pd : plan.pds) add(abi::CreatePd{pd});
  for (const ChannelHandle channel : plan.channels) add(abi::CreateChannel{channel});
  for (const auto& region : plan.regions) add(region.creation, {.size = region.size}, {region.key});
  for (const auto& cq : plan.cqs) add(cq.creation, Unmapped(cq.ring));
  for (const auto& srq : plan.srqs) add(srq.creation, Unmapped(srq.ring));
  for (const auto& window : plan.windows) add(window.creation, {}, {window.key});
  for (const auto& qp : plan.qps) {
    const QpState state = std::min(qp.attributes.state, QpState::kInit);
    add(qp.creation, Unmapped(qp.ring),
        {{}, qp.qpn, {.access = qp.attributes.access, .state = state}});
  }
  for (const abi::JoinGroup& membership : plan.memberships) add(membership);
}

// Null if the context has no such object.
uint32_t* CounterOf(Context& context, const checkpoint::Event& event) {
  using enum checkpoint::Event::About;
  if (event.about == kPort) return &context.port_events;
  if (event.about == kSrq) {
    SharedReceiveQueue* srq = Find(context.srqs, SrqHandle{event.handle});
    return srq == nullptr ? nullptr : &srq->async_events;
  }
  if (event.about == kQp) {
    QueuePair* qp = Find(context.qps, QpHandle{event.handle});
    return qp == nullptr ? nullptr : &qp->async_events;
  }
  CompletionQueue* cq = Find(context.cqs, CqHandle{event.handle});
  if (cq == nullptr) return nullptr;
  return event.about == kCq ? &cq->async_events : &cq->completion_events;
}

void RestoreTraffic(Container& container, const checkpoint::Container& image) {
  container.traffic = container.traffic_by_rail[0] = image.traffic;
  container.self_reported = image.account.self_reported;
  for (size_t rail = 1; const Traffic& traffic : image.account.traffic_of_later_rails) {
    container.traffic_by_rail[rail++] = traffic;
    container.traffic_by_rail[0] -= traffic;
  }
}

// Both are in the order of their handles.
template <typename Objects, typename Images, typename Handle>
bool AreTheSame(const Objects& objects, const Images& images, Handle handle) {
  return std::ranges::equal(objects, images, [&](const auto& object, const auto& image) {
    return object.first == image.creation.*handle;
  });
}

}  // namespace

Restorer::Restorer(Runtime& runtime, Registry& registry, Events& events, RingAttachments& rings,
                   Quiescer& quiescer, Connections& connections, CmResolver& resolver,
                   CmCalls& calls, Quotas& quotas, Contexts& contexts,
                   CmCheckpoints& cm_checkpoints)
    : runtime_(runtime),
      registry_(registry),
      events_(events),
      rings_(rings),
      quiescer_(quiescer),
      connections_(connections),
      resolver_(resolver),
      calls_(calls),
      quotas_(quotas),
      contexts_(contexts),
      cm_checkpoints_(cm_checkpoints) {}

Result<> Restorer::CheckFeatures(const checkpoint::Checkpoint& plan,
                                 const checkpoint::Context& context) const {
  if (const Verdict rail = contexts_.CheckRail(context.identity.rail); !rail) {
    return Failure{"a program has " + abi::DeviceName(context.identity.rail) + " open, and " +
                   std::string(rail.error().reason)};
  }
  const abi::Limits& limits = runtime_.limits();
  if (plan.features.has_atomics > limits.atomics && !context.qps.empty())
    return Failure{
        "the NIC has no atomics, and the programs have been told that they may use them"};
  for (const checkpoint::Qp& qp : context.qps) {
    const uint32_t reads =
        std::max(qp.attributes.max_incoming_reads, qp.attributes.max_outgoing_reads);
    if (reads > limits.reads_in_flight) {
      return Failure{"a QP has " + std::to_string(reads) + " READs in flight and the NIC allows " +
                     std::to_string(limits.reads_in_flight)};
    }
  }
  for (const checkpoint::Region& region : context.regions) {
    if (std::min<uint64_t>(region.size, plan.features.message_bytes) > limits.message_bytes) {
      return Failure{"a region allows longer messages than the NIC's " +
                     std::to_string(limits.message_bytes) + " bytes"};
    }
  }
  return {};
}

Holdings Restorer::HoldingsIn(const checkpoint::Container& container) const {
  Holdings sum;
  for (const checkpoint::Context& context : container.contexts) {
    sum += {context.qps.size(), context.cqs.size(), context.regions.size()};
    for (const checkpoint::Region& region : context.regions) sum.memory_bytes += region.size;
    for (const auto& cq : context.cqs) sum.memory_bytes += cq.ring.size + cq.resized.size;
    for (const auto& srq : context.srqs)
      sum.memory_bytes += srq.ring.size + srq.resized.size + quotas_.NicQueueBytes(srq.creation);
    for (const auto& qp : context.qps)
      sum.memory_bytes += qp.ring.size + quotas_.NicQueueBytes(qp.creation);
  }
  return sum;
}

void Restorer::RestoreQp(QueuePair& qp, const checkpoint::Qp& image) {
  RingAttachments::MapRings(qp, image.sends_retired, image.receives_retired);
  qp.attributes = image.attributes;
  qp.async_events = image.async_events;
  qp.reported_bytes = image.sent_bytes;
  Pairing& link = qp.link;
  link.failed_before_migration = qp.attributes.state == QpState::kError;
  if (!NamesPeer(qp, qp.attributes)) return;
  link.nonce = runtime_.host().Random() | 1;
  link.source = image.source;
  link.priority = qp.context->container->grant.terms.priority;
  if (image.introduction.happened != 0)
    link.admission = {image.introduction.port, image.introduction.started_here != 0};
}

void Restorer::RestoreQueues(Context& context, const checkpoint::Context& image) {
  for (auto next = image.cqs.begin(); auto& [handle, cq] : context.cqs) {
    RingAttachments::MapRing(cq, next->produced);
    cq.completion_events = next->completion_events;
    cq.async_events = next++->async_events;
  }
  for (auto next = image.srqs.begin(); auto& [handle, srq] : context.srqs) {
    RingAttachments::MapRing(srq, next->retired);
    srq.limit = next->limit;
    srq.async_events = next++->async_events;
  }
  for (auto next = image.qps.begin(); auto& [handle, qp] : context.qps) RestoreQp(qp, *next++);
}

void Restorer::ResumeContext(Context& context, const checkpoint::Context& image) {
  if (std::exchange(context.presence, Presence::kHere) == Presence::kComing)
    RestoreQueues(context, image);
  rings_.Attach(context);
  for (const checkpoint::Event& event : image.events) {
    context.channels.at(event.channel)
        .backlog.push_back({event.cookie, event.event, CounterOf(context, event)});
    events_.DrainSoon(context);
  }
  cm_checkpoints_.RestoreCmIds(context, image);
  for (auto next = image.qps.begin(); auto& [handle, qp] : context.qps)
    runtime_.scheduler().SetBalance(qp.flow, next++->balance, runtime_.now());
}

Result<> Restorer::PlanTarget(Migration& migration, const checkpoint::Checkpoint& plan) {
  if (plan.containers.size() != migration.order.containers.size())
    return Failure{"the checkpoint is of other containers"};
  for (auto id = migration.order.containers.begin();
       const checkpoint::Container& image : plan.containers) {
    Container& container = registry_.ContainerAt(*id++);
    if (image.contexts.size() + container.usage.contexts > runtime_.limits().contexts)
      return Failure{"the container has too many open devices"};
    if (!migration.order.ignores_quotas)
      RETURN_IF_ERROR(Quotas::CheckRoom(container, HoldingsIn(image)));
    for (const checkpoint::Context& context_image : image.contexts) {
      RETURN_IF_ERROR(CheckFeatures(plan, context_image));
      const ContextId name =
          migration.driver->NameContext(container.id, context_image.identity.token);
      Context& context = contexts_.InsertContext(container, name, context_image.identity.rail,
                                                 Unmapped(context_image.identity.page));
      context.presence = Presence::kComing;
      // The router binds windows again itself, which it cannot do through a lent queue.
      if (context_image.identity.can_borrow != 0 && context_image.windows.empty())
        DirectLinks::LetBorrow(context);
      migration.contexts.push_back(&context);
      ListPreparations(context, context_image, migration.preparations);
    }
  }
  return {};
}

bool Restorer::FinishPreparing(Context& context, const checkpoint::Context& plan) const {
  for (const checkpoint::Cq& cq : plan.cqs) {
    if (cq.resized_entries == 0) continue;
    if (cq.resized_entries > runtime_.limits().cq_entries ||
        cq.resized.size < abi::CqLayout(cq.resized_entries).size_bytes())
      return false;
    context.cqs.at(cq.creation.cq).resized = {
        cq.resized_entries, Unmapped(cq.resized),
        Quotas::LeaseResizedRing(*context.container, cq.resized.size)};
  }
  for (const checkpoint::Srq& srq : plan.srqs) {
    if (srq.resized_entries == 0) continue;
    if (srq.resized_entries > runtime_.limits().queue_depth ||
        srq.resized.size < abi::SrqLayout(srq.resized_entries, srq.creation.sges).size_bytes())
      return false;
    context.srqs.at(srq.creation.srq).resized = {
        srq.resized_entries, Unmapped(srq.resized),
        Quotas::LeaseResizedRing(*context.container, srq.resized.size)};
  }
  return plan.identity.page.size >= sizeof(abi::DoorbellPage);
}

Verdict Restorer::FindRings(Context& context, const SharedMemory& file) {
  bool all = true;
  const auto find = [&](SharedMemory& ring) {
    const uint64_t offset = ring.origin - file.origin;
    all = all && offset <= file.size && ring.size <= file.size - offset;
    if (!all) return;
    ring = {file.data + offset, ring.size, file.mapping, file.loss, ring.origin};
    all = HoldsRing(ring, 0);
  };
  for (auto& [handle, cq] : context.cqs) {
    find(cq.memory);
    if (cq.resized) find(cq.resized->memory);
  }
  for (auto& [handle, srq] : context.srqs) {
    find(srq.memory);
    if (srq.resized) find(srq.resized->memory);
  }
  for (auto& [handle, qp] : context.qps) {
    find(qp.memory);
    // The page fault comes now, and not in the blackout.
    if (all) static_cast<void>(*static_cast<const volatile std::byte*>(qp.memory.data));
  }
  find(context.page_memory);
  if (all) return {};
  context.page_memory.data = nullptr;
  return kBadRingMemory;
}

bool Restorer::TakeBindings(Context& context, const checkpoint::Context& image) const {
  if (!AreTheSame(context.cqs, image.cqs, &abi::CreateCq::cq) ||
      !AreTheSame(context.srqs, image.srqs, &abi::CreateSrq::srq) ||
      !AreTheSame(context.qps, image.qps, &abi::CreateQp::qp) ||
      !AreTheSame(context.windows, image.windows, &abi::CreateWindow::window) ||
      !cm_checkpoints_.CanRestoreCmIds(context, image) ||
      !std::ranges::all_of(image.events, [&](const checkpoint::Event& event) {
        return context.channels.contains(event.channel) && CounterOf(context, event) != nullptr;
      }))
    return false;
  for (auto next = image.windows.begin(); auto& [handle, window] : context.windows) {
    const checkpoint::Window& bound = *next++;
    window.key = WithTagOf(window.key, bound.key);
    if (bound.bytes == 0) continue;
    window.region = FindRegion(context, window.pd, bound.region);
    if (window.region == nullptr) return false;
    ++window.region->windows;
    window.binding = {bound.address, bound.bytes, bound.access, bound.binder};
  }
  return true;
}

void Restorer::Resume(Migration& migration) {
  std::set<Tenant*> tenants;
  auto next = migration.contexts.begin();
  for (auto id = migration.order.containers.begin();
       const checkpoint::Container& image : migration.state->containers) {
    Container& container = registry_.ContainerAt(*id++);
    tenants.insert(container.tenant);
    if (migration.arrives) {
      RestoreTraffic(container, image);
      container.failures = image.failures;
      container.control_bucket.SetPaidUntil(
          runtime_.now() + Duration(image.account.control_debt_ns) - kControlBurst);
      runtime_.scheduler().SetBalance(container.id, image.account.balance, runtime_.now());
    }
    for (const checkpoint::Context& context : image.contexts) ResumeContext(**next++, context);
  }
  // The rules may have changed meanwhile.
  for (const Tenant* tenant : tenants) {
    connections_.EnforceRules(*tenant);
    calls_.EnforceRules(*tenant);
  }
  resolver_.ReviewResolutions();
  for (Context* context : migration.contexts) {
    for (auto& [handle, qp] : context->qps) quiescer_.ReleaseQp(qp);
    if (const auto reply = std::exchange(context->on_resumed, nullptr)) reply({});
  }
}

}  // namespace freeflow
