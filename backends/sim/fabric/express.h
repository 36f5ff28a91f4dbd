// Carries the ACKs of schemes that have one for each packet, at the cost of one event in place of
// two for each hop. They go first at every port, so their delay can be worked out as they leave:
// each port's state at that moment stands for its state when the ACK gets there.
#pragma once

#include <vector>

#include "backends/sim/fabric/port.h"

namespace freeflow::roce {

// It serves one direction of one connection, so its packets keep their order.
class Express {
 public:
  explicit Express(Network& network) : network_(network) {}

  void Send(Packet& packet);

 private:
  Network& network_;
  uint64_t routes_version_ = 0;
  std::vector<Port*> path_;
  Picos last_arrival_{};
};

}  // namespace freeflow::roce
