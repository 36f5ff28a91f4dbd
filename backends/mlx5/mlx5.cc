#include "backends/mlx5/mlx5.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>

#include "backends/mlx5/create_qp.h"
#include "backends/mlx5/lender.h"
#include "backends/mlx5/solicited_cq.h"
#include "backends/verbs/backend.h"

namespace freeflow::mlx5 {
namespace {

using enum backend::Finding::Level;

// The ConnectX-3 and older cards, which mlx4 drives, have lower numbers than the Connect-IB.
bool IsConnectX(const verbs::DeviceAttributes& device) {
  constexpr uint32_t kMellanox = 0x02c9;
  constexpr uint32_t kConnectIb = 4113;
  return device.attributes.orig_attr.vendor_id == kMellanox &&
         device.attributes.orig_attr.vendor_part_id >= kConnectIb;
}

}  // namespace

verbs::Choice Choose(const verbs::HostAttributes& host, const verbs::Selector& selector) {
  verbs::Choice choice = verbs::ChooseAny(
      host, selector,
      {"ConnectX", IsConnectX, "run `modprobe mlx5_ib`, and install ibverbs-providers"});
  if (!choice.config) return choice;
  verbs::Config& config = *choice.config;
  const verbs::DeviceAttributes& device = AttributesOfDevice(host, config);
  config.create_qp = CreateQp;
  config.create_cq = MakeSolicitedCq;
  config.open_lender = OpenLender;
  config.pacing = device.attributes.packet_pacing_caps;
  // Never unasked: programs poll on a message's last byte, which could then come first.
  config.relaxed_ordering = true;
  const verbs::PortAttributes& port =
      *std::ranges::find(device.ports, config.port, &verbs::PortAttributes::number);
  config.place = device.place;
  config.place.rate = port.rate;
  config.capabilities.active_speed = port.attributes.active_speed;
  config.capabilities.active_width = port.attributes.active_width;
  // A WRITE then fits two of the card's 64-byte blocks, with its control and address segments.
  config.capabilities.eager_inline_bytes =
      128 - sizeof(mlx5_wqe_ctrl_seg) - sizeof(mlx5_wqe_raddr_seg) - sizeof(mlx5_wqe_inl_data_seg);
  choice.findings.push_back({"numa", kOk,
                             config.place.local_cpus.empty()
                                 ? "the card has no node"
                                 : "the card is near CPUs " + config.place.local_cpus});
  choice.findings.push_back({"pacing", kOk,
                             ibv_is_qpt_supported(config.pacing.supported_qpts, IBV_QPT_RC) != 0
                                 ? "the card can limit an RC QP's rate"
                                 : "the card limits no RC QP's rate"});
  return choice;
}

constexpr char kName[] = "mlx5";
const backend::Backend kBackend = verbs::MakeBackend<kName, Choose>("mlx5:DEV[:PORT[:GID_INDEX]]");

}  // namespace freeflow::mlx5
