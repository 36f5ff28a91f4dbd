// The library's side of the objects on the data path, and the tables that find each by the handle
// in its libibverbs structure.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "core/abi/ring_writer.h"
#include "ffl/card/card_context.h"
#include "ffl/device/event_channel.h"
#include "ffl/direct/direct_context.h"
#include "ffl/router/ring_memory.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

struct Context;

struct Cq {
  SpinLock lock;
  abi::CompletionRingReader ring;
  std::atomic<uint32_t> empty_polls{0};
  std::atomic<bool> was_drained_unarmed{false};  // at its last empty poll since it was last armed
  const abi::WorkCompletion* current = nullptr;  // between ibv_start_poll() and ibv_end_poll()
  Context* context = nullptr;
  abi::CqHeader* header = nullptr;
  direct::Completions* direct = nullptr;  // if it is set, it reads the ring
  abi::WorkCompletion taken{};            // from there, as `current`
  uint32_t own_events = 0;                // that the library has raised

  ibv_cq* program_cq = nullptr;
  CqHandle handle{};
  std::optional<ChannelHandle> channel;
  RingMemory::Block memory;
  RingMemory::Block resized;  // the slots, after a resize

  // Once the router has gone (recovery.h).
  uint32_t produced = 0;
  std::atomic<bool> owes_flushes{false};
};

// The requests between ibv_wr_start() and ibv_wr_complete().
struct SendBatch {
  uint32_t count = 0;
  int error = 0;
  abi::SendWqe* last = nullptr;
  std::byte* data = nullptr;  // where the last one's data goes; null if it takes none
};

struct Qp {
  SpinLock send_lock;
  std::atomic<QpState> state{QpState::kReset};  // as last set by the program
  QpHandle handle{};
  abi::WorkRingWriter<abi::SendWqe> sends;
  Context* context = nullptr;
  abi::QpHeader* header = nullptr;
  abi::QpCapacity capacity{};
  QpType type{};
  PdHandle pd{};
  SendBatch batch;
  direct::DirectQp* direct = nullptr;
  card::LentQp* lent = nullptr;

  ibv_qp* program_qp = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  VirtualQpn qpn{};
  bool signal_all = false;
  bool has_srq = false;
  bool was_connected = false;
  RingMemory::Block memory;

  SpinLock receive_lock;
  abi::WorkRingWriter<abi::ReceiveWqe> receives;
  direct::Offers* offers = nullptr;
};

struct Srq {
  SpinLock lock;
  abi::WorkRingWriter<abi::ReceiveWqe> receives;
  Context* context = nullptr;
  abi::QpHeader* header = nullptr;
  SrqHandle handle{};
  uint32_t sges = 0;
  direct::Offers* offers = nullptr;

  ibv_srq* program_srq = nullptr;
  RingMemory::Block memory;
  RingMemory::Block resized;  // the slots, after a resize
};

struct AddressHandle {
  abi::Path path;
  PdHandle pd;
};

inline constexpr uint32_t kMaxAddressHandles = 262144;

// Handles are unique in the process, so the data path finds an object at once.
template <typename T, uint32_t kEnd, uint32_t kFirst = 0>
class HandleTable {
 public:
  // By the program's structure. Hardware providers do not read its handle when they post or poll,
  // so a damaged one must neither crash nor lead to another object.
  template <typename Programs>
  [[gnu::always_inline]] T& Of(const Programs* owner) const {
    const Entry& entry = entries_[owner->handle % entries_.size()];
    return entry.owner == owner ? *entry.object : Search(owner);
  }

  // The lowest free handle, which keeps the doorbell bitmap compact.
  std::optional<uint32_t> Add(T* object, uint64_t owner) {
    const std::scoped_lock lock(mutex_);
    lowest_free_ = std::max(lowest_free_, kFirst);
    while (lowest_free_ < kEnd && entries_[lowest_free_].object != nullptr) ++lowest_free_;
    if (lowest_free_ == kEnd) return std::nullopt;
    entries_[lowest_free_] = {PointerTo<void>(owner), object};
    return lowest_free_;
  }

  void Remove(uint32_t handle) {
    const std::scoped_lock lock(mutex_);
    entries_[handle] = {};
    if (handle < lowest_free_) lowest_free_ = handle;
  }

  void ResetLockInChild() { mutex_.Reset(); }

 private:
  struct Entry {
    const void* owner;
    T* object;
  };

  // To use an object that has been destroyed is a crash with any provider.
  [[gnu::noinline, gnu::cold]] T& Search(const void* owner) const {
    const auto found = std::ranges::find(entries_, owner, &Entry::owner);
    if (found == entries_.end()) std::abort();
    return *found->object;
  }

  std::array<Entry, std::bit_ceil(kEnd)> entries_{};  // a power of two, so that Of() only masks
  uint32_t lowest_free_ = 0;
  Mutex mutex_;
};

inline constinit HandleTable<Qp, abi::kMaxQpHandles> queue_pairs;
inline constinit HandleTable<Cq, 2 * abi::Limits{}.cqs> completion_queues;
inline constinit HandleTable<Srq, abi::kMaxSrqHandles, 1> shared_queues;
inline constinit HandleTable<AddressHandle, kMaxAddressHandles> address_handles;

}  // namespace freeflow::ffl
