#include "tests/mlx5/card/wqes.h"

#include <algorithm>
#include <cstring>

#include "tests/mlx5/card/memory.h"

namespace freeflow::model {
namespace {

constexpr size_t kSegmentBytes = 16;

// A WQE may wrap around the end of its queue.
class WqeReader {
 public:
  WqeReader(std::span<const std::byte> queue, size_t start) : queue_(queue), start_(start) {}

  size_t position() const { return position_; }
  void Read(std::span<std::byte> bytes) {
    for (std::byte& byte : bytes) byte = queue_[(start_ + position_++) & (queue_.size() - 1)];
  }
  template <typename Segment>
  Segment Read() {
    std::array<std::byte, sizeof(Segment)> bytes;
    Read(bytes);
    Segment segment;
    std::memcpy(&segment, bytes.data(), sizeof segment);
    return segment;
  }
  template <typename Segment>
  Segment Peek() const {
    return WqeReader(*this).Read<Segment>();
  }

 private:
  std::span<const std::byte> queue_;
  size_t start_;
  size_t position_ = 0;
};

// A count of 0 means 2 GiB to the card.
Sge SgeOf(const mlx5_wqe_data_seg& segment) {
  const uint32_t count = be32toh(segment.byte_count);
  return {be64toh(segment.addr), count == 0 ? 1U << 31 : count, be32toh(segment.lkey)};
}

void ReadAddressVector(WqeReader& wqe, const Qp& qp, Send& send) {
  const auto vector = wqe.Read<mlx5_wqe_av>();
  const uint32_t route = be32toh(vector.grh_gid_fl);
  send.header.to_qpn = be32toh(vector.dqp_dct) & kPsnMask;
  send.header.qkey = be32toh(vector.key.qkey.qkey);
  send.path = {qp.run.attributes.port_num,
               static_cast<uint8_t>(route >> 20),
               true,
               {0, std::to_array(vector.rgid)}};
  if (qp.context->card->state().infiniband) {
    send.path.global = (route >> 30 & 1) != 0;
    send.path.to.link_address = be16toh(vector.rlid);
    return;
  }
  for (const uint8_t byte : vector.rmac)
    send.path.to.link_address = send.path.to.link_address << 8 | byte;
}

// The provider leaves whatever the mask does not name as an earlier WQE had it.
void ReadUmr(WqeReader& wqe, Send& send) {
  send.umr = wqe.Read<mlx5_wqe_umr_ctrl_seg>();
  const auto mkey = wqe.Read<mlx5_wqe_mkey_context_seg>();
  send.window = {.key = be32toh(mkey.qpn_mkey) & 0xff,
                 .is_free = (mkey.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0,
                 .qpn = be32toh(mkey.qpn_mkey) >> 8};
  if (send.umr.klm_octowords == 0) return;
  const auto klm = wqe.Read<mlx5_wqe_umr_klm_seg>();
  for (const auto& [bit, right] :
       {std::pair<int, uint32_t>{MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ,
                                 IBV_ACCESS_REMOTE_READ},
        {MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE},
        {MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC}})
    send.window.access |= (mkey.access_flags & bit) != 0 ? right : 0;
  send.window.start = be64toh(mkey.start_addr);
  send.window.length = be64toh(mkey.len);
  send.window.target = be64toh(klm.address);
  send.window.region_key = be32toh(klm.mkey);
}

void ReadOperands(WqeReader& wqe, Header& header) {
  const bool atomic =
      header.opcode == MLX5_OPCODE_ATOMIC_CS || header.opcode == MLX5_OPCODE_ATOMIC_FA;
  if (!atomic && header.opcode != MLX5_OPCODE_RDMA_READ &&
      header.opcode != MLX5_OPCODE_RDMA_WRITE && header.opcode != MLX5_OPCODE_RDMA_WRITE_IMM)
    return;
  const auto remote = wqe.Read<mlx5_wqe_raddr_seg>();
  header.address = be64toh(remote.raddr);
  header.rkey = be32toh(remote.rkey);
  if (!atomic) return;
  const auto operands = wqe.Read<mlx5_wqe_atomic_seg>();
  header.swap_or_add = be64toh(operands.swap_add);
  header.compare = be64toh(operands.compare);
}

void ReadData(WqeReader& wqe, size_t wqe_bytes, Send& send) {
  if (wqe.position() < wqe_bytes && (be32toh(wqe.Peek<uint32_t>()) & MLX5_INLINE_SEG) != 0) {
    send.inline_bytes.resize(
        std::min<size_t>(be32toh(wqe.Read<uint32_t>()) & ~MLX5_INLINE_SEG, wqe_bytes));
    wqe.Read(send.inline_bytes);
  } else {
    while (wqe.position() < wqe_bytes) send.sges.push_back(SgeOf(wqe.Read<mlx5_wqe_data_seg>()));
  }
  send.header.message_bytes =
      std::min<uint64_t>(send.inline_bytes.size() + LengthOf(send.sges), UINT32_MAX);
}

}  // namespace

std::optional<Send> TakeSend(Qp& qp) {
  uint16_t& taken = qp.run.blocks_taken;
  if (taken == qp.run.blocks_rung) return std::nullopt;
  WqeReader wqe(qp.sends, size_t{taken} * MLX5_SEND_WQE_BB);
  const auto control = wqe.Read<mlx5_wqe_ctrl_seg>();
  const size_t wqe_bytes = (be32toh(control.qpn_ds) & 0x3f) * kSegmentBytes;
  Send send{.index = taken,
            .signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0,
            .header = {.opcode = static_cast<uint8_t>(be32toh(control.opmod_idx_opcode)),
                       .solicited = (control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0,
                       .immediate = control.imm}};
  // A container may have written anything here.
  taken += std::clamp<size_t>((wqe_bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB, 1,
                              static_cast<uint16_t>(qp.run.blocks_rung - taken));
  if (send.header.opcode == MLX5_OPCODE_UMR) {
    ReadUmr(wqe, send);
    return send;
  }
  qp.type == IBV_QPT_UD ? ReadAddressVector(wqe, qp, send) : ReadOperands(wqe, send.header);
  ReadData(wqe, wqe_bytes, send);
  return send;
}

std::optional<Receive> TakeReceive(ReceiveQueue& queue) {
  if (queue.count == 0 || queue.taken == static_cast<uint16_t>(be32toh(*queue.record)))
    return std::nullopt;
  Receive receive{queue.is_shared ? queue.head : queue.taken};
  ++queue.taken;
  WqeReader wqe({queue.entries, size_t{queue.count} * queue.entry_bytes},
                size_t{receive.index} * queue.entry_bytes);
  if (queue.is_shared) queue.head = be16toh(wqe.Read<mlx5_wqe_srq_next_seg>().next_wqe_index);
  while (wqe.position() < queue.entry_bytes) {
    const Sge sge = SgeOf(wqe.Read<mlx5_wqe_data_seg>());
    if (sge.key == MLX5_INVALID_LKEY) break;
    receive.sges.push_back(sge);
  }
  return receive;
}

}  // namespace freeflow::model
