#include "ffr/admin/protocol.h"

#include <algorithm>

namespace freeflow::admin {

std::optional<Mode> ParseMode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) return std::nullopt;
  return static_cast<Mode>(found - kModeNames.begin());
}

}  // namespace freeflow::admin
