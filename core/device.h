// The objects of the virtual device, and who owns whom:
//
//   Tenant ← Container ← Context (one open device) → PD, region, CQ, QP…
//
// These are plain data. The files beside this one act on them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "core/abi/control.h"
#include "core/addresses.h"
#include "core/clock.h"
#include "core/cm_state.h"
#include "core/container_report.h"
#include "core/copy_price.h"
#include "core/grants.h"
#include "core/lease.h"
#include "core/peer_message.h"
#include "core/ring_reader.h"
#include "core/scheduling_policy.h"
#include "core/shared_memory.h"

namespace freeflow {

struct Context;
struct QueuePair;
struct Region;
struct Window;

struct Container;

// See shared_limit.h.
struct SharedLimit {
  struct Report {
    Limit wanted;
    Time heard_at;
  };

  Limit part;  // this node's
  Limit sent;  // in all, since the last review
  Time next_review = kNever;
  Time reviewed_at{};
  Duration throttled{};  // as it was then
  bool was_active = false;
  std::array<double, 2> excess_seconds{};                // in bits and in requests, over the limit
  std::map<std::pair<NodeId, uint8_t>, Report> reports;  // by node and shard
};

// It lasts while it has containers on this shard.
struct Tenant {
  TenantId id{};
  TenantGrant grant;
  std::shared_ptr<Account> account;  // of the whole host
  Holdings elsewhere;                // what other hosts last said that it holds
  Time control_paid_until{};
  std::vector<Container*> containers;
  SharedLimit shared;
};

// Containers that share a network namespace have the same addresses.
struct Container {
  ContainerId id{};
  Tenant* tenant = nullptr;
  Addresses addresses;
  Gid first_address;
  Usage usage;
  std::unique_ptr<Account> account = std::make_unique<Account>();
  Traffic traffic;
  Waits waits;
  ContainerGrant grant;
  CopyPrice copy_price;
  bool traffic_is_news = false;  // it is in ShardState::traffic_news
  Failures failures{};
  Time control_paid_until{};
  std::unordered_map<VirtualKey, Region*> regions;
  std::unordered_map<VirtualKey, Window*> windows;  // by stem
  uint32_t virtual_regions = 0;                     // whose keys a host outside could not use
  std::multimap<std::pair<Gid, VirtualQpn>, CmId*> introducers;  // by the peer's QP
  bool moving = false;
  bool removed = false;  // it goes with its last context
};

struct Pd {
  PhysicalPd physical{};
  peer::DomainId domain{};
  SharedLease lease;
  uint32_t users = 0;
};

struct Region {
  abi::RegisterMemory creation{};
  Pd* pd = nullptr;
  SharedMemory memory;
  VirtualKey key{};
  SharedLease lease;
  PhysicalKey local_key = nic::kNoKey;
  PhysicalKey remote_key = nic::kNoKey;
  std::vector<NodeId> told;  // the nodes that may have cached the key
  uint32_t windows = 0;      // that are bound to it, or being bound
};

struct Binding {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t access = 0;
  VirtualQpn binder{};
};

struct Window {
  abi::CreateWindow creation{};
  Pd* pd = nullptr;
  VirtualKey key{};  // as last bound
  SharedLease lease;
  PhysicalKey stem = nic::kNoKey;
  Region* region = nullptr;  // while it is bound
  Binding binding;
  std::vector<NodeId> told;
};

// A bind or local invalidation that is at the NIC.
struct WindowChange {
  uint32_t index;  // in the send ring
  WindowHandle window;
  VirtualKey key;
  Region* region;  // null if it unbinds
  Binding binding;
};

// The local keys that a queue may use, and the one that it used last.
struct LocalKeys {
  const Context* context = nullptr;
  const Pd* pd = nullptr;
  const Region* recent = nullptr;
  uint64_t epoch = 0;
};

// An event that its channel had no room for.
struct PendingEvent {
  uint64_t cookie;
  AsyncEvent event;   // on the async channel only
  uint32_t* counter;  // of the object that it is about
};

struct Channel {
  ChannelHandle handle{};
  uint32_t users = 0;
  std::deque<PendingEvent> backlog;
  std::set<CmHandle> cm_ids;
  CmEventQueue cm_events;
};

// The slots of a ring that has changed its size.
struct Resized {
  uint32_t entries;
  SharedMemory memory;
  SharedLease lease;
};

struct CompletionQueue {
  CompletionRingWriter ring;
  Channel* channel = nullptr;
  bool overrun = false;
  uint32_t users = 0;
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
  abi::CreateCq creation{};
  SharedMemory memory;
  SharedLease lease;
  std::optional<Resized> resized;
};

// How the shard learns of a QP's next send.
enum class SendPhase : uint8_t {
  kQuiet,    // by doorbell
  kWatched,  // it looks at the ring on every poll
  kReady,    // it knows, and the QP waits for its turn
  kBlocked,  // it knows, and the QP waits for the NIC, its peer or a new state
  kStopped,  // not at all: the QP is being destroyed, or is away
};

// A send ring's entry with one scatter entry and no operands, as most are.
struct PlainSend {
  abi::SendEntry send;
  abi::ScatterEntry data;
};

// A message that goes to the NIC in pieces (cutting.h).
struct Cut {
  nic::SendRequest request;
  std::array<nic::Segment, abi::kMaxSegments> segments;
  uint32_t posted_bytes;
};

struct SendQueue {
  static constexpr uint32_t kMaxBatches = 8;
  struct Batch {
    uint32_t end;
    uint32_t bytes;
    // A piece is a batch of its own. The last has the length of its message.
    bool is_piece;
    uint32_t message_bytes;
  };

