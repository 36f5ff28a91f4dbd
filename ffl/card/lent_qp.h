// Moves an RC QP's requests from its rings to the card's queues, and their completions back, as the
// router's orders allow (core/abi/card.h).
#pragma once

#include <unordered_map>
#include <vector>

#include "ffl/card/keys.h"
#include "ffl/card/wqes.h"
#include "ffl/direct/completions.h"

namespace freeflow::ffl::card {

// Locks are taken in this order: the sends', the receives', a CQ's.
class LentQp {
 public:
  struct Setting {
    Attachment& attachment;
    Keys& keys;
    abi::WorkRingWriter<abi::SendWqe>& sends;
    SpinLock& send_lock;
    abi::WorkRingWriter<abi::ReceiveWqe>& receives;
    SpinLock& receive_lock;
    abi::QpHeader& header;
    direct::Completions& send_cq;
    direct::Completions& receive_cq;
    QpHandle handle;
    VirtualQpn qpn;
    uint32_t longest_message;
    uint32_t longest_plain;  // the same, or 0 if its requests have no room for an SGE
    uint8_t forced_flags;
  };

  explicit LentQp(const Setting& setting) : of_(setting) {}
  const Setting& setting() const { return of_; }

  // After entries have been published, with that ring's lock held. False if they are the router's.
  bool PostSends();
  bool PostReceives();
  // The short way, with the sends' lock held. It posts from the start of the list for as long as
  // requests have one SGE and keys that are at hand, and returns the rest.
  [[gnu::always_inline]] ibv_send_wr* PostPlain(ibv_send_wr* requests) {
    if (!may_post_ || !TakePlain(*requests)) return requests;
    while ((requests = requests->next) != nullptr && TakePlain(*requests)) {
    }
    Ring();
    return requests;
  }
  // With the lock of the CQ. False if the program gets no completion for it.
  [[gnu::always_inline]] bool OnCqe(const mlx5_cqe64& cqe, uint8_t kind,
                                    abi::WorkCompletion& completion) {
    return kind == MLX5_CQE_REQ      ? OnSendCqe(cqe, Status::kSuccess, completion)
           : kind < MLX5_CQE_REQ_ERR ? OnReceiveCqe(cqe, Status::kSuccess, completion)
                                     : OnErrorCqe(cqe, completion);
  }

  // The rest take the locks. In between these two, the QP is the library's. It goes on where it was
  // if the file is the same as last time.
  void Attach(abi::CardPage& page, abi::CardLink& link, volatile uint64_t* doorbell);
  void Detach();
  // Obeys the router. True if it should be called again soon, since the router waits for the card.
  bool Review();
  // The program has reset the QP.
  void Discard();
  void SetPeer(VirtualQpn qpn) { peer_qpn_ = qpn; }

 private:
  // What the card has at one position of its send queue.
  struct Posted {
    // A window change is always signalled at the card, whether the program has asked or not.
    enum class Kind : uint8_t { kRequest, kMarker, kWindowChange, kSilentWindowChange };

    uint64_t request_id;
    uint32_t length;
    uint16_t end;  // the ring's index after it
    CompletionOpcode opcode;
    Kind kind;
  };
  // The router hears of each change in this.
  struct Progress {
    abi::CardOrders orders;
    uint32_t sends_posted;
    bool awaits_sends;
    bool awaits_receives;
    bool operator==(const Progress&) const = default;
  };
  enum class Tail : uint8_t { kSignalled, kMessage, kOther };
  // What the next send waits for. With kFailure, it fails when the card has finished earlier ones.
  enum class Wait : uint8_t { kNone, kRuling, kWindowChange, kFailure, kReset };

  template <Opcode kOpcode>
  bool TakePlain(const ibv_send_wr& request);
  bool TakePlain(const ibv_send_wr& request);
  void OnPosted(Posted& posted, const abi::SendWqe& entry, uint32_t length);
  KeyPair& RecentAt(VirtualKey key) { return recent_rkeys_[Raw(key) % recent_rkeys_.size()]; }
  void ForgetRkeys();
  bool FindRkey(const abi::SendWqe& entry, PhysicalKey& rkey);
  bool Post(const abi::SendWqe& entry, PhysicalKey rkey);
  void PostMarker();
  void Ring() const;
  void OnHeldUp();
  void TakeRuling();
  void FinishWaiting();
  void FlushReceives();
  void TakeBack();
  void Restart();
  void Report(const Progress& progress);

  void CompleteNextSend(Status status, uint32_t length = 0);
  bool OnSendCqe(const mlx5_cqe64& cqe, Status status, abi::WorkCompletion& completion);
  bool OnReceiveCqe(const mlx5_cqe64& cqe, Status status, abi::WorkCompletion& completion);
  bool OnErrorCqe(const mlx5_cqe64& cqe, abi::WorkCompletion& completion);
  void AlertRouter() const;

  Setting of_;
  VirtualQpn peer_qpn_{};
  // These change under the locks of both rings.
  abi::CardPage* page_ = nullptr;  // null while it is the router's
  abi::CardLink* link_ = nullptr;
  uint64_t file_name_ = 0;
  volatile uint32_t* record_ = nullptr;
  volatile uint64_t* doorbell_ = nullptr;
  abi::CardOrders orders_{};
  std::optional<Progress> reported_;
  std::atomic<bool> hides_flushes_{false};
  std::atomic<bool> is_taken_back_{false};  // what the card still has of its sends

