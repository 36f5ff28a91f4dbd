// A container's mapping of a doorbell page keeps the device context alive, with its QPs, after the
// router has died. No rule would reach those QPs any more. So a process of its own, the keeper, has
// each lent device too, and destroys its QPs when the router goes.
#pragma once

#include <memory>
#include <mutex>

#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

// For any thread. It outlasts what Keep() returns.
class Keeper {
 public:
  // Until the result is dropped. The keeper has the context's lifeline too, so the library finds
  // the router gone only when the card has let go of its memory. Null if there can be no keeper.
  std::shared_ptr<void> Keep(int device, int lifeline);

 private:
  bool Start();

  std::mutex mutex_;
  os::UniqueFd socket_;
  uint64_t last_id_ = 0;
};

// The keeper's whole life. `driver` is as `enum rdma_driver_id`.
void RunKeeper(int socket, uint32_t driver);

}  // namespace freeflow::router
