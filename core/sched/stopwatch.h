// The time during which at least one thing is so.
#pragma once

#include <cstdint>

#include "core/types/clock.h"

namespace freeflow {

class Stopwatch {
 public:
  void Start(Time now) {
    if (running_++ == 0) total_ -= now;
  }
  void Stop(Time now) {
    if (--running_ == 0) total_ += now;
  }
  Duration Read(Time now) const { return running_ == 0 ? total_ : total_ + now; }

 private:
  uint32_t running_ = 0;
  Duration total_{};
};

}  // namespace freeflow
