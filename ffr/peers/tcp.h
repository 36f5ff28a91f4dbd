// TCP sockets between routers. None of them blocks.
#pragma once

#include "core/types/clock.h"
#include "core/types/ids.h"
#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

Result<os::UniqueFd> ListenAt(NodeId node);
// It may still be connecting.
Result<os::UniqueFd> ConnectTo(NodeId node);
void TuneForRouters(int socket);
bool IsEstablished(int socket);

// Notices a connection whose bytes are not getting through. TCP doubles its wait after each loss,
// so when the network is back, a new connection is much sooner than the old one's next try.
class StallWatch {
 public:
  void OnWrite() { may_wait_ = true; }
  // Call it at short intervals.
  bool IsStalled(int socket, Time now);

 private:
  bool may_wait_ = false;
  Time waiting_since_ = kNever;
};

}  // namespace freeflow::router
