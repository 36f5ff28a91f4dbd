// The backends that `--nic` can name.
#pragma once

#include "backends/interface/backend.h"

namespace freeflow::backend {

inline constexpr const char* kDefaultNic = "soft";

// One card of a host.
struct CardName {
  std::string Text() const {
    return std::string(backend->name) + (selector.empty() ? "" : ":") + selector;
  }

  const Backend* backend;
  std::string selector;
};

// What `--nic` says: BACKEND[:SELECTOR], and after commas more selectors of that backend.
struct NicName {
  static Result<NicName> Parse(const std::string& text);
  // By rail. It looks at the host's devices.
  Result<std::vector<CardName>> FindCards() const;

  const Backend* backend;
  std::vector<std::string> selectors;
};

}  // namespace freeflow::backend
