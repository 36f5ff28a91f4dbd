// Threads for verbs that take long, such as pinning gigabytes or asking the firmware for a QP, so
// that the data path never waits for one.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace freeflow::verbs {

class Workers {
 public:
  // Several, so that one container's slow request does not hold up the others'.
  static constexpr int kThreads = 16;

  // What is to be done with the outcome, on the shard's thread.
  using Sequel = std::function<void()>;
  using Job = std::function<Sequel()>;

  Workers();
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  // An eventfd that counts up when there are sequels. Negative if it could not be made.
  int descriptor() const { return event_; }

  // Jobs run in any order.
  void Run(Job job);
  void RunSequels() {
    if (has_sequels_.load(std::memory_order_relaxed)) RunWaitingSequels();
  }

 private:
  void Work(const std::stop_token& stop);
  void RunWaitingSequels();

  int event_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  std::vector<Sequel> sequels_;
  std::atomic<bool> has_sequels_{false};
  std::vector<std::jthread> threads_;
};

}  // namespace freeflow::verbs
