// Decides whether the router may map what an extent names, and how.
//
// Three things could go wrong: a container could name memory that is not its own, shrink a file
// under the router, or keep the router waiting in a page fault.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "core/abi/control.h"
#include "core/host/refusal.h"
#include "ffo/base/os/sysv_segment.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

enum class MemoryUse : uint8_t { kRing, kReadOnlyRegion, kWritableRegion };

MemoryUse UseOf(const abi::Request& request);

// The process at the other end of a session.
struct Credentials {
  static Credentials OfPeer(int socket);

  os::PeerCredentials ids;
  bool shares_segments = false;  // it is in the router's IPC namespace
  uint64_t session = 0;          // no other has this number
};

struct MemoryRequest {
  MemoryUse use;
  const Credentials& peer;
  // The NIC pins a region's pages, off the shard's thread, and never faults on them afterwards.
  bool is_pinned;
  // Gets the mapping if that is of the library's file of moved pages, which lasts as long as its
  // process anyway. Keeping the last one spares a loop of registrations from mapping it each time.
  std::shared_ptr<void>* recent_mapping = nullptr;
};

struct MemorySource {
  // Two sources with one identity can share a mapping.
  struct Identity {
    uint64_t device;
    uint64_t inode;
    bool is_segment;  // a SysV segment's inode number is its id, which a memfd's can equal
    bool writable;
    // A file on overlayfs keeps its inode number when a copy in the upper layer takes its place,
    // and segments of different IPC namespaces have the same ids.
    int64_t changed_ns = 0;
    uint64_t session = 0;
    auto operator<=>(const Identity&) const = default;
  };

  Identity identity;
  int file;  // -1 for a segment that is named by its id
  uint64_t size_bytes;
  uint64_t page_bytes;
  bool can_be_lost;
  bool can_have_holes = false;  // which the router would be charged for
};

Result<MemorySource, Refusal> InspectSource(const abi::Extent& extent,
                                            std::span<const os::UniqueFd> files,
                                            const MemoryRequest& request);

}  // namespace freeflow::router
