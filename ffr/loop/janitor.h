// A thread for tasks that can take long, such as unmapping gigabytes or closing a file of a
// container's choosing, so that the data path never waits for it.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace freeflow::router {

class Janitor {
 public:
  Janitor();
  // Finishes what it was given.
  ~Janitor();
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;

  // Runs the destructor of `object` on the janitor's thread.
  template <typename T>
  void Discard(T object) {
    Take(std::make_shared<T>(std::move(object)));
  }

  void Do(std::function<void()> task) {
    Take({nullptr, [task = std::move(task)](void* /*nothing*/) { task(); }});
  }

 private:
  void Take(std::shared_ptr<void> object);
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<void>> objects_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace freeflow::router
