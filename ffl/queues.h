// The library's side of QPs and CQs, and the tables that find them by the handle in an `ibv_qp` or
// `ibv_cq`.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "core/abi/ring_writer.h"
#include "ffl/event_channel.h"
#include "ffl/ring_memory.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

struct Context;

struct Cq {
  SpinLock lock;
  abi::CompletionRingReader ring;
  std::atomic<uint32_t> empty_polls{0};
  const abi::WorkCompletion* current = nullptr;  // between ibv_start_poll() and ibv_end_poll()
  Context* context = nullptr;
  abi::CqHeader* header = nullptr;

  ibv_cq* program_cq = nullptr;
  CqHandle handle{};
  std::optional<ChannelHandle> channel;
  RingMemory::Block memory;

  // Once the router has gone (recovery.h).
  uint32_t produced = 0;
  std::atomic<bool> owes_flushes{false};
};

// The requests between ibv_wr_start() and ibv_wr_complete().
struct SendBatch {
  uint32_t count = 0;
  int error = 0;
  abi::SendEntry* last = nullptr;
};

struct Qp {
  SpinLock send_lock;
  std::atomic<QpState> state{QpState::kReset};  // as last set by the program
  QpHandle handle{};
  abi::WorkRingWriter<abi::SendEntry> sends;
  Context* context = nullptr;
  abi::QpHeader* header = nullptr;
  abi::QpCapacity capacity{};
  SendBatch batch;

  ibv_qp* program_qp = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  VirtualQpn qpn{};
  bool signal_all = false;
  RingMemory::Block memory;

  SpinLock receive_lock;
  abi::WorkRingWriter<abi::ReceiveEntry> receives;
};

// Handles are unique in the process, so the data path needs one load to find an object.
template <typename T>
class HandleTable {
 public:
  T& operator[](uint32_t handle) const { return *objects_[handle]; }

  // The lowest free handle, which keeps the doorbell bitmap compact.
  std::optional<uint32_t> Add(T* object) {
    const std::scoped_lock lock(mutex_);
    while (lowest_free_ < objects_.size() && objects_[lowest_free_] != nullptr) ++lowest_free_;
    if (lowest_free_ == objects_.size()) return std::nullopt;
    objects_[lowest_free_] = object;
    return lowest_free_;
  }

  void Remove(uint32_t handle) {
    const std::scoped_lock lock(mutex_);
    objects_[handle] = nullptr;
    if (handle < lowest_free_) lowest_free_ = handle;
  }

  void ResetLockInChild() { mutex_.Reset(); }

 private:
  std::array<T*, abi::kMaxQpHandles> objects_{};
  uint32_t lowest_free_ = 0;
  Mutex mutex_;
};

inline constinit HandleTable<Qp> queue_pairs;
inline constinit HandleTable<Cq> completion_queues;

}  // namespace freeflow::ffl
