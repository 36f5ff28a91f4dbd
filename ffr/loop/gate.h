// Lets the router's main thread stop a shard's thread between two polls, and use what that owns.
// Neither starves the other: the shard polls at least once between two stops.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace freeflow::router {

class Gate {
 public:
  // For the shard's thread, which is inside except while it sleeps.
  void Enter() { mutex_.lock(); }
  void Leave() { mutex_.unlock(); }
  // After each poll. True if it has been stopped here.
  bool Offer() {
    poll_is_owed_ = false;
    if (!wanted_.load(std::memory_order_relaxed)) return false;
    std::unique_lock lock(mutex_, std::adopt_lock);
    changed_.notify_all();
    changed_.wait(lock, [this] { return poll_is_owed_; });
    lock.release();
    return true;
  }

  // For the main thread, in this order. It asks at all gates first, so that it waits for all at
  // once. After Open(), it wakes the shard's thread.
  void Ask() { wanted_ = true; }
  void Close() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !poll_is_owed_; });
    lock.release();
  }
  void Open() {
    wanted_ = false;
    poll_is_owed_ = true;
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> wanted_ = false;
  bool poll_is_owed_ = false;
};

}  // namespace freeflow::router
