// The keys in the store: format 1. ffo/client/records.proto has the records.
#pragma once

#include <fmt/format.h>

#include <string>

#include "core/types/ids.h"

namespace freeflow::ffo::keys {

inline constexpr const char* kFormatVersion = "1";

// Every orchestrator watches all that is under this.
inline constexpr const char* kState = "freeflow/state/";
inline constexpr const char* kFormat = "freeflow/state/format";
// Written to learn when a watch has caught up.
inline constexpr const char* kBarrier = "freeflow/state/barrier";
inline constexpr const char* kPolicy = "freeflow/state/policy";

// None of these has a lease: a host that is cut off still runs its containers.
inline constexpr const char* kHosts = "freeflow/state/hosts/";            // NODE: Host
inline constexpr const char* kUsage = "freeflow/state/usage/";            // NODE: Usage
inline constexpr const char* kContainers = "freeflow/state/containers/";  // TENANT/NAME: Container
inline constexpr const char* kAddresses = "freeflow/state/addresses/";    // TENANT/GID: Holder
inline constexpr const char* kMigrations = "freeflow/state/moves/";       // NODE/ID: Migration
inline constexpr const char* kTenants = "freeflow/state/tenants/";        // TENANT: Network
inline constexpr const char* kNetworks = "freeflow/state/networks/";      // VNI: a tenant's name

// NODE: Report, with the host's lease.
inline constexpr const char* kReports = "freeflow/reports/";

// A node is 12 hexadecimal digits, and a GID is 32.
inline std::string OfNode(std::string_view prefix, NodeId node) {
  return fmt::format("{}{:012x}", prefix, Raw(node));
}
inline std::string OfAddress(std::string_view tenant, const Gid& address) {
  return fmt::format("{}{}/{:02x}", kAddresses, tenant, fmt::join(address.bytes, ""));
}
inline std::string OfContainer(std::string_view tenant, std::string_view name) {
  return fmt::format("{}{}/{}", kContainers, tenant, name);
}
inline std::string OfMigration(NodeId source, std::string_view container_id) {
  return fmt::format("{}/{}", OfNode(kMigrations, source), container_id);
}

inline std::string OfNetwork(uint32_t vni) { return kNetworks + std::to_string(vni); }

inline bool BelongsToAContainer(std::string_view key) {
  return key.starts_with(kContainers) || key.starts_with(kAddresses) ||
         key.starts_with(kMigrations);
}

}  // namespace freeflow::ffo::keys
