// A ConnectX's send and receive queues, and its WQEs for the entries of a QP's rings. They are
// those of the provider's mlx5_post_send() and mlx5_post_recv(), byte for byte.
#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <array>
#include <cstring>
#include <span>

#include "core/abi/card.h"

namespace freeflow::ffl::card {

inline constexpr uint32_t kSegmentBytes = 16;

template <typename Entry>
std::span<const abi::Sge> ListOf(const Entry& entry, size_t operand_bytes = 0) {
  return {reinterpret_cast<const abi::Sge*>(reinterpret_cast<const std::byte*>(&entry + 1) +
                                            operand_bytes),
          entry.count};
}

// The caller keeps it from overflowing.
class SendQueue {
 public:
  SendQueue() = default;
  SendQueue(std::byte* blocks, uint32_t count, PhysicalQpn qpn)
      : begin_(blocks),
        end_(blocks + size_t{count} * MLX5_SEND_WQE_BB),
        mask_(count - 1),
        qpn_(Raw(qpn) << 8) {}

  // In blocks, of the next WQE.
  uint16_t position() const { return position_; }
  void MoveTo(uint16_t position) { position_ = position; }
  // What the doorbell takes.
  uint64_t last_start() const { return last_start_; }

  // A request that sends. Returns its length. If that is over `longest`, it has written nothing
  // that counts. `find_lkey` makes it so by returning false.
  [[gnu::always_inline]] uint64_t Write(const abi::SendWqe& entry, uint8_t flags, PhysicalKey rkey,
                                        uint32_t longest, auto&& find_lkey) {
    Wqe wqe = Begin();
    const Opcode opcode = entry.opcode;
    uint32_t immediate = HasImmediate(opcode) ? entry.immediate : 0;
    if (!IsSend(opcode)) {
      wqe.Take<mlx5_wqe_raddr_seg>() = {htobe64(entry.remote_address), htobe32(Raw(rkey)), 0};
    } else if (opcode == Opcode::kSendWithInvalidate) {
      immediate = htobe32(Raw(rkey));
    }
    const uint64_t length = (flags & send_flag::kInline) ? AddInline(wqe, entry)
                            : IsAtomic(opcode)           ? AddAtomic(wqe, entry, find_lkey)
                                                         : AddList(wqe, entry, find_lkey);
    if (length <= longest) End(wqe, kOpcodes[Raw(opcode)], flags, immediate);
    return length;
  }

  // The same for a SEND, a WRITE or a READ with one SGE, which fits one block.
  [[gnu::always_inline]] void WritePlain(const abi::SendWqe& entry, PhysicalKey rkey,
                                         const abi::Sge& sge, PhysicalKey lkey) {
    Wqe wqe = Begin();
    const Opcode opcode = entry.opcode;
    if (!IsSend(opcode))
      wqe.Take<mlx5_wqe_raddr_seg>() = {htobe64(entry.remote_address), htobe32(Raw(rkey)), 0};
    wqe.Take<mlx5_wqe_data_seg>() = {htobe32(sge.length), htobe32(Raw(lkey)), htobe64(sge.address)};
    End(wqe, kOpcodes[Raw(opcode)], entry.flags, HasImmediate(opcode) ? entry.immediate : 0);
  }

  // A bind, or a local invalidation.
  void WriteWindowChange(const abi::SendWqe& entry, uint8_t flags, const abi::CardRuling& ruling);
  // It does nothing but complete.
  void WriteMarker() { End(Begin(), MLX5_OPCODE_NOP, send_flag::kSignalled, 0); }

