// SysV segments, for a process that attaches them on behalf of another and may have more rights.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace freeflow::os {

// What the kernel says of the process that made a connection.
struct PeerCredentials {
  static PeerCredentials Of(int socket);

  pid_t process = 0;
  uid_t user = -1;
  std::vector<gid_t> groups;
};

// The size of that segment of the caller's IPC namespace. None unless its mode gives `peer` that
// access.
std::optional<uint64_t> SegmentBytesFor(const PeerCredentials& peer, int id, bool writable);

}  // namespace freeflow::os
