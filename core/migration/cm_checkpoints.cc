#include "core/migration/cm_checkpoints.h"

#include <algorithm>
#include <map>

namespace freeflow {
namespace {

constexpr uint32_t kNoneInImage = checkpoint::CmId::kNone;

}  // namespace

CmCheckpoints::CmCheckpoints(Runtime& runtime, CmPorts& ports, CmResolver& resolver, CmCalls& calls,
                             CmVerbs& cm_verbs)
    : runtime_(runtime), ports_(ports), resolver_(resolver), calls_(calls), cm_verbs_(cm_verbs) {}

checkpoint::CmId CmCheckpoints::ImageOf(const CmId& id) const {
  return {
      .node = id.node,
      .call = id.call,
      .timer_ns = id.timer == kNever ? -1 : std::max(id.timer - runtime_.now(), Duration{}).count(),
      .waited_ns = (runtime_.now() - id.waiting_since).count(),
      .retry_delay_ns = id.retry_delay.count(),
      .handle = id.handle,
      .channel = id.channel->handle,
      .listener = id.listener == nullptr ? kNoneInImage : Raw(id.listener->handle),
      .peer_qpn = id.peer_qpn ? Raw(*id.peer_qpn) : kNoneInImage,
      .backlog = id.backlog,
      .introduction = {id.admission.port, 1, id.admission.started_here},
      .offer = id.offer,
      .view = id.view,
      .space = id.space,
      .type = id.type,
      .stage = Raw(id.stage),
      .reuses_address = id.reuses_address,
      .one_family = id.one_family,
      .holds_port = id.holds_port,
      .by_loopback = id.by_loopback,
      .hears_events = id.hears_events,
      .disconnected_itself = id.disconnected_itself};
}

void CmCheckpoints::RestoreCmId(Context& context, const checkpoint::CmId& image) {
  Container& container = *context.container;
  CmId& id = context.cm_ids[image.handle] = {
      .handle = image.handle,
      .context = &context,
      .channel = &context.channels.at(image.channel),
      .space = image.space,
      .type = image.type,
      .stage = CmId::Stage{image.stage},
      .reuses_address = image.reuses_address != 0,
      .one_family = image.one_family != 0,
      .holds_port = image.holds_port != 0,
      .view = image.view,
      .backlog = image.backlog,
      .node = image.node,
      .call = image.call,
      .admission = {image.introduction.port, image.introduction.started_here != 0},
      .by_loopback = image.by_loopback != 0,
      .hears_events = image.hears_events != 0,
      .disconnected_itself = image.disconnected_itself != 0,
      .offer = image.offer,
      .waiting_since = runtime_.now() - Duration(image.waited_ns),
      .retry_delay = Duration(image.retry_delay_ns)};
  if (image.peer_qpn != kNoneInImage) id.peer_qpn = VirtualQpn{image.peer_qpn};
  ++container.usage.cm_ids;
  id.channel->cm_ids.insert(id.handle);
  if (id.holds_port) ports_.RestorePort(id);
  container.usage.cm_listeners += id.stage == CmId::Stage::kListening;

  if (id.InCall()) calls_.ResumeCall(id);
  const Time due = image.timer_ns < 0 ? kNever : runtime_.now() + Duration(image.timer_ns);
  id.stage == CmId::Stage::kResolving ? resolver_.Resume(id, due) : calls_.SetCmTimer(id, due);
}

void CmCheckpoints::TakeCmIds(Context& context, checkpoint::Context& image) {
  for (const auto& [handle, channel] : context.channels) {
    for (const auto& [id, event] : channel.cm_events) {
      image.cm_events.push_back({id->handle, event.kind, event.cause, 0, event.status,
                                 event.listener, event.membership, event.group, event.offer});
    }
  }
  for (auto& [handle, id] : context.cm_ids) {
    image.cm_ids.push_back(ImageOf(id));
    if (id.InCall()) calls_.SuspendCall(id);
  }
  while (!context.cm_ids.empty()) cm_verbs_.DestroyCmId(context.cm_ids.begin()->second);
  context.free_cm_handles.clear();
}

bool CmCheckpoints::CanRestoreCmIds(const Context& context,
                                    const checkpoint::Context& image) const {
  std::map<CmHandle, CmId::Stage> stages;
  for (const checkpoint::CmId& id : image.cm_ids) {
    if (Raw(id.handle) >= runtime_.limits().cm_ids || !context.channels.contains(id.channel) ||
        id.stage > Raw(CmId::Stage::kClosed) || id.offer.data_bytes > id.offer.data.size() ||
        !stages.emplace(id.handle, CmId::Stage{id.stage}).second)
      return false;
  }
  return std::ranges::all_of(image.cm_ids,
                             [&](const checkpoint::CmId& id) {
                               const auto found = stages.find(CmHandle{id.listener});
                               return id.listener == kNoneInImage ||
                                      (found != stages.end() &&
                                       found->second == CmId::Stage::kListening &&
                                       id.stage > Raw(CmId::Stage::kListening));
                             }) &&
         std::ranges::all_of(image.cm_events,
                             [&](const auto& event) { return stages.contains(event.id); });
}

void CmCheckpoints::RestoreCmIds(Context& context, const checkpoint::Context& image) {
  if (image.cm_ids.empty()) return;
  for (const checkpoint::CmId& id : image.cm_ids) RestoreCmId(context, id);
  for (const checkpoint::CmId& callee : image.cm_ids) {
    if (callee.listener == kNoneInImage) continue;
    CmId& listener = context.cm_ids.at(CmHandle{callee.listener});
    context.cm_ids.at(callee.handle).listener = &listener;
    listener.unannounced.insert(callee.handle);
  }
  for (uint32_t handle = 0; handle < Raw(context.cm_ids.rbegin()->first); ++handle) {
    if (!context.cm_ids.contains(CmHandle{handle}))
      context.free_cm_handles.push_back(CmHandle{handle});
  }
  for (const checkpoint::CmEvent& event : image.cm_events) {
    CmId& id = context.cm_ids.at(event.id);
    CmEventQueue& queue = id.channel->cm_events;
    id.unread.push_back(
        queue.insert(queue.end(), {&id,
                                   {event.kind, event.cause, 0, event.status, event.listener,
                                    event.membership, event.group, event.offer}}));
  }
  ports_.ReviewPublishedPorts(*context.container);
}

}  // namespace freeflow
