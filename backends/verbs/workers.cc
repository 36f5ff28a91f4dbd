#include "backends/verbs/workers.h"

#include <sys/eventfd.h>
#include <unistd.h>

namespace freeflow::verbs {

Workers::Workers() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  threads_.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
}

Workers::~Workers() {
  threads_.clear();
  close(event_);
}

void Workers::Run(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
}

void Workers::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    Sequel sequel = job();
    lock.lock();
    sequels_.push_back(std::move(sequel));
    if (has_sequels_.exchange(true)) continue;
    // The shard's thread may preempt this one, and must then find the lock free.
    lock.unlock();
    eventfd_write(event_, 1);
    lock.lock();
  }
}

void Workers::RunWaitingSequels() {
  std::vector<Sequel> sequels;
  {
    const std::scoped_lock lock(mutex_);
    sequels.swap(sequels_);
    has_sequels_ = false;
  }
  for (const Sequel& sequel : sequels) sequel();
}

}  // namespace freeflow::verbs
