#include "ffl/cm/kernel_forms.h"

#include <endian.h>
#include <infiniband/ib.h>
#include <infiniband/sa.h>

#include <algorithm>
#include <cstring>

#include "core/types/addresses.h"

namespace freeflow::ffl {
namespace {

namespace bit = abi::qp_mask;

// These three are what the kernel's cma_resolve_iboe_route() gives a RoCE path.
constexpr uint8_t kHopLimit = 64;
constexpr uint8_t kPacketLifetime = 16;
constexpr uint8_t kExactly = 2;
constexpr uint8_t kRate100Gbps = 16;
constexpr uint8_t kMaxRetries = 7;

sockaddr_in6 ToKernel(const cm::Endpoint& endpoint) {
  sockaddr_in6 address{};
  const auto& bytes = endpoint.address.bytes;
  if (endpoint.address.IsIpv4()) {
    sockaddr_in ipv4{AF_INET, htons(endpoint.port)};
    std::memcpy(&ipv4.sin_addr, &bytes[12], sizeof ipv4.sin_addr);
    std::memcpy(&address, &ipv4, sizeof ipv4);
  } else if (endpoint.address != Gid{} || endpoint.port != 0) {
    address = {AF_INET6, htons(endpoint.port)};
    std::ranges::copy(bytes, address.sin6_addr.s6_addr);
  }
  return address;
}

// Returns its size.
uint16_t Put(const cm::Endpoint& endpoint, __kernel_sockaddr_storage& to) {
  const sockaddr_in6 address = ToKernel(endpoint);
  std::memcpy(&to, &address, sizeof address);
  if (address.sin6_family == AF_UNSPEC) return 0;
  return address.sin6_family == AF_INET ? sizeof(sockaddr_in) : sizeof address;
}

uint64_t ServiceIdOf(const CmId& id, uint16_t port) {
  return htobe64(uint64_t{Raw(id.space)} << 16 | port);
}

uint16_t PutGid(const Gid& gid, uint64_t service_id, __kernel_sockaddr_storage& to) {
  sockaddr_ib address{.sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid = service_id};
  std::memcpy(&address.sib_addr, gid.bytes.data(), gid.bytes.size());
  std::memcpy(&to, &address, sizeof address);
  return sizeof address;
}

}  // namespace

std::optional<cm::Endpoint> FromKernel(const __kernel_sockaddr_storage& address) {
  sockaddr_in6 start{};
  std::memcpy(&start, &address, sizeof start);
  return FromKernel(start);
}

std::optional<cm::Endpoint> FromKernel(const sockaddr_in6& address) {
  cm::Endpoint endpoint{.port = ntohs(address.sin6_port)};
  if (address.sin6_family == AF_INET6) {
    std::ranges::copy(address.sin6_addr.s6_addr, endpoint.address.bytes.begin());
    return endpoint;
  }
  if (address.sin6_family != AF_INET) return std::nullopt;
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &address, sizeof ipv4);
  endpoint.address = Gid::FromIpv4(ntohl(ipv4.sin_addr.s_addr));
  return endpoint;
}

cm::Offer FromKernel(const rdma_ucm_conn_param& parameters) {
  cm::Offer offer{.qpn = parameters.qp_num & 0xffffff,
                  .qkey = parameters.qkey,
                  .responder_resources = parameters.responder_resources,
                  .initiator_depth = parameters.initiator_depth,
                  .flow_control = parameters.flow_control,
                  .retry_count = std::min(parameters.retry_count, kMaxRetries),
                  .rnr_retry = std::min(parameters.rnr_retry_count, kMaxRetries),
                  .srq = parameters.srq,
                  .data_bytes = parameters.private_data_len};
  std::copy_n(parameters.private_data, offer.data.size(), offer.data.begin());
  return offer;
}

ib_uverbs_ah_attr PathOf(const CmId& id, const Gid& to) {
  ib_uverbs_ah_attr path{
      .grh = {.sgid_index = id.view.own_gid.IsIpv4() ? uint8_t{1} : Addresses::kIpv6Index,
              .hop_limit = kHopLimit,
              .traffic_class = id.traffic_class},
      .is_global = 1,
      .port_num = abi::kPort};
  std::ranges::copy(to.bytes, path.grh.dgid);
  return path;
}

rdma_ucm_query_route_resp RouteOf(const CmId& id, const NodeGuid& guid) {
  const abi::CmView& view = id.view;
  rdma_ucm_query_route_resp route{.src_addr = ToKernel(view.source),
                                  .dst_addr = ToKernel(view.destination),
                                  .num_paths = view.has_route ? 1U : 0U,
                                  .ibdev_index = UINT32_MAX};
  if (!view.on_device) return route;
  std::memcpy(&route.node_guid, guid.data(), sizeof route.node_guid);
  route.port_num = abi::kPort;
  ib_user_path_rec& path = route.ib_route[0];
  path = {.reversible = 1,
          .mtu = abi::kMaxMtu,
          .pkey = 0xffff,
          .hop_limit = kHopLimit,
          .traffic_class = id.traffic_class,
          .numb_path = 1,
          .mtu_selector = kExactly,
          .rate_selector = kExactly,
          .rate = kRate100Gbps,
          .packet_life_time_selector = kExactly,
          .packet_life_time = kPacketLifetime};
  std::ranges::copy(view.own_gid.bytes, path.sgid);
  std::ranges::copy(view.peer_gid.bytes, path.dgid);
  return route;
}

