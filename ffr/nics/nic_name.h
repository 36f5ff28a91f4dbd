// What `--nic` says: soft, or FAMILY[:DEVICE[:PORT[:GID_INDEX]]].
#pragma once

#include <string>

#include "backends/verbs/plan.h"
#include "ffr/os/result.h"

namespace freeflow::router {

struct NicName {
  static os::Result<NicName> Parse(const std::string& text);

  bool is_soft() const { return choose == nullptr; }
  // For any but soft.
  verbs::Choice Choose() const { return choose(verbs::Survey(), wish); }

  verbs::Choice (*choose)(const verbs::HostFacts&, const verbs::Wish&) = nullptr;
  verbs::Wish wish;
};

}  // namespace freeflow::router
