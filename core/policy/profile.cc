#include "core/policy/profile.h"

#include <algorithm>

namespace freeflow {

std::string_view FindIsolation(std::span<const Profile> from, std::span<const Profile> to,
                               Protocol protocol, Port port) {
  for (const Profile& source : from) {
    const auto fits = [&](const Profile::Opening& opening) {
      return opening.protocol == protocol && opening.ports.Contains(port.value_or(0)) &&
             std::ranges::binary_search(source.tags, opening.tag);
    };
    for (const Profile& destination : to) {
      if (&source == &destination) continue;
      if (!source.egress_isolation.empty() && std::ranges::none_of(destination.egress, fits))
        return source.egress_isolation;
      if (!destination.ingress_isolation.empty() && std::ranges::none_of(destination.ingress, fits))
        return destination.ingress_isolation;
    }
  }
  return {};
}

}  // namespace freeflow
