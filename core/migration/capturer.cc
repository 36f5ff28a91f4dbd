#include "core/migration/capturer.h"

#include <algorithm>
#include <map>
#include <utility>

namespace freeflow {
namespace {

checkpoint::Place PlaceOf(const SharedMemory& memory) { return {memory.origin, memory.size}; }

checkpoint::Window WindowImageOf(const Window& window) {
  if (window.region == nullptr) return {window.creation, window.key};
  const auto& [address, bytes, access, binder] = window.binding;
  return {window.creation, window.key, address, bytes, window.region->key, access, binder};
}

void TakeEvents(Context& context, checkpoint::Context& image) {
  using About = checkpoint::Event::About;
  if (std::ranges::all_of(context.channels,
                          [](const auto& entry) { return entry.second.backlog.empty(); }))
    return;
  std::map<const uint32_t*, std::pair<About, uint32_t>> subjects = {
      {&context.port_events, {About::kPort, 0}}};
  for (const auto& [handle, cq] : context.cqs) {
    subjects[&cq.completion_events] = {About::kCompletion, Raw(handle)};
    subjects[&cq.async_events] = {About::kCq, Raw(handle)};
  }
  for (const auto& [handle, srq] : context.srqs)
    subjects[&srq.async_events] = {About::kSrq, Raw(handle)};
  for (const auto& [handle, qp] : context.qps)
    subjects[&qp.async_events] = {About::kQp, Raw(handle)};
  for (auto& [handle, channel] : context.channels) {
    for (const PendingEvent& event : std::exchange(channel.backlog, {})) {
      const auto [about, subject] = subjects.at(event.counter);
      image.events.push_back({event.cookie, handle, event.event, about, subject});
    }
  }
}

}  // namespace

Capturer::Capturer(Runtime& runtime, Registry& registry, RingAttachments& rings,
                   CmCheckpoints& cm_checkpoints, WindowRebinder& rebinder)
    : runtime_(runtime),
      registry_(registry),
      rings_(rings),
      cm_checkpoints_(cm_checkpoints),
      rebinder_(rebinder) {}

checkpoint::Qp Capturer::ImageOf(const QueuePair& qp) const {
  checkpoint::Qp image{.creation = qp.creation,
                       .ring = PlaceOf(qp.memory),
                       .balance = runtime_.scheduler().BalanceOf(qp.flow, runtime_.now()),
                       .sent_bytes = qp.reported_bytes + qp.unreported.bytes,
                       .attributes = qp.attributes,
                       .source = qp.link.source,
                       .qpn = qp.qpn,
                       .sends_retired = qp.send.ring.retired(),
                       .receives_retired = qp.receive.ring.retired(),
                       .async_events = qp.async_events};
  if (const auto& admission = qp.link.admission)
    image.introduction = {admission->port, 1, admission->started_here};
  return image;
}

checkpoint::Context Capturer::ImageOf(const Context& context) const {
  checkpoint::Context image{
      {context.id, PlaceOf(context.page_memory), context.rail->id, context.can_borrow}};
  for (const auto& [handle, pd] : context.pds) image.pds.push_back(handle);
  for (const auto& [handle, channel] : context.channels) {
    if (handle != abi::kAsyncChannel) image.channels.push_back(handle);
  }
  for (const auto& [handle, region] : context.regions)
    image.regions.push_back({region.creation, region.memory.size, region.key});
  for (const auto& [handle, cq] : context.cqs) {
    const Resized resized = cq.resized.value_or(Resized{});
    image.cqs.push_back({cq.creation, PlaceOf(cq.memory), PlaceOf(resized.memory), resized.entries,
                         cq.ring.produced(), cq.completion_events, cq.async_events});
  }
  for (const auto& [handle, srq] : context.srqs) {
    const Resized resized = srq.resized.value_or(Resized{});
    image.srqs.push_back({srq.creation, PlaceOf(srq.memory), PlaceOf(resized.memory),
                          resized.entries, srq.receive.ring.retired(), srq.limit,
                          srq.async_events});
  }
  for (const auto& [handle, window] : context.windows)
    image.windows.push_back(WindowImageOf(window));
  image.qps.reserve(context.qps.size());
  for (const auto& [handle, qp] : context.qps) {
    image.qps.push_back(ImageOf(qp));
    for (const Gid& group : qp.groups) image.memberships.push_back({handle, group});
  }
  return image;
}

Result<> Capturer::CheckMigratable(const Context& context) const {
  const auto outside = [] {
    return Failure{
        "it is connected to a host outside FreeFlow, which cannot follow it; end that connection"};
  };
  for (const auto& [handle, id] : context.cm_ids) {
    if (id.InCall() && id.node == kOutside) return outside();
  }
  for (const auto& [handle, qp] : context.qps) {
    if (qp.link.IsOutside()) return outside();
    if (qp.link.peer && qp.attributes.state != QpState::kError &&
        runtime_.IsUnreachable(*qp.link.peer_node))
      return Failure{"the router of one of its peers is out of reach; see `freeflow status`"};
  }
  for (const auto& [handle, window] : context.windows) {
    if (window.region != nullptr && window.creation.type == WindowType::kType1 &&
        rebinder_.FindBinder(context, window) == nullptr)
      return Failure{
          "it has a bound window whose PD has no RC or UC QP to bind it again; unbind it"};
  }
  return {};
}

checkpoint::Checkpoint Capturer::Describe(const Migration& migration) const {
  checkpoint::Checkpoint image{{runtime_.limits().atomics, runtime_.limits().message_bytes}};
  auto next = migration.contexts.begin();
  for (const ContainerId id : migration.order.containers) {
    const Container& container = registry_.ContainerAt(id);
    image.containers.push_back(
        {{runtime_.scheduler().BalanceOf(id, runtime_.now()),
          std::max(container.control_bucket.paid_until() + kControlBurst - runtime_.now(),
                   Duration{})
              .count()},
         container.traffic,
         container.failures});
    std::ranges::copy(std::span(container.traffic_by_rail).subspan(1),
                      image.containers.back().account.traffic_of_later_rails.begin());
    image.containers.back().account.self_reported = container.self_reported;
    for (; next != migration.contexts.end() && (*next)->container == &container; ++next)
      image.containers.back().contexts.push_back(ImageOf(**next));
  }
  return image;
}

checkpoint::Checkpoint Capturer::Capture(const Migration& migration) {
  for (Context* context : migration.contexts) LentLinks::TakeInvalidations(*context);
  checkpoint::Checkpoint image = Describe(migration);
  auto next = migration.contexts.begin();
  for (checkpoint::Container& container : image.containers) {
    for (checkpoint::Context& context_image : container.contexts) {
      Context& context = **next++;
      TakeEvents(context, context_image);
      cm_checkpoints_.TakeCmIds(context, context_image);
      rings_.Detach(context);
      context.presence = Presence::kLeft;
    }
  }
  return image;
}

}  // namespace freeflow
