// Waits for descriptors and calls their handlers.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/types/clock.h"
#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

inline Time Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

class EventLoop {
 public:
  // Owns a descriptor and its place in the loop. A handler may destroy any Watch, its own too.
  class Watch {
   public:
    Watch(EventLoop& loop, os::UniqueFd fd, uint64_t id);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    int fd() const { return fd_.get(); }
    // Whether the handler is also called while the descriptor is writable.
    void WatchForRoom(bool wanted);
    void SetHandler(std::function<void()> handler);
    // Takes the descriptor out of the loop.
    os::UniqueFd Release();

   private:
    EventLoop& loop_;
    os::UniqueFd fd_;
    uint64_t id_;
    bool watches_for_room_ = false;
  };

  static Result<std::unique_ptr<EventLoop>> Create();

  // Calls `handler` while `fd` is readable or hung up. Null if the kernel refuses.
  std::unique_ptr<Watch> Add(os::UniqueFd fd, std::function<void()> handler);
  // Calls `handler` after each write to an eventfd, which nobody then has to read.
  std::unique_ptr<Watch> AddEdges(os::UniqueFd fd, std::function<void()> handler);

  // Takes one connection from a listener. With no descriptor to spare it turns the connection away,
  // so that the caller neither hangs nor keeps the listener readable.
  // One that is turned away is sent `refusal` first.
  os::UniqueFd Accept(int listener, std::span<const std::byte> refusal = {});

  // Both collect the ready descriptors. The first does not wait, and is true if there are any. The
  // second may return early with none.
  bool Check() { return Collect(0); }
  void WaitUntil(Time deadline);
  void Dispatch();

  // Any thread may call these two. After Wake(), the present or the next wait ends at once.
  void Wake();
  // Also for a shard's callbacks, which must not call it back. Actions run in order.
  void Soon(std::function<void()> action);
  // True if there were any.
  bool RunSoon() {
    if (!has_soon_.load(std::memory_order_relaxed)) return false;
    RunAllSoon();
    return true;
  }

  // Owns an object until it is let go, or until the loop ends. Any thread may call these too.
  void Keep(std::shared_ptr<void> object);
  void LetGo(const std::shared_ptr<void>& object);

 private:
  EventLoop(os::UniqueFd epoll, os::UniqueFd spare)
      : epoll_(std::move(epoll)), spare_(std::move(spare)) {}

  std::unique_ptr<Watch> Add(os::UniqueFd fd, uint32_t events, std::function<void()> handler);

  bool Collect(int timeout_ms);
  void RunAllSoon();

  os::UniqueFd epoll_;
  os::UniqueFd spare_;
  Time alarm_at_ = kNever;
  uint64_t last_id_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<std::function<void()>>> handlers_;
  std::array<epoll_event, 64> ready_{};
  int ready_count_ = 0;
  std::unique_ptr<Watch> alarm_;
  std::unique_ptr<Watch> bell_;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> has_soon_ = false;
  std::mutex soon_mutex_;
  std::vector<std::function<void()>> soon_;
  std::set<std::shared_ptr<void>> kept_;  // under that mutex too
};

}  // namespace freeflow::router
