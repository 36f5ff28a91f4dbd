#include "ffr/container/container_spec.h"

#include <net/if.h>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/names/address_text.h"
#include "ffo/base/names/names.h"

namespace freeflow::router {

Result<Addresses> ReadAddresses(const admin::Readdress& request) {
  Addresses addresses;
  for (const std::string& text : request.addresses) {
    if (const auto address = ffo::ParseAddress(text)) addresses.Set(*address);
  }
  if (addresses == Addresses{} || request.interface.empty() ||
      request.interface.size() >= IF_NAMESIZE)
    return Failure{"the container's address or interface is malformed"};
  return addresses;
}

Result<ContainerSpec> ReadSpec(const admin::Join& request) {
  RETURN_IF_ERROR(ffo::CheckName("container", request.name));
  RETURN_IF_ERROR(ffo::CheckName("tenant", request.tenant));
  const Result<Addresses> addresses = ReadAddresses({request.addresses, request.interface});
  if (!addresses) return addresses.error();
  if (!admin::IsContainerId(request.id)) return Failure{"the container's id is malformed"};
  return ContainerSpec{.id = request.id,
                       .name = request.name,
                       .tenant = request.tenant,
                       .addresses = *addresses,
                       .interface = request.interface,
                       .own_network = request.own_network,
                       .vni = request.vni,
                       .attached = request.attached,
                       .claim = request.claim,
                       .confined = request.confined,
                       .virtual_machine = request.virtual_machine,
                       .rails = {request.rails},
                       .pod_namespace = request.pod_namespace,
                       .pod = request.pod};
}

Result<ContainerSpec> ReadSpec(const nlohmann::json& fields) {
  const Result<admin::Join> request = admin::Parse<admin::Join>(fields);
  return request ? ReadSpec(*request) : request.error();
}

nlohmann::json WriteSpec(const ContainerSpec& spec) {
  admin::Join request{.id = spec.id,
                      .claim = spec.claim,
                      .name = spec.name,
                      .tenant = spec.tenant,
                      .interface = spec.interface,
                      .own_network = spec.own_network,
                      .attached = spec.attached,
                      .vni = spec.vni,
                      .confined = spec.confined,
                      .virtual_machine = spec.virtual_machine,
                      .rails = spec.rails.bits,
                      .pod_namespace = spec.pod_namespace,
                      .pod = spec.pod};
  for (const std::optional<Gid>& address : {spec.addresses.ipv4, spec.addresses.ipv6}) {
    if (address) request.addresses.push_back(ffo::FormatAddress(*address));
  }
  return admin::FieldsOf(request);
}

}  // namespace freeflow::router
