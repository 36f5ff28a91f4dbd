#include "core/cm/events.h"

#include <array>

namespace freeflow {

CmEvents::CmEvents(Runtime& runtime) : runtime_(runtime) {}

void CmEvents::WakeIfEmpty(const Context& context, const Channel& channel) {
  if (!channel.cm_events.empty()) return;
  // Only the container can have filled the socket, and then it is readable as it is.
  runtime_.host().WriteEvent(context.id, channel.handle, std::array{std::byte{1}});
}

void CmEvents::RaiseCmEvent(CmId& id, const abi::CmEvent& event) {
  WakeIfEmpty(*id.context, *id.channel);
  CmEventQueue& queue = id.channel->cm_events;
  id.unread.push_back(queue.insert(queue.end(), {&id, event}));
}

abi::CmEvent CmEvents::TakeCmEvent(CmId& id, size_t index) {
  const auto place = id.unread.begin() + static_cast<ptrdiff_t>(index);
  const abi::CmEvent event = (*place)->event;
  id.channel->cm_events.erase(*place);
  id.unread.erase(place);
  return event;
}

void CmEvents::MoveToChannel(CmId& id, Channel& channel) {
  if (id.channel == &channel) return;
  for (const CmEventQueue::iterator event : id.unread) {
    WakeIfEmpty(*id.context, channel);
    channel.cm_events.splice(channel.cm_events.end(), id.channel->cm_events, event);
  }
  id.channel->cm_ids.erase(id.handle);
  id.channel = &channel;
  channel.cm_ids.insert(id.handle);
  for (const CmHandle callee : id.unannounced)
    MoveToChannel(id.context->cm_ids.at(callee), channel);
}

}  // namespace freeflow