  WorkRingReader<abi::SendEntry> ring;
  LocalKeys keys;
  SendPhase phase = SendPhase::kQuiet;
  bool open = false;  // both ends are ready
  // The next entry fails with this once those before it have completed.
  Status failure = Status::kSuccess;
  uint32_t depth = 0;    // at the NIC
  uint32_t opcodes = 0;  // that its QP's type allows
  bool awaits_datagram_room = false;
  bool cutting = false;   // `cut` has more to post
  bool muted = false;     // what the NIC has is not the program's any more, or never was
  uint32_t messages = 0;  // sends that need a receive, on this physical connection
  // Before this index, the program may want completions that the NIC was not asked for.
  uint32_t unreported_end = 0;
  std::optional<uint32_t> last_fenced;  // until that request is known to have completed
  Time phase_since{};                   // while it is watched or ready
  std::unique_ptr<Cut> cut;             // from its first on
  // Nothing follows it until it is done, so the shard always knows the state of each window.
  std::optional<WindowChange> window_change;

  // The batches at the NIC, oldest first.
  uint32_t first_batch = 0;
  uint32_t batch_count = 0;
  uint64_t bytes_in_flight = 0;
  std::array<Batch, kMaxBatches> batches{};

  // While the peer keeps a send waiting.
  Time waiting_since = kNever;
  Time timer = kNever;
};

struct ReceiveQueue {
  WorkRingReader<abi::ReceiveEntry> ring;
  LocalKeys keys;
  abi::QpHeader* header = nullptr;
  uint32_t segments = 0;       // that an entry has room for
  bool open = false;           // the NIC takes receives
  bool wanted = false;         // the program rings for each
  uint32_t hasty_senders = 0;  // peers that fail if a receive is late
  uint32_t freezes = 0;        // reasons to hand the NIC no more for now
  uint32_t messages = 0;       // that have come on this physical connection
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
struct RecentKeys {
  VirtualKey remote{};
  PhysicalKey physical = nic::kNoKey;
  uint64_t remote_epoch = 0;
  std::optional<VirtualKey> awaited;  // asked of the peer's node
};

// See pause.h.
struct Pause {
  enum class Stage : uint8_t { kNone, kDraining, kSettled, kResetting, kRelinking };

  Stage stage = Stage::kNone;
  bool offers = false;  // this end has moved, or has had to turn down the peer's offer
  bool may_be_stuck = false;
  bool peer_may_be_stuck = false;
  bool peer_settled = false;
  bool frozen = false;
  std::optional<uint32_t> peer_delivered;
  Time patient_until{};
  Time told_at{};

  bool IsUnderWay() const { return stage == Stage::kDraining || stage == Stage::kSettled; }
};

// The physical QP behind a virtual one, and what is known of the peer's. A UD QP has neither, but
// goes through Reset, Init and Error as if it had.
struct Link {
  PhysicalQpn qpn{};
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  bool busy = false;  // a control request is at the NIC
  std::optional<peer::End> connected_to;

