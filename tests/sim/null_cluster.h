// One core over backends/verbs and the null device.
#pragma once

#include "backends/verbs/verbs_nic.h"
#include "tests/nic/null_device.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {

struct NullCluster : Cluster {
  explicit NullCluster(const verbs::Plan& plan = NullDevice::Plan())
      : Cluster(1, 1, [&](soft::Fabric& /*fabric*/, uint32_t /*port*/) {
          return std::get<0>(verbs::Open(plan));
        }) {
    real_time = true;
  }
};

}  // namespace freeflow::test
