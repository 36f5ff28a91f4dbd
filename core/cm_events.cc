#include "core/cm_events.h"

namespace freeflow {
namespace {

void WakeIfEmpty(ShardState& shard, const Context& context, const Channel& channel) {
  if (!channel.cm_events.empty()) return;
  // Only the container can have filled the socket, and then it is readable as it is.
  shard.host.WriteEvent(context.id, channel.handle, std::array{std::byte{1}});
}

}  // namespace

void RaiseCmEvent(ShardState& shard, CmId& id, const abi::CmEvent& event) {
  WakeIfEmpty(shard, *id.context, *id.channel);
  CmEventQueue& queue = id.channel->cm_events;
  id.unread.push_back(queue.insert(queue.end(), {&id, event}));
}

abi::CmEvent TakeCmEvent(CmId& id, size_t index) {
  const auto place = id.unread.begin() + static_cast<ptrdiff_t>(index);
  const abi::CmEvent event = (*place)->event;
  id.channel->cm_events.erase(*place);
  id.unread.erase(place);
  return event;
}

void MoveToChannel(ShardState& shard, CmId& id, Channel& channel) {
  if (id.channel == &channel) return;
  for (const CmEventQueue::iterator event : id.unread) {
    WakeIfEmpty(shard, *id.context, channel);
    channel.cm_events.splice(channel.cm_events.end(), id.channel->cm_events, event);
  }
  id.channel->cm_ids.erase(id.handle);
  id.channel = &channel;
  channel.cm_ids.insert(id.handle);
  for (const CmHandle callee : id.unannounced)
    MoveToChannel(shard, id.context->cm_ids.at(callee), channel);
}

void SetCmTimer(ShardState& shard, CmId& id, Time at) {
  if (id.timer != kNever) shard.cm.timers.erase({id.timer, id.context->id, id.handle});
  id.timer = at;
  if (at != kNever) shard.cm.timers.emplace(at, id.context->id, id.handle);
}

}  // namespace freeflow
