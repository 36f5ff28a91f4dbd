// The commands about the device and its ports. The figures are those of a ConnectX-6.
#include <rdma/mlx5-abi.h>

#include "tests/mlx5/card/command.h"

namespace freeflow::model {
namespace {

int GetContext(Command& command) {
  command.Read<ib_uverbs_get_context>();
  const auto request = command.Read<mlx5_ib_alloc_ucontext_req_v2>();
  if ((request.flags & MLX5_IB_ALLOC_UCTX_DEVX) != 0) return EOPNOTSUPP;
  Context& context = command.context;
  context.events = command.make_file(sizeof(ib_uverbs_async_event_desc));
  return command.Reply(
      ib_uverbs_get_context_resp{static_cast<uint32_t>(context.events->descriptor), 16},
      mlx5_ib_alloc_ucontext_resp{
          .qp_tab_size = 1 << 18,
          .bf_reg_size = kRegisterBytes,
          .tot_bfregs = request.total_num_bfregs,
          .cache_line_size = 64,
          .max_sq_desc_sz = 1024,
          .max_rq_desc_sz = 512,
          .max_send_wqebb = 32768,
          .max_recv_wr = 32768,
          .max_srq_recv_wr = 32768,
          .num_ports = static_cast<uint16_t>(context.card->state().ports.size()),
          .response_length = sizeof(mlx5_ib_alloc_ucontext_resp),
          .cqe_version = 1,
          .cmds_supp_uhw =
              MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH});
}

int QueryDevice(Command& command) {
  const CardState& card = command.context.card->state();
  const ib_uverbs_query_device_resp base{
      .fw_ver = uint64_t{20} << 32 | 36 << 16 | 1010,
      .node_guid = htobe64(card.guid),
      .sys_image_guid = htobe64(card.guid),
      .max_mr_size = UINT64_MAX,
      .page_size_cap = ~uint64_t{4095},
      .vendor_id = 0x02c9,
      .vendor_part_id = 4123,
      .max_qp = 1 << 17,
      .max_qp_wr = 32768,
      .device_cap_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                          IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT,
      .max_sge = 30,
      .max_sge_rd = 30,
      .max_cq = 1 << 24,
      .max_cqe = (1 << 22) - 1,
      .max_mr = 1 << 24,
      .max_pd = 1 << 23,
      .max_qp_rd_atom = 16,
      .max_res_rd_atom = 1 << 21,
      .max_qp_init_rd_atom = 16,
      .atomic_cap = IBV_ATOMIC_HCA,
      .max_mw = 1 << 24,
      .max_ah = INT32_MAX,
      .max_srq = 1 << 23,
      .max_srq_wr = 32767,
      .max_srq_sge = 31,
      .max_pkeys = 128,
      .local_ca_ack_delay = 16,
      .phys_port_cnt = static_cast<uint8_t>(card.ports.size())};
  return command.Reply(
      ib_uverbs_ex_query_device_resp{.base = base,
                                     .response_length = sizeof(ib_uverbs_ex_query_device_resp)},
      mlx5_ib_query_device_resp{.response_length = sizeof(mlx5_ib_query_device_resp),
                                .packet_pacing_caps = {1, 200'000'000, 1 << IBV_QPT_RAW_PACKET}});
}

int QueryPort(Command& command) {
  const Card& card = *command.context.card;
  const Port* port = card.FindPort(command.Read<ib_uverbs_query_port>().port_num);
  if (port == nullptr) return EINVAL;
  const bool infiniband = card.state().infiniband;
  constexpr uint8_t kFourLanes = 2;
  return command.Reply(ib_uverbs_query_port_resp{
      .max_msg_sz = 1 << 30,
      .gid_tbl_len = 16,
      .pkey_tbl_len = static_cast<uint16_t>(port->pkeys.size()),
      .lid = static_cast<uint16_t>(infiniband ? port->link_address : 0),
      .state = static_cast<uint8_t>(port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN),
      .max_mtu = IBV_MTU_4096,
      .active_mtu = port->mtu,
      .active_width = kFourLanes,
      .active_speed = card.state().lane_speed,
      .link_layer =
          static_cast<uint8_t>(infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET),
      .flags = static_cast<uint8_t>(infiniband ? 0 : IBV_QPF_GRH_REQUIRED)});
}

}  // namespace

Handlers DeviceHandlers() {
  return {{IB_USER_VERBS_CMD_GET_CONTEXT, GetContext},
          {IB_USER_VERBS_CMD_QUERY_DEVICE, QueryDevice},
          {IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE, QueryDevice},
          {IB_USER_VERBS_CMD_QUERY_PORT, QueryPort}};
}

}  // namespace freeflow::model
