// Protection domains, memory regions and memory windows.
#pragma once

#include <vector>

#include "core/abi/control.h"
#include "core/host/peer_message.h"
#include "core/host/shared_memory.h"
#include "core/policy/lease.h"

namespace freeflow {

struct Context;

struct Pd {
  PhysicalPd physical{};
  peer::DomainId domain{};
  SharedLease lease;
  uint32_t users = 0;
};

struct Region {
  abi::RegisterMemory creation{};
  Pd* pd = nullptr;
  SharedMemory memory;
  VirtualKey key{};
  SharedLease lease;
  PhysicalKey lkey = nic::kNoKey;
  PhysicalKey rkey = nic::kNoKey;
  std::vector<NodeId> told;  // the nodes that may have cached the key
  uint32_t windows = 0;      // that are bound to it, or being bound
};

struct Binding {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t access = 0;
  VirtualQpn binder{};
};

struct Window {
  abi::CreateWindow creation{};
  Pd* pd = nullptr;
  VirtualKey key{};  // as last bound
  SharedLease lease;
  PhysicalKey stem = nic::kNoKey;
  Region* region = nullptr;  // while it is bound
  Binding binding;
  std::vector<NodeId> told;
};

// A bind or local invalidation that is at the NIC.
struct WindowChange {
  uint32_t index;  // in the send ring
  WindowHandle window;
  VirtualKey key;
  Region* region;  // null if it unbinds
  Binding binding;
};

// The lkeys that a queue may use, and the one that it used last.
struct LkeyScope {
  const Context* context = nullptr;
  const Pd* pd = nullptr;
  const Region* recent = nullptr;
  uint64_t epoch = 0;
};

}  // namespace freeflow
