// Keeps the port counters in containers' sysfs trees current. The janitor writes the files.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "core/shard.h"
#include "ffr/loop/janitor.h"

namespace freeflow::router {

class PortCounters {
 public:
  PortCounters(Shard& shard, Janitor& janitor) : shard_(shard), janitor_(janitor) {}

  void Add(ContainerId id, std::string folder) { folders_[id] = std::move(folder); }
  void Remove(ContainerId id) { folders_.erase(id); }

  // Returns when to call it again, if the shard is not polled before.
  Time Refresh(Time now);

 private:
  Shard& shard_;
  Janitor& janitor_;
  std::map<ContainerId, std::string> folders_;
  Time next_{};
  std::shared_ptr<std::atomic<bool>> writing_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace freeflow::router
