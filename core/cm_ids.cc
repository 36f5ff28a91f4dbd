#include "core/cm_ids.h"

#include "core/cm_calls.h"
#include "core/cm_events.h"
#include "core/cm_ports.h"

namespace freeflow {

CmId* CreateCmId(ShardState& shard, Context& context, Channel& channel, cm::PortSpace space,
                 QpType type) {
  if (context.container->usage.cm_ids >= shard.limits.cm_ids) return nullptr;
  ++context.container->usage.cm_ids;
  // librdmacm indexes a table of 65,536 by these, so they are used again.
  CmHandle handle{static_cast<uint32_t>(context.cm_ids.size())};
  if (!context.free_cm_handles.empty()) {
    handle = context.free_cm_handles.back();
    context.free_cm_handles.pop_back();
  }
  channel.cm_ids.insert(handle);
  return &(context.cm_ids[handle] = {handle, &context, &channel, space, type});
}

void DestroyCmId(ShardState& shard, CmId& id) {
  Context& context = *id.context;
  while (!id.unannounced.empty()) DestroyCmId(shard, context.cm_ids.at(*id.unannounced.begin()));
  if (id.listener != nullptr) id.listener->unannounced.erase(id.handle);
  if (id.InCall()) {
    HangUp(shard, id,
           {.status = id.stage == CmId::Stage::kCalling ? cm::reject_reason::kTimeout
                                                        : cm::reject_reason::kByProgram});
  }
  while (!id.unread.empty()) TakeCmEvent(id, id.unread.size() - 1);
  SetCmTimer(shard, id, kNever);
  ReleasePort(shard, id);
  if (id.stage == CmId::Stage::kListening) {
    --context.container->usage.cm_listeners;
    ReviewPublishedPorts(shard, *context.container);
  }
  shard.cm.resolving.erase({context.id, id.handle});
  id.channel->cm_ids.erase(id.handle);
  --context.container->usage.cm_ids;
  context.free_cm_handles.push_back(id.handle);
  context.cm_ids.erase(CmHandle{id.handle});
}

}  // namespace freeflow
