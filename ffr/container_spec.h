// What the router is told of a container, and its form in the admin protocol.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "core/addresses.h"
#include "ffr/os/result.h"

namespace freeflow::router {

struct ContainerSpec {
  std::string id;  // names the folder, and is the container's secret
  std::string name;
  std::string tenant;
  Addresses addresses;
  std::string interface;
  bool own_network = false;  // otherwise it shares its addresses with others like it
  uint32_t vni = 0;          // of its tenant's network between hosts
  bool attached = false;     // an engine runs it (ffr/admin/attachment.h)
  std::string claim;         // the file that its supervisor keeps locked, if it has named one
};

os::Result<ContainerSpec> ReadSpec(const nlohmann::json& request);
// Only the addresses and the interface.
os::MaybeFailure ReadAddresses(const nlohmann::json& request, ContainerSpec& spec);
nlohmann::json WriteSpec(const ContainerSpec& spec);

}  // namespace freeflow::router
