#include "ffo/base/os/sysv_segment.h"

#include <sys/shm.h>
#include <sys/socket.h>

#include <algorithm>

namespace freeflow::os {

PeerCredentials PeerCredentials::Of(int socket) {
  constexpr size_t kMaxGroups = 256;  // a peer in more is judged by its main group
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  std::vector<gid_t> groups(kMaxGroups);
  size = kMaxGroups * sizeof(gid_t);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) size = 0;
  groups.resize(size / sizeof(gid_t));
  groups.push_back(peer.gid);
  return {peer.pid, peer.uid, {groups.begin(), groups.end()}};
}

std::optional<uint64_t> SegmentBytesFor(const PeerCredentials& peer, int id, bool writable) {
  shmid_ds sge{};
  if (shmctl(id, IPC_STAT, &sge) != 0) return std::nullopt;
  const ipc_perm& owner = sge.shm_perm;
  const auto owns = [&](gid_t group) { return group == owner.gid || group == owner.cgid; };
  unsigned granted = owner.mode;
  if (peer.user == owner.uid || peer.user == owner.cuid) {
    granted >>= 6;
  } else if (std::ranges::any_of(peer.groups, owns)) {
    granted >>= 3;
  }
  const unsigned needed = writable ? 06 : 04;
  return (granted & needed) == needed ? std::optional(sge.shm_segsz) : std::nullopt;
}

}  // namespace freeflow::os
