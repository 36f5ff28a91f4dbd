// The fast links inside servers, such as NVLink. They lose nothing and have no headers, and their
// switch cuts through. Connections take turns of one chunk on each link.
#pragma once

#include <memory>
#include <vector>

#include "backends/sim/fabric/port.h"
#include "sim/engine/carrier.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

class InnerLinks {
 public:
  struct Direction {
    roce::Link link;  // from `a` to `b`
    Picos free_at{};
    roce::Port::Counters counters;
  };

  InnerLinks(const Scenario& scenario, roce::Clock& clock);

  std::unique_ptr<Carrier> Open(uint32_t connection, Carrier::Listener& listener);
  // Two for each link, the host's first.
  const std::vector<Direction>& directions() const { return directions_; }

 private:
  const Scenario& scenario_;
  roce::Clock& clock_;
  std::vector<Direction> directions_;
};

}  // namespace freeflow::sim