  SendQueue queue_;
  std::vector<Posted> posted_;
  uint32_t posted_mask_ = 0;
  std::atomic<uint32_t> sends_posted_{0};
  bool may_post_ = false;
  Tail tail_ = Tail::kSignalled;
  Wait wait_ = Wait::kNone;
  Status failure_{};
  uint32_t last_referral_ = 0;
  uint32_t sent_messages_ = 0;
  uint32_t key_epoch_ = 0;
  std::array<KeyPair, 16> recent_rkeys_{};
  std::unordered_map<VirtualKey, PhysicalKey> rkeys_;

  std::byte* receive_wqes_ = nullptr;  // null with an SRQ
  uint32_t receive_mask_ = 0;
  uint32_t receive_bytes_ = 0;
  uint32_t first_receive_ = 0;  // since the last reset
  std::atomic<uint32_t> receives_posted_{0};
};

[[gnu::always_inline]] inline void LentQp::OnPosted(Posted& posted, const abi::SendWqe& entry,
                                                    uint32_t length) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  abi::DirectCounters& carried = of_.header.carried;
  const bool is_message = ConsumesReceive(entry.opcode);
  const bool is_signalled = ((entry.flags | of_.forced_flags) & send_flag::kSignalled) != 0;
  posted = {entry.request_id, length, static_cast<uint16_t>(entry.sequence),
            CompletionOpcodeOf(entry.opcode)};
  sends_posted_.store(entry.sequence, kRelaxed);
  sent_messages_ += is_message;
  tail_ = is_signalled ? Tail::kSignalled : is_message ? Tail::kMessage : Tail::kOther;
  carried.requests.store(carried.requests.load(kRelaxed) + 1, kRelaxed);
  carried.bytes.store(carried.bytes.load(kRelaxed) + length, kRelaxed);
}

template <Opcode kOpcode>
[[gnu::always_inline]] inline bool LentQp::TakePlain(const ibv_send_wr& request) {
  const abi::Sge sge{request.sg_list->addr, request.sg_list->length,
                     VirtualKey{request.sg_list->lkey}};
  const VirtualKey key{request.wr.rdma.rkey};
  const KeyPair remote = RecentAt(key);
  PhysicalKey lkey{};
  if (sge.length - 1 >= of_.longest_plain || !of_.keys.FindCachedLkey(sge.key, lkey) ||
      (ConsumesReceive(kOpcode) && tail_ == Tail::kOther) ||
      (!IsSend(kOpcode) &&
       (remote.key != key || link_->key_epoch.load(std::memory_order_relaxed) != key_epoch_)))
    return false;
  abi::SendWqe* slot = of_.sends.Reserve();
  if (slot == nullptr) return false;
  const abi::SendWqe entry{of_.sends.Skip(),
                           kOpcode,
                           static_cast<uint8_t>(request.send_flags | of_.forced_flags),
                           1,
                           request.wr_id,
                           request.wr.rdma.remote_addr,
                           key,
                           HasImmediate(kOpcode) ? request.imm_data : 0};
  Posted& posted = posted_[queue_.position() & posted_mask_];
  queue_.WritePlain(entry, remote.physical, sge, lkey);
  OnPosted(posted, entry, sge.length);
  *slot = entry;
  *reinterpret_cast<abi::Sge*>(slot + 1) = sge;
  return true;
}

[[gnu::always_inline]] inline bool LentQp::TakePlain(const ibv_send_wr& request) {
  if (request.num_sge != 1 || request.send_flags >= send_flag::kInline) return false;
  switch (request.opcode) {
    case IBV_WR_RDMA_WRITE:
      return TakePlain<Opcode::kWrite>(request);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return TakePlain<Opcode::kWriteWithImmediate>(request);
    case IBV_WR_SEND:
      return TakePlain<Opcode::kSend>(request);
    case IBV_WR_RDMA_READ:
      return TakePlain<Opcode::kRead>(request);
    default:
      return false;
  }
}

// The doorbell page is write-combining, so only a fence orders a store to it, and sends it off.
[[gnu::always_inline]] inline void LentQp::Ring() const {
  std::atomic_thread_fence(std::memory_order_release);
  record_[MLX5_SND_DBR] = htobe32(queue_.position());
  __builtin_ia32_sfence();
  *doorbell_ = queue_.last_start();
  __builtin_ia32_sfence();
}

// A CQE for one send says that those before it have succeeded. They were not signalled.
[[gnu::always_inline]] inline bool LentQp::OnSendCqe(const mlx5_cqe64& cqe, Status status,
                                                     abi::WorkCompletion& completion) {
  const Posted& posted = posted_[be16toh(cqe.wqe_counter) & posted_mask_];
  std::atomic<uint32_t>& retired_word = of_.header.sends_retired;
  const uint32_t retired = retired_word.load(std::memory_order_relaxed);
  const uint32_t count = static_cast<uint16_t>(posted.end - retired);
  if (count - 1 >= sends_posted_.load(std::memory_order_relaxed) - retired) return false;
  const Posted::Kind kind = posted.kind;
  completion = {.request_id = posted.request_id,
                .status = Raw(status),
                .opcode = Raw(posted.opcode),
                .length = posted.length,
                .qpn = of_.qpn,
                .source_qpn = peer_qpn_};
  retired_word.store(retired + count, std::memory_order_release);
  if (kind == Posted::Kind::kRequest) [[likely]]
    return true;
  if (kind == Posted::Kind::kMarker) return false;
  AlertRouter();
  return kind == Posted::Kind::kWindowChange || status != Status::kSuccess;
}

}  // namespace freeflow::ffl::card
