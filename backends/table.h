// The backends that `--nic` can name.
#pragma once

#include "backends/interface/backend.h"

namespace freeflow::backend {

inline constexpr const char* kDefaultNic = "soft";

// What `--nic` says: BACKEND[:SELECTOR].
struct NicName {
  static Result<NicName> Parse(const std::string& text);

  const Backend* backend;
  std::string selector;
};

}  // namespace freeflow::backend
