// The control verbs: each checks what the container asked for, has the NIC do its part, and
// replies.
#pragma once

#include <cerrno>
#include <functional>
#include <optional>

#include "core/refusal.h"
#include "core/shard_state.h"

namespace freeflow {

struct Command {
  ShardState& shard;
  Context& context;
  SharedMemory memory;
  Inheritance inheritance;
  std::function<void(const abi::Reply&)> reply;  // called once, now or later
  SharedLease lease;                             // for the object that it makes
};

// A refusal means that nothing has changed and `reply` will not be called.
using Verdict = std::optional<Refusal>;

// memory_commands.cc
Verdict Run(const Command& command, const abi::CreatePd& request);
Verdict Run(const Command& command, const abi::DestroyPd& request);
Verdict Run(const Command& command, const abi::RegisterMemory& request);
Verdict Run(const Command& command, const abi::DeregisterMemory& request);
Verdict Run(const Command& command, const abi::ReturnRegion& request);

// window_commands.cc
Verdict Run(const Command& command, const abi::CreateWindow& request);
Verdict Run(const Command& command, const abi::DestroyWindow& request);

// srq_commands.cc
Verdict Run(const Command& command, const abi::CreateSrq& request);
Verdict Run(const Command& command, const abi::ResizeSrq& request);
Verdict Run(const Command& command, const abi::ArmSrq& request);
Verdict Run(const Command& command, const abi::QuerySrq& request);
Verdict Run(const Command& command, const abi::DestroySrq& request);

// group_commands.cc
Verdict Run(const Command& command, const abi::JoinGroup& request);
Verdict Run(const Command& command, const abi::LeaveGroup& request);
void LeaveAllGroups(ShardState& shard, QueuePair& qp);

// cq_commands.cc
Verdict Run(const Command& command, const abi::CreateChannel& request);
Verdict Run(const Command& command, const abi::ConnectChannel& request);
Verdict Run(const Command& command, const abi::DestroyChannel& request);
Verdict Run(const Command& command, const abi::CreateCq& request);
Verdict Run(const Command& command, const abi::ResizeCq& request);
Verdict Run(const Command& command, const abi::DestroyCq& request);

// qp_commands.cc
Verdict Run(const Command& command, const abi::CreateQp& request);
Verdict Run(const Command& command, const abi::ModifyQp& request);
Verdict Run(const Command& command, const abi::QueryQp& request);
Verdict Run(const Command& command, const abi::DestroyQp& request);

// arrival.cc
Verdict Run(const Command& command, const abi::Return& request);
Verdict Run(const Command& command, const abi::Resume& request);

inline constexpr Refusal kMoving{EINPROGRESS, "the container is moving; try again when it has"};
inline constexpr Refusal kNoSuchObject{EINVAL, "no such object; it was destroyed or never made"};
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

template <typename Map>
typename Map::mapped_type* Find(Map& objects, typename Map::key_type handle) {
  const auto found = objects.find(handle);
  return found == objects.end() ? nullptr : &found->second;
}

}  // namespace freeflow