 private:
  static constexpr uint64_t kNoLength = UINT64_MAX;
  // By Opcode. An atomic write is one aligned word in one packet.
  static constexpr std::array<uint8_t, 16> kOpcodes = {MLX5_OPCODE_RDMA_WRITE,
                                                       MLX5_OPCODE_RDMA_WRITE_IMM,
                                                       MLX5_OPCODE_SEND,
                                                       MLX5_OPCODE_SEND_IMM,
                                                       MLX5_OPCODE_RDMA_READ,
                                                       MLX5_OPCODE_ATOMIC_CS,
                                                       MLX5_OPCODE_ATOMIC_FA,
                                                       MLX5_OPCODE_UMR,
                                                       MLX5_OPCODE_UMR,
                                                       MLX5_OPCODE_SEND_INVAL,
                                                       0,
                                                       0,
                                                       0,
                                                       0,
                                                       0,
                                                       MLX5_OPCODE_RDMA_WRITE};
  // By the send flags below kInline.
  static constexpr std::array<uint8_t, 8> kControlFlags = [] {
    std::array<uint8_t, 8> all{};
    for (size_t flags = 0; flags < all.size(); ++flags) {
      all[flags] = (flags & send_flag::kFence ? MLX5_WQE_CTRL_FENCE : 0) |
                   (flags & send_flag::kSignalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                   (flags & send_flag::kSolicited ? MLX5_WQE_CTRL_SOLICITED : 0);
    }
    return all;
  }();

  struct Wqe {
    // It does not pass the end of the queue.
    template <typename Segment>
    Segment& Take() {
      segments += sizeof(Segment) / kSegmentBytes;
      next += sizeof(Segment);
      return reinterpret_cast<Segment*>(next)[-1];
    }

    std::byte* start;
    std::byte* next;
    uint32_t segments;
  };

  Wqe Begin() const {
    std::byte* start = begin_ + size_t{position_ & mask_} * MLX5_SEND_WQE_BB;
    return {start, start + sizeof(mlx5_wqe_ctrl_seg), 1};
  }
  Wqe& Wrap(Wqe& wqe) const {
    if (wqe.next == end_) wqe.next = begin_;
    return wqe;
  }
  [[gnu::always_inline]] void End(const Wqe& wqe, uint8_t opcode, uint8_t flags,
                                  uint32_t immediate) {
    last_start_ = htobe64(uint64_t{uint32_t{position_} << 8 | opcode} << 32 | qpn_ | wqe.segments);
    const std::array<uint64_t, 2> control = {
        last_start_, uint64_t{immediate} << 32 | uint32_t{kControlFlags[flags % 8]} << 24};
    std::memcpy(wqe.start, control.data(), sizeof control);
    position_ += (wqe.segments + 3) / 4;
  }

  [[gnu::always_inline]] uint64_t AddList(Wqe& wqe, const abi::SendWqe& entry,
                                          auto& find_lkey) const {
    uint64_t length = 0;
    for (const abi::Sge& sge : ListOf(entry)) {
      PhysicalKey lkey{};
      if (sge.length == 0) continue;
      if (!find_lkey(sge.key, lkey)) return kNoLength;
      Wrap(wqe).Take<mlx5_wqe_data_seg>() = {htobe32(sge.length), htobe32(Raw(lkey)),
                                             htobe64(sge.address)};
      length += sge.length;
    }
    return length;
  }

  // The result goes to the first bytes of the list.
  uint64_t AddAtomic(Wqe& wqe, const abi::SendWqe& entry, auto& find_lkey) const {
    const auto [compare_or_add, swap] = *reinterpret_cast<const abi::AtomicOperands*>(&entry + 1);
    wqe.Take<mlx5_wqe_atomic_seg>() =
        entry.opcode == Opcode::kFetchAndAdd
            ? mlx5_wqe_atomic_seg{htobe64(compare_or_add), 0}
            : mlx5_wqe_atomic_seg{htobe64(swap), htobe64(compare_or_add)};
    uint32_t left = kAtomicBytes;
    for (const abi::Sge& sge : ListOf(entry, sizeof(abi::AtomicOperands))) {
      const uint32_t length = std::min(sge.length, left);
      PhysicalKey lkey{};
      if (length == 0) continue;
      if (!find_lkey(sge.key, lkey)) return kNoLength;
      Wrap(wqe).Take<mlx5_wqe_data_seg>() = {htobe32(length), htobe32(Raw(lkey)),
                                             htobe64(sge.address)};
      left -= length;
    }
    return left == 0 ? kAtomicBytes : kNoLength;
  }

  [[gnu::always_inline]] uint64_t AddInline(Wqe& wqe, const abi::SendWqe& entry) const {
    const uint32_t length = entry.count;
    if (length == 0) return 0;
    const auto* bytes = reinterpret_cast<const std::byte*>(&entry + 1);
    const uint32_t header = htobe32(length | MLX5_INLINE_SEG);
    std::memcpy(wqe.next, &header, sizeof header);
    std::byte* data = wqe.next + sizeof header;
    const size_t before_end = std::min<size_t>(length, end_ - data);
    std::memcpy(data, bytes, before_end);
    if (before_end != length) std::memcpy(begin_, bytes + before_end, length - before_end);
    wqe.segments += (sizeof header + length + kSegmentBytes - 1) / kSegmentBytes;
    return length;
  }

  std::byte* begin_ = nullptr;
  std::byte* end_ = nullptr;
  uint32_t mask_ = 0;
  uint32_t qpn_ = 0;  // shifted to its place
  uint16_t position_ = 0;
  uint64_t last_start_ = 0;
};

inline void SendQueue::WriteWindowChange(const abi::SendWqe& entry, uint8_t flags,
                                         const abi::CardRuling& ruling) {
  const bool binds = entry.opcode == Opcode::kBindWindow;
  const auto bind =
      binds ? *reinterpret_cast<const abi::BindOperands*>(&entry + 1) : abi::BindOperands{};
  const bool has_qp = ruling.window_type == WindowType::kType2;
  uint64_t fields = MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY |
                    (has_qp ? MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN : 0);
  Wqe wqe = Begin();
  auto& control = wqe.Take<mlx5_wqe_umr_ctrl_seg>() = {};
  auto& mkey = Wrap(wqe).Take<mlx5_wqe_mkey_context_seg>() = {};
  control.flags = MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET | MLX5_WQE_UMR_CTRL_FLAG_INLINE;
  mkey.qpn_mkey = htobe32((has_qp && bind.length != 0 ? qpn_ : ~kKeyTagMask) |
                          (binds ? Raw(ruling.rkey) & kKeyTagMask : 0));
  if (bind.length == 0) {
    control.flags |= has_qp ? MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN : 0;
    mkey.free = MLX5_WQE_MKEY_CONTEXT_FREE;
  } else {
    using Block = std::array<mlx5_wqe_umr_klm_seg, 4>;
    control.flags |= has_qp ? MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE : 0;
    control.klm_octowords = htobe16(sizeof(Block) / kSegmentBytes);
    fields |= MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
    const auto right = [&](uint32_t asked, uint8_t bit) { return bind.access & asked ? bit : 0; };
    mkey.access_flags =
        right(access_flag::kLocalWrite, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE) |
        right(access_flag::kRemoteWrite, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE) |
        right(access_flag::kRemoteRead, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ) |
        right(access_flag::kRemoteAtomic, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC);
    mkey.start_addr = bind.access & access_flag::kZeroBased ? 0 : htobe64(entry.remote_address);
    mkey.len = htobe64(bind.length);
    Wrap(wqe).Take<Block>() = {{{htobe32(bind.length), htobe32(Raw(ruling.window_region)),
                                 htobe64(entry.remote_address)}}};
  }
  control.mkey_mask = htobe64(fields);
  End(wqe, MLX5_OPCODE_UMR, flags, htobe32(Raw(ruling.rkey)));
}

// A bad entry is an error only once a message reaches it, so it becomes a buffer that none can use.
inline void WriteReceive(std::span<mlx5_wqe_data_seg> wqe, const abi::ReceiveWqe& entry,
                         auto&& find_lkey) {
  auto next = wqe.begin();
  for (const abi::Sge& sge : ListOf(entry)) {
    PhysicalKey lkey{};
    if (sge.length == 0) continue;
    if (!find_lkey(sge.key, lkey) || sge.length > INT32_MAX) {
      *next++ = {htobe32(INT32_MAX), htobe32(Raw(lkey)), htobe64(sge.address)};
      break;
    }
    *next++ = {htobe32(sge.length), htobe32(Raw(lkey)), htobe64(sge.address)};
  }
  if (next != wqe.end()) *next = {0, htobe32(MLX5_INVALID_LKEY), 0};
}

}  // namespace freeflow::ffl::card
