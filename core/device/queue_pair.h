// Queue pairs and shared receive queues. Their fields are plain, since the data path reads them for
// every WQE.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/device/aggregate.h"
#include "core/device/completion_queue.h"
#include "core/device/memory.h"
#include "core/nic/nic.h"
#include "core/sched/scheduling_policy.h"

namespace freeflow {

// How the shard learns of a QP's next send.
enum class SendPhase : uint8_t {
  kQuiet,    // by doorbell
  kWatched,  // it looks at the ring on every poll
  kReady,    // it knows, and the QP waits for its turn
  kBlocked,  // it knows, and the QP waits for the NIC, its peer or a new state
  kStopped,  // not at all: the QP is being destroyed, or is away
};

// A send ring's entry with one SGE and no operands, as most are.
struct SingleSgeWqe {
  abi::SendWqe send;
  abi::Sge data;
};

// The second word of a SendWqe.
struct WqeHead {
  Opcode opcode;
  uint8_t flags;
  uint16_t count;
};
inline WqeHead HeadOf(const abi::SendWqe& entry) { return LoadOnce<WqeHead>(&entry.opcode); }

// A message that goes to the NIC in chunks (core/datapath/segmentation.h).
struct SegmentedMessage {
  nic::SendRequest request;
  std::array<nic::Sge, abi::kMaxSges> sges;
  uint32_t posted_bytes;
};

struct SendQueue {
  static constexpr uint32_t kMaxBatches = 8;
  struct Batch {
    uint32_t end;
    uint32_t bytes;
    uint32_t kib_in_flight : 30;  // of the QP, once this was posted
    // It has only `end`, `bytes` and `posted_at`, and counts only for its container (bypass.h).
    bool is_bypassed : 1;
    // A chunk is a batch of its own. The last has the length of its message.
    bool is_chunk : 1;
    uint32_t message_bytes;
    uint32_t fetched_bytes;     // the part of `bytes` that READs bring
    uint32_t delivered_before;  // by its aggregate when it was posted, modulo 2^32
    Time posted_at;
  };

  WorkRingReader<abi::SendWqe> ring;
  LkeyScope keys;
  SendPhase phase = SendPhase::kQuiet;
  bool open = false;  // both ends are ready
  // The next entry fails with this once those before it have completed.
  Status failure = Status::kSuccess;
  uint32_t depth = 0;    // at the NIC
  uint32_t opcodes = 0;  // that its QP's type allows
  bool awaits_datagram_room = false;
  bool awaits_line = false;
  bool awaits_cap = false;
  bool segmenting = false;  // `segmented` has more to post
  bool muted = false;       // what the NIC has is not the program's any more, or never was
  uint32_t messages = 0;    // sends that need a receive, on this physical connection
  // Before this index, the program may want completions that the NIC was not asked for.
  uint32_t unreported_end = 0;
  std::optional<uint32_t> last_fenced;          // until that request is known to have completed
  Time phase_since{};                           // while it is watched or ready
  std::unique_ptr<SegmentedMessage> segmented;  // from its first on
  // Nothing follows it until it is done, so the shard always knows the state of each window.
  std::optional<WindowChange> window_change;

  // The batches at the NIC, oldest first.
  uint32_t first_batch = 0;
  uint32_t batch_count = 0;
  uint64_t bytes_in_flight = 0;
  Duration least_delay = Duration::max();     // from a batch's posting to its completion
  std::optional<uint64_t> path_bytes;         // see SendWindow
  std::shared_ptr<AggregatePair> aggregates;  // once it has had a peer
  std::array<Batch, kMaxBatches> batches{};
  Time window_timer = kNever;

  // While the peer keeps a send waiting.
  Time waiting_since = kNever;
  Time timer = kNever;

