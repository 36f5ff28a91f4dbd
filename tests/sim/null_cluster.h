// One core over backends/verbs and the null device.
#pragma once

#include "backends/verbs/verbs_nic.h"
#include "tests/nic/null_device.h"
#include "tests/sim/scenario.h"

namespace freeflow::test {

struct NullCluster : Cluster {
  explicit NullCluster(const verbs::Config& config = NullDevice::Config())
      : Cluster(1, 1, [&](soft::Fabric& /*fabric*/, uint32_t /*port*/) {
          return std::move(*verbs::Open(config));
        }) {
    real_time = true;
  }
};

}  // namespace freeflow::test
