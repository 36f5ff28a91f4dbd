// The physical CQs. Each queue reserves room for all its completions in one of them, so none can
// overflow. There are few, since each is larger than the last.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "backends/verbs/device_cq.h"

namespace freeflow::verbs {

class PooledCq {
 public:
  PooledCq(DeviceCq::Maker make, ibv_comp_channel* channel, uint32_t entries)
      : make_(make), channel_(channel), entries_(entries), room_(entries) {}

  // For a worker. Null if the device refuses.
  ibv_cq* Make();
  // Null until it is made.
  DeviceCq* get() const { return made_.load(std::memory_order_acquire); }
  uint32_t entries() const { return entries_; }

 private:
  friend class CqPool;

  DeviceCq::Maker make_;
  ibv_comp_channel* channel_;
  uint32_t entries_;
  uint32_t room_;
  bool armed_ = false;
  std::mutex mutex_;
  std::unique_ptr<DeviceCq> owned_;
  std::atomic<DeviceCq*> made_{nullptr};
};

// For the shard's thread.
class CqPool {
 public:
  struct Reservation {
    PooledCq* cq = nullptr;
    uint32_t entries = 0;
  };

  CqPool(DeviceCq::Maker make, ibv_comp_channel* channel, uint32_t max_entries)
      : make_(make), channel_(channel), max_entries_(max_entries) {}

  Reservation Reserve(uint32_t entries);
  static void Release(const Reservation& reservation) {
    reservation.cq->room_ += reservation.entries;
  }

  // Asks each CQ for an event. False if one was not armed: it may hold completions that make none.
  bool Arm();
  // The channel is readable.
  void TakeEvents();

  const std::vector<std::unique_ptr<PooledCq>>& all() const { return cqs_; }

 private:
  DeviceCq::Maker make_;
  ibv_comp_channel* channel_;
  uint32_t max_entries_;
  std::vector<std::unique_ptr<PooledCq>> cqs_;
};

}  // namespace freeflow::verbs