// As the kernel's ucma_query_addr() and ucma_query_gid() have them.
rdma_ucm_query_addr_resp AddressesOf(const CmId& id, const NodeGuid& guid, bool as_gids) {
  const abi::CmView& view = id.view;
  rdma_ucm_query_addr_resp response{.ibdev_index = UINT32_MAX};
  response.src_size =
      as_gids ? PutGid(view.own_gid, ServiceIdOf(id, view.source.port), response.src_addr)
              : Put(view.source, response.src_addr);
  response.dst_size =
      as_gids ? PutGid(view.peer_gid, ServiceIdOf(id, view.destination.port), response.dst_addr)
              : Put(view.destination, response.dst_addr);
  if (!view.on_device) return response;
  std::memcpy(&response.node_guid, guid.data(), sizeof response.node_guid);
  response.port_num = abi::kPort;
  response.pkey = 0xffff;
  return response;
}

PathResponse PathRecordOf(const CmId& id) {
  constexpr uint8_t kReversibleAndOnePath = 0x81;
  constexpr uint8_t kSelected = kExactly << 6;
  ibv_path_record record{.service_id = ServiceIdOf(id, id.view.destination.port),
                         .flowlabel_hoplimit = htobe32(kHopLimit),
                         .tclass = id.traffic_class,
                         .reversible_numpath = kReversibleAndOnePath,
                         .pkey = 0xffff,
                         .mtu = kSelected | abi::kMaxMtu,
                         .rate = kSelected | kRate100Gbps,
                         .packetlifetime = kSelected | kPacketLifetime};
  std::ranges::copy(id.view.own_gid.bytes, record.sgid.raw);
  std::ranges::copy(id.view.peer_gid.bytes, record.dgid.raw);
  PathResponse response{
      id.view.has_route ? 1U : 0U, 0, {IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL}};
  static_assert(sizeof record == sizeof response.path.path_rec);
  std::memcpy(response.path.path_rec, &record, sizeof record);
  return response;
}

// As the kernel's ib_cm_init_qp_attr() has them. Sequence numbers are the routers' business.
std::optional<ib_uverbs_qp_attr> QpAttributesOf(const CmId& id, uint32_t state) {
  if (!id.view.on_device) return std::nullopt;
  ib_uverbs_qp_attr attributes{.qp_attr_mask = bit::kState, .qp_state = state};
  if (state == Raw(QpState::kInit) || id.IsDatagram() || !id.terms) {
    attributes.qp_attr_mask |=
        bit::kPkeyIndex | bit::kPort | (id.IsDatagram() ? bit::kQkey : bit::kAccess);
    attributes.port_num = abi::kPort;
    attributes.qkey = id.IsDatagram() ? kDatagramQkey : 0;
    if (id.terms && !id.IsDatagram()) {
      attributes.qp_access_flags =
          access_flag::kRemoteWrite | (id.terms->responder_resources != 0
                                           ? access_flag::kRemoteRead | access_flag::kRemoteAtomic
                                           : 0);
    }
    return attributes;
  }
  const CmTerms& terms = *id.terms;
  const bool reliable = id.type == QpType::kRc;
  if (!terms.peer_qpn) return std::nullopt;
  if (state == Raw(QpState::kReadyToReceive)) {
    attributes.qp_attr_mask |= bit::kPath | bit::kPathMtu | bit::kPeerQpn | bit::kReceivePsn |
                               (reliable ? bit::kMaxIncomingReads | bit::kMinRnrTimer : 0);
    attributes.ah_attr = PathOf(id, id.view.peer_gid);
    attributes.path_mtu = abi::kMaxMtu;
    attributes.dest_qp_num = *terms.peer_qpn;
    attributes.max_dest_rd_atomic = terms.responder_resources;
    return attributes;
  }
  if (state != Raw(QpState::kReadyToSend)) return std::nullopt;
  attributes.qp_attr_mask |=
      bit::kSendPsn |
      (reliable ? bit::kTimeout | bit::kRetryCount | bit::kRnrRetry | bit::kMaxOutgoingReads : 0);
  attributes.timeout = id.ack_timeout.value_or(kPacketLifetime + 1);
  attributes.retry_cnt = terms.retry_count;
  attributes.rnr_retry = terms.rnr_retry;
  attributes.max_rd_atomic = terms.initiator_depth;
  return attributes;
}

}  // namespace freeflow::ffl
