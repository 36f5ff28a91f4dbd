// What the device says of itself.
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

constexpr uint8_t kLinkDisabled = 3;
constexpr uint8_t kLinkUp = 5;
constexpr uint64_t kAtomicWriteCapability = uint64_t{1} << 40;  // older headers lack it

ib_uverbs_query_device_resp Describe(const Context& context) {
  const abi::Limits& limits = context.limits;
  ib_uverbs_query_device_resp device{};
  std::memcpy(&device.node_guid, context.address.NodeGuid(context.rail).data(),
              sizeof device.node_guid);
  device.sys_image_guid = device.node_guid;
  device.fw_ver = uint64_t{abi::kProtocolVersion} << 32;
  device.vendor_id = 0xffffff;  // none, as SoftRoCE has it
  device.max_mr_size = limits.registered_bytes;
  device.page_size_cap = kPageSize;
  device.device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                            IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_UD_AV_PORT_ENFORCE;
  if (limits.windows != 0)
    device.device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  device.atomic_cap = limits.atomics != 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  device.max_pd = limits.pds;
  device.max_mr = limits.regions;
  device.max_cq = limits.cqs;
  device.max_cqe = limits.cq_entries;
  device.max_qp = limits.qps;
  device.max_qp_wr = limits.queue_depth;
  device.max_sge = device.max_sge_rd = limits.sges;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = limits.reads_in_flight;
  device.max_res_rd_atom = limits.reads_in_flight * limits.qps;
  device.max_mw = limits.windows;
  device.max_ah = kMaxAddressHandles;
  device.max_srq = limits.srqs;
  device.max_srq_wr = limits.queue_depth;
  device.max_srq_sge = limits.sges;
  device.max_mcast_grp = device.max_total_mcast_qp_attach = limits.memberships;
  device.max_mcast_qp_attach = limits.members_per_group;
  device.max_pkeys = 1;
  device.local_ca_ack_delay = 15;
  device.phys_port_cnt = 1;
  return device;
}

}  // namespace

int GetContext(const Command& command) {
  Context& context = command.context;
  const std::scoped_lock lock(context.mutex);
  if (std::exchange(context.async_end_given, true)) return EINVAL;
  return command.Respond(ib_uverbs_get_context_resp{
      .async_fd = static_cast<uint32_t>(context.channels.at(abi::kAsyncChannel).reading_end()),
      .num_comp_vectors = kCompletionVectors});
}

int QueryDevice(const Command& command) {
  return command.context.router_gone ? EIO : command.Respond(Describe(command.context));
}

int QueryDeviceExtended(const Command& command) {
  if (command.context.router_gone) return EIO;
  ib_uverbs_ex_query_device_resp device{};
  const ib_uverbs_query_device_resp base = Describe(command.context);
  device.base = base;
  device.device_cap_flags_ex = base.device_cap_flags | kAtomicWriteCapability;
  device.response_length = std::min(sizeof device, command.response.size());
  return command.Respond(device);
}

int QueryPort(const Command& command) {
  if (command.context.router_gone) return EIO;
  if (command.Request<ib_uverbs_query_port>().port_num != abi::kPort) return EINVAL;
  const bool down = command.context.page->port_down != 0;
  return command.Respond(ib_uverbs_query_port_resp{
      .port_cap_flags = IBV_PORT_IP_BASED_GIDS,
      .max_msg_sz = command.context.limits.message_bytes,
      .gid_tbl_len = abi::kGidTableSize,
      .pkey_tbl_len = 1,
      .lid = static_cast<uint16_t>(command.context.page->lid),
      .state = static_cast<uint8_t>(down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE),
      .max_mtu = abi::kMaxMtu,
      .active_mtu = abi::kMaxMtu,
      .max_vl_num = 1,
      .active_width = command.context.active_width,
      .active_speed = command.context.active_speed,
      .phys_state = down ? kLinkDisabled : kLinkUp,
      .link_layer = IBV_LINK_LAYER_ETHERNET,
      .flags = IBV_QPF_GRH_REQUIRED});
}

}  // namespace freeflow::ffl
