// A device as its owner has published it, in the output of `ibv_devinfo -v`, with the addresses
// replaced; and variations on it.
#pragma once

#include <arpa/inet.h>

#include "backends/verbs/device/attributes.h"

namespace freeflow::test {

inline ibv_gid_entry GidEntry(uint32_t index, const char* text, ibv_gid_type type) {
  ibv_gid_entry entry{.gid_index = index, .port_num = 1, .gid_type = type};
  inet_pton(AF_INET6, text, entry.gid.raw);
  return entry;
}

// A bonded ConnectX-6 Dx on Ethernet, with firmware 22.36.1010.
inline verbs::DeviceAttributes ConnectX6OnEthernet() {
  verbs::DeviceAttributes device{"mlx5_bond_0"};
  device.attributes.orig_attr = {.fw_ver = "22.36.1010",
                                 .max_mr_size = UINT64_MAX,
                                 .vendor_id = 0x02c9,
                                 .vendor_part_id = 4125,
                                 .max_qp = 131072,
                                 .max_qp_wr = 32768,
                                 .device_cap_flags = 0xed721c36,
                                 .max_sge = 30,
                                 .max_sge_rd = 30,
                                 .max_cq = 16777216,
                                 .max_cqe = 4194303,
                                 .max_mr = 16777216,
                                 .max_pd = 8388608,
                                 .max_qp_rd_atom = 16,
                                 .max_qp_init_rd_atom = 16,
                                 .atomic_cap = IBV_ATOMIC_HCA,
                                 .max_mw = 16777216,
                                 .max_srq = 8388608,
                                 .max_srq_wr = 32767,
                                 .max_srq_sge = 31,
                                 .phys_port_cnt = 1};
  device.attributes.packet_pacing_caps = {1, 100'000'000, 1U << IBV_QPT_RAW_PACKET};
  device.ports = {
      {1,
       {.state = IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = 255,
        .max_msg_sz = 0x40000000,
        .link_layer = IBV_LINK_LAYER_ETHERNET},
       {GidEntry(0, "fe80::1", IBV_GID_TYPE_ROCE_V1), GidEntry(1, "fe80::1", IBV_GID_TYPE_ROCE_V2),
        GidEntry(2, "::ffff:192.0.2.3", IBV_GID_TYPE_ROCE_V1),
        GidEntry(3, "::ffff:192.0.2.3", IBV_GID_TYPE_ROCE_V2)}}};
  return device;
}

// Derived from it: a port that has no link and no address.
inline verbs::DeviceAttributes ConnectX6WithoutLink() {
  verbs::DeviceAttributes device = ConnectX6OnEthernet();
  device.name = "mlx5_1";
  device.ports[0].attributes.state = IBV_PORT_DOWN;
  device.ports[0].gids.resize(2);
  return device;
}

// Derived from it: a port on InfiniBand.
inline verbs::DeviceAttributes ConnectX6OnInfiniBand() {
  verbs::DeviceAttributes device = ConnectX6OnEthernet();
  device.name = "mlx5_2";
  device.ports[0].attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
  device.ports[0].attributes.lid = 12;
  device.ports[0].gids = {GidEntry(0, "fe80::2", IBV_GID_TYPE_IB)};
  return device;
}

}  // namespace freeflow::test
