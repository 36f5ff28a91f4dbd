// Decides whether the router may map what an extent names, and how.
//
// Three things could go wrong: a container could name memory that is not its own, shrink a file
// under the router, or serve a file itself and so keep the router waiting in a page fault.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "core/abi/control.h"
#include "core/refusal.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::router {

enum class MemoryUse : uint8_t { kRing, kReadOnlyRegion, kWritableRegion };

// What the kernel says of the process that made a connection.
struct Credentials {
  static Credentials OfPeer(int socket);

  uid_t user = -1;
  gid_t group = -1;
  bool shares_segments = false;  // it is in the router's IPC namespace
};

struct MemorySource {
  // Two sources with one identity can share a mapping.
  struct Identity {
    uint64_t device;
    uint64_t inode;
    bool is_segment;  // a SysV segment's inode number is its id, which a memfd's can equal
    bool writable;
    auto operator<=>(const Identity&) const = default;
  };

  Identity identity;
  int file;  // -1 for a segment that is named by its id
  uint64_t size_bytes;
  uint64_t page_bytes;
  bool can_be_lost;
};

std::variant<MemorySource, Refusal> InspectSource(const abi::Extent& extent,
                                                  std::span<const os::UniqueFd> files,
                                                  MemoryUse use, const Credentials& peer);

}  // namespace freeflow::router
