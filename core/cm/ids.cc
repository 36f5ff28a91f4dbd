#include "core/cm/ids.h"

namespace freeflow {

CmId* CreateCmId(const abi::Limits& limits, Context& context, Channel& channel, cm::PortSpace space,
                 QpType type) {
  if (context.container->usage.cm_ids >= limits.cm_ids) return nullptr;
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

void EraseCmId(CmId& id) {
  Context& context = *id.context;
  id.channel->cm_ids.erase(id.handle);
  --context.container->usage.cm_ids;
  context.free_cm_handles.push_back(id.handle);
  context.cm_ids.erase(CmHandle{id.handle});
}

}  // namespace freeflow
