// A NIC on a real verbs device, through libibverbs. The device reads and writes programs' own
// pages, and each virtual PD is a physical one.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "backends/verbs/plan.h"

namespace freeflow::verbs {

class VerbsNic : public nic::Nic {
 public:
  // The shard's thread watches these, and calls OnReadable() when one is.
  virtual std::vector<int> descriptors() const = 0;
  // Returns why the device can no longer be used, or null.
  virtual const char* OnReadable(int descriptor) = 0;
};

// The NIC, or why there is none.
std::variant<std::unique_ptr<VerbsNic>, std::string> Open(const Plan& plan);

}  // namespace freeflow::verbs