  // The program can change the entry until it is taken, so this is only a guess.
  bool NextIsRead() const {
    if (segmenting) return segmented->request.opcode == Opcode::kRead;
    return ring.HasNext() && ring.Copy(ring.taken()).value.opcode == Opcode::kRead;
  }
  Batch& LastBatch() { return batches[(first_batch + batch_count - 1) % kMaxBatches]; }
  const Batch& LastBatch() const { return batches[(first_batch + batch_count - 1) % kMaxBatches]; }
};

struct ReceiveQueue {
  WorkRingReader<abi::ReceiveWqe> ring;
  LkeyScope keys;
  abi::QpHeader* header = nullptr;
  uint32_t sges = 0;                // that an entry has room for
  bool open = false;                // the NIC takes receives
  bool wanted = false;              // the program rings for each
  uint32_t finite_rnr_senders = 0;  // peers that fail if a receive is late
  uint32_t freezes = 0;             // reasons to hand the NIC no more for now
  uint32_t messages = 0;            // that have come on this physical connection
};

struct SharedReceiveQueue {
  // A receive that has been taken. Its slot may be reused first, since others can overtake it.
  struct Loan {
    uint64_t request_id;
    std::optional<uint32_t> index;  // in the ring; none once it is over
  };

  ReceiveQueue receive;
  std::vector<Loan> loans;  // by the id that the NIC has
  std::vector<uint32_t> free_loans;
  Context* context = nullptr;
  Pd* pd = nullptr;
  PhysicalSrq physical{};
  uint32_t depth = 0;  // at the NIC
  uint32_t limit = 0;
  uint32_t users = 0;
  bool served_datagrams = false;
  uint32_t async_events = 0;
  abi::CreateSrq creation{};
  SharedMemory memory;
  SharedLease lease;
  std::optional<Resized> resized;
};

// The translation that a QP used last. Most QPs use the same keys again and again.
struct RecentRkey {
  VirtualKey remote{};
  PhysicalKey physical = nic::kNoKey;
  uint64_t remote_epoch = 0;
  std::optional<VirtualKey> awaited;  // asked of the peer's node
};

// See core/connection/quiescer.h.
struct Pause {
  enum class Stage : uint8_t { kNone, kDraining, kSettled, kResetting, kRelinking };

  Stage stage = Stage::kNone;
  bool offers = false;  // this end has moved, or has had to turn down the peer's offer
  bool may_be_stuck = false;
  bool peer_may_be_stuck = false;
  bool peer_settled = false;
  bool frozen = false;
  std::optional<uint32_t> peer_delivered;
  Time wait_until{};
  Time told_at{};

  bool IsUnderWay() const { return stage == Stage::kDraining || stage == Stage::kSettled; }
};

// The physical QP behind a virtual one, and what is known of the peer's. A UD QP has neither, but
// goes through Reset, Init and Error as if it had.
struct Pairing {
  PhysicalQpn qpn{};
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  bool busy = false;  // a control request is at the NIC
  std::optional<peer::End> connected_to;

  uint64_t nonce = 0;  // 0 until the virtual QP names a peer
  Gid source;          // the address that it had then
  std::optional<NodeId> peer_node;
  std::optional<peer::End> peer;
  RailId peer_rail{};  // of the last `peer`
  IngressLimit peer_ingress;
  bool peer_ready = false;
  bool peer_retries_for_ever = false;
  bool peer_has_finite_rnr = false;  // it is counted in `finite_rnr_senders`
  nic::Priority priority{};
  std::optional<Admission> admission;
  Pause pause;
  peer::DirectEnd peer_direct;
  uint64_t direct_grant = 0;    // as Inlet::grant, but for kTakesMessages
  bool awaits_receive = false;  // for a routed message
  bool is_listed = false;       // in Quiescer::paused_
  bool failed_before_migration = false;
  std::function<void(Status)> on_bound;  // see core/migration/window_rebinder.h

  std::function<void(int error)> on_settled;
  std::function<void()> on_destroyed;

