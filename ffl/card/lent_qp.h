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
    uint8_t forced_flags;
  };

  explicit LentQp(const Setting& setting) : of_(setting) {}
  const Setting& setting() const { return of_; }

  // After entries have been published, with that ring's lock held. False if they are the router's.
  bool PostSends();
  bool PostReceives();
  // With the lock of the CQ.
  [[gnu::always_inline]] void OnCqe(const mlx5_cqe64& cqe) {
    const uint8_t kind = cqe.op_own >> 4;
    kind == MLX5_CQE_REQ      ? OnSendCqe(cqe, Status::kSuccess)
    : kind < MLX5_CQE_REQ_ERR ? OnReceiveCqe(cqe, Status::kSuccess)
                              : OnErrorCqe(cqe);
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
  static constexpr uint32_t kMarker = UINT32_MAX;
  // What the card has at one position of its send queue.
  struct Posted {
    uint32_t end;  // the ring's index after it
    uint32_t length;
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
  enum class Wait : uint8_t { kNone, kRuling, kWindowChange, kFailure };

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

  abi::WorkCompletion CompletionOf(const abi::SendWqe& entry, Status status,
                                   uint32_t length) const {
    return {.request_id = entry.request_id,
            .status = Raw(status),
            .opcode = Raw(CompletionOpcodeOf(entry.opcode)),
            .length = length,
            .qpn = of_.qpn,
            .source_qpn = peer_qpn_};
  }
  void CompleteNextSend(Status status, uint32_t length = 0);
  // A CQE for one send says that those before it have succeeded. They were not signalled.
  [[gnu::always_inline]] void OnSendCqe(const mlx5_cqe64& cqe, Status status) {
    const Posted posted = posted_[be16toh(cqe.wqe_counter) & posted_mask_];
    const uint32_t retired = of_.header.sends_retired.load(std::memory_order_relaxed);
    if (posted.end - retired - 1 >= sends_posted_.load(std::memory_order_relaxed) - retired) return;
    const auto& entry = of_.sends.slots().At<abi::SendWqe>(posted.end - 1);
    const bool changes_window = ChangesWindow(entry.opcode);
    if (posted.length != kMarker &&
        (status != Status::kSuccess || ((entry.flags | of_.forced_flags) & send_flag::kSignalled)))
      of_.send_cq.Deliver(CompletionOf(entry, status, posted.length), status != Status::kSuccess);
    of_.header.sends_retired.store(posted.end, std::memory_order_release);
    if (changes_window) AlertRouter();
  }
  void OnReceiveCqe(const mlx5_cqe64& cqe, Status status);
  void OnErrorCqe(const mlx5_cqe64& cqe);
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
  VirtualKey recent_key_{};
  PhysicalKey recent_rkey_{};
  std::unordered_map<VirtualKey, PhysicalKey> rkeys_;

  std::byte* receive_wqes_ = nullptr;  // null with an SRQ
  uint32_t receive_mask_ = 0;
  uint32_t receive_bytes_ = 0;
  uint32_t first_receive_ = 0;  // since the last reset
  std::atomic<uint32_t> receives_posted_{0};
};

}  // namespace freeflow::ffl::card
