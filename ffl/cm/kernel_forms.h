// RDMA-CM's addresses, routes and QP attributes, in the structures of the kernel's ABI.
#pragma once

#include <netinet/in.h>
// The kernel's header needs libc's to come first.
#include <rdma/rdma_user_cm.h>

#include <optional>

#include "ffl/cm/state.h"

namespace freeflow::ffl {

inline constexpr uint32_t kDatagramQkey = 0x01234567;  // RDMA_UDP_QKEY

// The structure holds an IPv4 address too. None for any other family.
std::optional<cm::Endpoint> FromKernel(const sockaddr_in6& address);
std::optional<cm::Endpoint> FromKernel(const __kernel_sockaddr_storage& address);
cm::Offer FromKernel(const rdma_ucm_conn_param& parameters);

ib_uverbs_ah_attr PathOf(const CmId& id, const Gid& to);
rdma_ucm_query_route_resp RouteOf(const CmId& id, const NodeGuid& guid);
// The same in parts. `as_gids` gives AF_IB addresses.
rdma_ucm_query_addr_resp AddressesOf(const CmId& id, const NodeGuid& guid, bool as_gids);
struct PathResponse {
  uint32_t num_paths;
  uint32_t reserved;
  ib_path_rec_data path;
};
PathResponse PathRecordOf(const CmId& id);
// What takes the ID's QP to that state. None if the ID does not know that yet.
std::optional<ib_uverbs_qp_attr> QpAttributesOf(const CmId& id, uint32_t state);

}  // namespace freeflow::ffl
