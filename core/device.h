// The objects of the virtual device, and who owns whom:
//
//   Endpoint (a tenant's address) ← Container ← Context (one open device) → PD, region, CQ, QP
//
// These are plain data. The files beside this one act on them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/abi/control.h"
#include "core/clock.h"
#include "core/container_report.h"
#include "core/context_image.h"
#include "core/peer_message.h"
#include "core/ring_reader.h"
#include "core/scheduling_policy.h"
#include "core/shared_memory.h"

namespace freeflow {

struct Context;
struct QueuePair;
struct Region;

// QP numbers and keys are unique within an endpoint. Containers that share their host's network
// share one.
struct Endpoint {
  TenantId tenant{};
  Gid address;
  uint32_t containers = 0;
  std::unordered_map<VirtualQpn, QueuePair*> qps;
  std::unordered_map<VirtualKey, Region*> regions;
};

struct Container {
  ContainerId id{};
  Endpoint* endpoint = nullptr;
  Usage usage;
  Traffic traffic;
  bool removed = false;  // it goes with its last context
};

struct Pd {
  PhysicalPd physical{};
  peer::DomainId domain{};
  uint32_t users = 0;
};

struct Region {
  abi::RegisterMemory creation{};
  Pd* pd = nullptr;
  SharedMemory memory;
  VirtualKey key{};
  PhysicalKey local_key = nic::kNoKey;
  PhysicalKey remote_key = nic::kNoKey;
  std::vector<NodeId> told;  // the nodes that may have cached the key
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
};

// How the shard learns of a QP's next send.
enum class SendPhase : uint8_t {
  kQuiet,    // by doorbell
  kWatched,  // it looks at the ring on every poll
  kReady,    // it knows, and the QP waits for its turn
  kBlocked,  // it knows, and the QP waits for the NIC, its peer or a new state
  kStopped,  // never: the QP is being destroyed
};

struct SendQueue {
  static constexpr uint32_t kMaxBatches = 8;
  struct Batch {
    uint32_t end;
    uint64_t bytes;
  };

  WorkRingReader<abi::SendEntry> ring;
  SendPhase phase = SendPhase::kQuiet;
  bool open = false;  // both ends are ready
  // The next entry fails with this once those before it have completed.
  Status failure = Status::kSuccess;
  uint32_t depth = 0;  // at the NIC
  Time watched_since{};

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
  bool open = false;    // the NIC takes receives
  bool wanted = false;  // the router's own copy of QpHeader::receives_wanted
};

// The translation that a QP used last. Most QPs use the same keys again and again.
struct RecentKeys {
  const Region* region = nullptr;
  uint64_t region_epoch = 0;
  VirtualKey remote{};
  PhysicalKey physical = nic::kNoKey;
  uint64_t remote_epoch = 0;
  std::optional<VirtualKey> awaited;  // asked of the peer's node
};

// The physical QP behind a virtual one, and what is known of the peer's.
struct Link {
  PhysicalQpn qpn{};
  QpState state = QpState::kReset;
  nic::QpSettings settings;
  bool busy = false;  // a control request is at the NIC
  std::optional<peer::End> connected_to;

  uint64_t nonce = 0;  // 0 until the virtual QP names a peer
  std::optional<NodeId> peer_node;
  std::optional<peer::End> peer;
  bool peer_ready = false;

  std::function<void(int error)> on_settled;
  std::function<void()> on_destroyed;
};

struct QueuePair {
  SendQueue send;
  ReceiveQueue receive;
  RecentKeys keys;
  Context* context = nullptr;
  Pd* pd = nullptr;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  abi::QpHeader* header = nullptr;
  FlowId flow{};  // also its tag at the NIC
  VirtualQpn qpn{};
  uint8_t forced_send_flags = 0;
  abi::QpCapacity capacity{};
  abi::CreateQp creation{};
  abi::QpAttributes attributes{};
  uint32_t async_events = 0;
  Link link;
  SharedMemory memory;
};

// Doorbell bits that have been taken from the page and not yet served.
struct TakenDoorbells {
  uint64_t groups = 0;
  uint64_t words = 0;
  uint32_t group = 0;  // that `words` belongs to
};

struct Context {
  ContextId id{};
  Container* container = nullptr;
  abi::DoorbellPage* page = nullptr;
  SharedMemory page_memory;
  TakenDoorbells doorbells;
  bool active = false;  // the shard polls its page
  Time last_active{};

  std::map<PdHandle, Pd> pds;
  std::map<RegionHandle, Region> regions;
  std::map<ChannelHandle, Channel> channels;
  std::map<CqHandle, CompletionQueue> cqs;
  std::map<QpHandle, QueuePair> qps;
  std::vector<QueuePair*> qp_by_handle;
  uint64_t region_epoch = 1;  // advances when a region goes

  uint32_t open_commands = 0;
  bool closing = false;
  std::function<void()> on_closed;
  // Set while the context is closing in order to attach elsewhere.
  std::function<void(ContextImage)> on_detached;
  ContextImage image;

  Endpoint& endpoint() const { return *container->endpoint; }
};

}  // namespace freeflow
