#include "backends/verbs/port_changes.h"

#include <algorithm>

namespace freeflow::verbs {
namespace {

// The GID in use, wherever it is now. Failing that, one of the same kind that has replaced it.
const ibv_gid_entry* FindOwnGid(const PortAttributes& port, const Config& config) {
  const ibv_gid_entry* replacement = nullptr;
  for (const ibv_gid_entry& entry : port.gids) {
    if (RankOf(entry) != config.gid_rank || entry.gid_index > UINT8_MAX) continue;
    const Gid gid = FromVerbs(entry.gid);
    if (gid == config.capabilities.address.gid) return &entry;
    if (replacement == nullptr && !config.other_gids.contains(gid)) replacement = &entry;
  }
  return replacement;
}

}  // namespace

bool FollowPort(const PortAttributes& port, Config& config) {
  const ibv_gid_entry* gid = FindOwnGid(port, config);
  const std::optional<uint16_t> pkey_index = FindPkey(port, config.wire.pkey);
  if (port.attributes.state != IBV_PORT_ACTIVE || gid == nullptr || !pkey_index) return false;
  nic::Address& address = config.capabilities.address;
  address.gid = FromVerbs(gid->gid);
  if (address.lid != 0) address.lid = port.attributes.lid;
  config.gid_index = gid->gid_index;
  config.pkey_index = *pkey_index;
  config.other_gids = GidsOf(port);
  return true;
}

}  // namespace freeflow::verbs
