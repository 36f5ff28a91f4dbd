// Completion queues, and the channels that carry events to a program.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "core/abi/control.h"
#include "core/device/cm_id.h"
#include "core/device/ring_reader.h"
#include "core/host/shared_memory.h"
#include "core/policy/lease.h"

namespace freeflow {

// An event that its channel had no room for.
struct PendingEvent {
  uint64_t cookie;
  AsyncEvent event;   // on the async channel only
  uint32_t* counter;  // of the object that it is about
};

struct Channel {
  ChannelHandle handle{};
  uint32_t users = 0;
  std::deque<PendingEvent> backlog;
  std::set<CmHandle> cm_ids;
  CmEventQueue cm_events;
};

// The slots of a ring that has changed its size.
struct Resized {
  uint32_t entries;
  SharedMemory memory;
  SharedLease lease;
};

struct CompletionQueue {
  CompletionRingWriter ring;
  Channel* channel = nullptr;
  bool overrun = false;
  uint32_t users = 0;
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
  abi::CreateCq creation{};
  SharedMemory memory;
  SharedLease lease;
  std::optional<Resized> resized;
};

}  // namespace freeflow