  uint64_t nonce = 0;  // 0 until the virtual QP names a peer
  Gid source;          // the address that it had then
  std::optional<NodeId> peer_node;
  std::optional<peer::End> peer;
  bool peer_ready = false;
  bool peer_retries_for_ever = false;
  bool peer_is_hasty = false;  // it is counted in `hasty_senders`
  nic::Priority priority{};
  std::optional<Admission> admission;
  Pause pause;
  bool is_listed = false;  // in ShardState::paused_flows
  bool failed_before_move = false;
  std::function<void(Status)> on_bound;  // see rebind.h

  std::function<void(int error)> on_settled;
  std::function<void()> on_destroyed;

  // The peer runs no FreeFlow. It has no node, and its keys are physical.
  bool IsOutside() const { return nonce != 0 && admission && admission->outside; }
};

// What the peer's node has yet to hear of (tally.h).
struct Untold {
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

// See relayed_datagrams.h.
struct RelayedDatagrams {
  struct Receive {
    nic::Completion outcome;
    Sender source;
    std::unique_ptr<RelayedCopy> copy;  // null if its bytes are in place
    std::vector<abi::ScatterEntry> list;
  };

  std::unique_ptr<RelayedCopy> send;  // of the ring's next entry
  std::deque<Receive> receives;
  std::function<void()> when_idle;  // once `receives` is empty
};

struct QueuePair {
  SendQueue send;
  ReceiveQueue receive;
  RecentKeys keys;
  Untold untold;
  uint64_t told_bytes = 0;
  Context* context = nullptr;
  Pd* pd = nullptr;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  SharedReceiveQueue* srq = nullptr;
  abi::QpHeader* header = nullptr;
  FlowId flow{};  // also its tag at the NIC
  VirtualQpn qpn{};
  uint8_t forced_send_flags = 0;
  bool receiver_lags = false;  // it is in ShardState::lagging_flows
  abi::QpCapacity capacity{};
  abi::CreateQp creation{};
  abi::QpAttributes attributes{};
  uint32_t async_events = 0;
  Link link;
  std::vector<Gid> groups;  // that it has joined
  SharedMemory memory;
  SharedLease lease;
  std::unique_ptr<RelayedDatagrams> relayed;  // from its first on

  bool IsDatagram() const { return creation.type == QpType::kUd; }
};

// Doorbell bits that have been taken from the page and not yet served.
struct TakenDoorbells {
  uint64_t groups = 0;
  uint64_t words = 0;
  uint32_t group = 0;  // that `words` belongs to
};

// A control request that waits because of a rate limit.
struct HeldRequest {
  abi::Request request;
  SharedMemory memory;
  std::function<void(const abi::Reply&)> reply;
  Time due{};
  uint8_t turns_taken = 0;  // first the container's, then the tenant's
};

// Where a context is in a move (move.h).
enum class Presence : uint8_t {
  kHere,
  kStill,     // it takes no commands
  kStopping,  // nor new sends
  kLeft,      // its state has been handed over
  kComing,
};

struct Context {
  ContextId id{};
  Container* container = nullptr;
  abi::DoorbellPage* page = nullptr;
  SharedMemory page_memory;
  TakenDoorbells doorbells;
  bool active = false;  // the shard polls its page
  Time last_active{};
  Time last_bulk_send = Time::min();  // see Shard::ActivePage

  std::map<PdHandle, Pd> pds;
  std::map<RegionHandle, Region> regions;
  std::map<ChannelHandle, Channel> channels;
  std::map<CqHandle, CompletionQueue> cqs;
  std::map<WindowHandle, Window> windows;
  std::map<PhysicalKey, Window*> window_by_stem;
  std::map<SrqHandle, SharedReceiveQueue> srqs;
  std::map<QpHandle, QueuePair> qps;
  std::vector<QueuePair*> qp_by_handle;
  std::map<CmHandle, CmId> cm_ids;
  std::vector<CmHandle> free_cm_handles;
  uint64_t region_epoch = 1;  // advances when a region goes

  std::optional<HeldRequest> held;
  uint32_t open_commands = 0;
  uint32_t port_events = 0;
  bool closing = false;
  std::function<void()> on_closed;

  Presence presence = Presence::kHere;
  bool close_wanted = false;  // once the move is over
  std::function<void(const abi::Reply&)> on_resumed;

  bool IsHeld() const { return presence >= Presence::kStopping; }
  // The shard must not touch its rings or its page.
  bool IsAway() const { return presence >= Presence::kLeft; }
};

}  // namespace freeflow
