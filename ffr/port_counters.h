// Keeps the port counters in containers' sysfs trees current. The janitor writes the files.
#pragma once

#include <atomic>
#include <memory>

#include "ffr/containers.h"

namespace freeflow::router {

class PortCounters {
 public:
  PortCounters(Shard& shard, const Containers& containers, Janitor& janitor)
      : shard_(shard), containers_(containers), janitor_(janitor) {}

  // Returns when to call it again, if the shard is not polled before.
  Time Refresh(Time now);

 private:
  Shard& shard_;
  const Containers& containers_;
  Janitor& janitor_;
  Time next_{};
  std::shared_ptr<std::atomic<bool>> writing_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace freeflow::router
