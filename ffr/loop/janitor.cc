#include "ffr/loop/janitor.h"

namespace freeflow::router {

Janitor::Janitor() : thread_([this] { Work(); }) {}

Janitor::~Janitor() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Janitor::Take(std::shared_ptr<void> object) {
  {
    const std::lock_guard lock(mutex_);
    objects_.push_back(std::move(object));
  }
  changed_.notify_one();
}

void Janitor::Work() {
  for (;;) {
    std::vector<std::shared_ptr<void>> objects;  // destroyed after the lock is released
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !objects_.empty(); });
    if (objects_.empty()) return;
    objects.swap(objects_);
  }
}

}  // namespace freeflow::router
