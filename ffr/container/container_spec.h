// What the router is told of a container, and its form in the admin protocol.
#pragma once

#include <string>

#include "core/policy/grants.h"
#include "core/types/addresses.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::router {

struct ContainerSpec {
  std::string id;  // names the folder, and is the container's secret
  std::string name;
  std::string tenant;
  Addresses addresses;
  std::string interface;
  bool own_network = false;  // otherwise it shares its addresses with others like it
  uint32_t vni = 0;          // of its tenant's network between hosts
  bool attached = false;     // an engine runs it (ffr/protocol/attachment.h)
  std::string claim;         // the file that its supervisor keeps locked, if it has named one
  bool confined = false;     // see tools/freeflow/container/confinement.h
  bool virtual_machine = false;
  RailSet rails;
  // On Kubernetes.
  std::string pod_namespace;
  std::string pod;
};

Result<ContainerSpec> ReadSpec(const admin::Join& request);
// Of a container's record, or of a list that a handover carries.
Result<ContainerSpec> ReadSpec(const nlohmann::json& fields);
Result<Addresses> ReadAddresses(const admin::Readdress& request);
nlohmann::json WriteSpec(const ContainerSpec& spec);

}  // namespace freeflow::router