  // The peer runs no FreeFlow. It has no node, and its keys are physical.
  bool IsOutside() const { return nonce != 0 && admission && admission->outside; }
};

// What the peer's node has yet to hear of (core/accounting/traffic_counters.h).
struct Unreported {
  uint64_t requests = 0;
  uint64_t bytes = 0;
  uint64_t fetched_bytes = 0;
  bool listed = false;
};

// Whom a completion names as the other end. abi::WorkCompletion explains the fields.
struct Sender {
  VirtualQpn qpn;
  uint16_t lid = 0;
  uint8_t packet_type = 0;
};

// See core/datapath/relay_datagram_path.h.
struct RelayedDatagrams {
  struct Receive {
    nic::Completion outcome;
    Sender source;
    std::unique_ptr<RelayedCopy> copy;  // null if its bytes are in place
    std::vector<abi::Sge> list;
  };

  std::unique_ptr<RelayedCopy> send;  // of the ring's next entry
  std::deque<Receive> receives;
  std::function<void()> when_idle;  // once `receives` is empty
};

// A QP whose library has the card's queues (core/direct/lent_links.h). The indices of its rings
// are then only what that library has reported.
struct LentQueues {
  abi::CardLink* link = nullptr;
  abi::CardOrders orders{};
  bool has_obeyed = true;
  bool is_resetting = false;
  bool is_written_off = false;  // a migration does not wait for it
  uint16_t resets = 0;
  uint32_t referral = 0;  // that has no ruling yet
  uint32_t last_ruled = 0;
  uint32_t key_epoch = 0;
  Time cut_at = kNever;
};

struct QueuePair {
  SendQueue send;
  ReceiveQueue receive;
  RecentRkey keys;
  Unreported unreported;
  uint64_t reported_bytes = 0;
  Context* context = nullptr;
  Pd* pd = nullptr;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  SharedReceiveQueue* srq = nullptr;
  abi::QpHeader* header = nullptr;
  FlowId flow{};  // also its tag at the NIC
  VirtualQpn qpn{};
  uint8_t forced_send_flags = 0;
  bool receiver_lags = false;  // it is in ReceivePath::lagging_
  abi::QpCapacity capacity{};
  abi::CreateQp creation{};
  abi::QpAttributes attributes{};
  uint32_t async_events = 0;
  Pairing link;
  std::vector<Gid> groups;  // that it has joined
  SharedMemory memory;
  SharedLease lease;
  std::unique_ptr<RelayedDatagrams> relayed;  // from its first on
  std::unique_ptr<LentQueues> lent;

  // Whether its rings' indices are up to date, for any queue that has been told to stop.
  bool IsInStep() const { return !lent || lent->has_obeyed; }
  bool HasLentReceives() const { return lent && srq == nullptr; }
  bool IsDatagram() const { return creation.type == QpType::kUd; }
  ReceiveQueue& ReceivesInUse() { return srq == nullptr ? receive : srq->receive; }
};

// The QP is in Error and the NIC has let go of its requests.
inline bool IsFlushing(const QueuePair& qp) {
  return qp.attributes.state == QpState::kError && qp.link.state == QpState::kError;
}

// Whether a QP with these attributes has a peer.
inline bool NamesPeer(const QueuePair& qp, const abi::QpAttributes& attributes) {
  return !qp.IsDatagram() && attributes.state >= QpState::kReadyToReceive &&
         attributes.state != QpState::kError;
}

// How many sends a QP of that capacity may have at the NIC. Chunks take up to
// SendQueue::kMaxBatches more places there.
inline uint32_t SendDepth(const nic::Capabilities& nic, const abi::QpCapacity& capacity) {
  // The NIC keeps a copy of each SGE list, so wide queues get fewer places.
  const uint32_t most = capacity.send_sges <= 4 ? 128 : 32;
  return std::min({capacity.sends, most, nic.max_queue_depth - SendQueue::kMaxBatches});
}

inline void ForgetPeerEnd(QueuePair& qp) {
  qp.link.peer.reset();
  qp.link.peer_ready = false;
  qp.link.peer_direct = {};
  qp.link.awaits_receive = false;
  qp.link.peer_retries_for_ever = false;
  qp.keys.awaited.reset();
  qp.keys.remote_epoch = 0;
}

}  // namespace freeflow
