#include "ffr/container_spec.h"

#include <net/if.h>

#include "ffo/address_text.h"
#include "ffo/names.h"
#include "ffr/admin/protocol.h"
#include "ffr/json_fields.h"

namespace freeflow::router {

using nlohmann::json;

os::MaybeFailure ReadAddresses(const json& request, ContainerSpec& spec) {
  spec.addresses = {};
  for (const json& text : request.value("addresses", json())) {
    if (const auto address = ffo::ParseAddress(text.is_string() ? text : ""))
      spec.addresses.Set(*address);
  }
  spec.interface = Text(request, "interface");
  if (spec.addresses != Addresses{} && !spec.interface.empty() &&
      spec.interface.size() < IF_NAMESIZE)
    return std::nullopt;
  return os::Failure{"the container's address or interface is malformed"};
}

os::Result<ContainerSpec> ReadSpec(const json& request) {
  ContainerSpec spec{.id = Text(request, "id"),
                     .name = Text(request, "name"),
                     .tenant = Text(request, "tenant"),
                     .own_network = Has(request, "own_network", true),
                     .vni = static_cast<uint32_t>(Number(request, "vni")),
                     .attached = Has(request, "attached", true),
                     .claim = Text(request, "claim")};
  if (auto failure = ffo::CheckName("container", spec.name)) return *failure;
  if (auto failure = ffo::CheckName("tenant", spec.tenant)) return *failure;
  if (auto failure = ReadAddresses(request, spec)) return *failure;
  if (!admin::IsContainerId(spec.id)) return os::Failure{"the container's id is malformed"};
  return spec;
}

json WriteSpec(const ContainerSpec& spec) {
  json written = {{"id", spec.id},
                  {"name", spec.name},
                  {"tenant", spec.tenant},
                  {"interface", spec.interface},
                  {"own_network", spec.own_network},
                  {"vni", spec.vni},
                  {"attached", spec.attached},
                  {"claim", spec.claim}};
  for (const std::optional<Gid>& address : {spec.addresses.ipv4, spec.addresses.ipv6}) {
    if (address) written["addresses"].push_back(ffo::FormatAddress(*address));
  }
  return written;
}

}  // namespace freeflow::router
