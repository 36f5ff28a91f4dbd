// One control verb on its way through the shard. The Run() for its request checks what the
// container asked for, has the NIC do its part, and replies. If Run() returns a refusal, nothing
// has changed and it will not reply.
#pragma once

#include <cerrno>
#include <functional>
#include <optional>

#include "core/device/context.h"
#include "core/host/refusal.h"
#include "core/types/find.h"

namespace freeflow {

// What an object keeps from its earlier life. A new object has the defaults.
struct Inheritance {
  std::optional<VirtualKey> key;
  std::optional<VirtualQpn> qpn;
  abi::QpAttributes attributes{};
};

using ReplyOnce = std::function<void(const abi::Reply&)>;

struct Command {
  Context& context;
  SharedMemory memory;
  Inheritance inheritance;
  ReplyOnce reply;    // called once, now or later
  SharedLease lease;  // for the object that it makes
};

inline constexpr Refusal kMigrating{EINPROGRESS,
                                    "the container is migrating; try again afterwards"};
inline constexpr Refusal kHandleTaken{EINVAL,
                                      "that handle is in use or out of range; pick another"};
inline constexpr Refusal kBadRingMemory{EINVAL, "the ring's memory is too small or misaligned"};

inline abi::Reply NicRefusal(int error) {
  if (error == ENOMEM)
    return Refusal{error,
                   "the host's NIC is full, or the router may lock no more memory; see `freeflow "
                   "doctor --nic`"}
        .ToReply();
  return Refusal{error, "the host's NIC cannot do that; `freeflow doctor --nic` checks the device"}
      .ToReply();
}

inline bool HoldsRing(const SharedMemory& memory, size_t size_bytes) {
  return memory.size >= size_bytes && memory.loss == nullptr &&
         reinterpret_cast<uintptr_t>(memory.data) % abi::kApart == 0;
}

}  // namespace freeflow
