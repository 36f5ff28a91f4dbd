// The interface between the core and a NIC, and the whole of its contract.
// backends/conformance/contract.h checks a backend against it.
//
// Threads. A Nic belongs to one shard and is called by that shard's thread alone. It calls its
// listener on that thread, from Poll() only; the one exception is OnReceiveNeeded(). The listener
// may call Submit() and the Post functions, but not Poll().
//
// Control. Submit() never blocks. Each request gets exactly one OnControlDone(), later, in any
// order. The core has at most one request open per QP, and destroys an object after those that
// use it. A result about a QP follows the completions that the QP made before it.
// Once a transition to Reset or Error, a DestroyQp or a DeregisterMemory is done, the NIC no longer
// touches the memory concerned. After Reset and DestroyQp, what was posted never completes.
//
// Data. The core stays within the depths that it asked for, so posting cannot fail. The arrays
// passed to a Post function are the caller's again when it returns; inline bytes stay readable
// until their request completes. Each queue completes in order. A send completes visibly if it is
// signalled or fails, and that implies that the sends before it are done. A failed request moves
// its QP to Error, where every request that is or gets posted completes as flushed. The last byte
// of a message is placed after the others, because programs poll on it.
//
// The core signals the last send of each call, and posts nothing after a bind until it completes.
// A receive is in effect when its call returns. Where a device departs from the specification in
// the status of a failure, the backend passes on the device's.
//
// Chunks. A NIC that `takes_chunks` may get an RC message as several requests in a row, alike but
// for the part that each moves. Each completes by itself, and the peer sees one message.
//
// UC. A message that finds no peer, no receive, too short a one or a bad rkey is dropped. Its
// send succeeds, and both QPs go on.
//
// Shared receives. Messages take them in order, but they complete on their QPs in any order. One
// that a message has begun on is flushed when that QP moves to Error or Reset, or is destroyed.
//
// Windows. The core posts only binds and local invalidations that are valid. A window of type 2
// works, and is invalidated remotely, only through the QP that bound it.
//
// Datagrams. A UD QP has no counterpart here. The core passes whole datagrams, with a header of its
// own, from port to port. The NIC may drop or reorder them, but tells truly which port sent each.
//
// Outside. A NIC that `reaches_outside` speaks RDMA-CM to hosts that run no FreeFlow, and takes the
// part of a peer node in their calls (core/cm/calls.h). Offers then hold physical QP numbers, and a
// request's `to` is a port of the host. It loses no message, and forgets a call at its end.
//
// Protection. A key works only within its region's bounds and rights, on QPs of its own PD.
// kNoKey never works. A QP takes traffic only from the QP it is connected to, even if the number of
// that QP, or its own, was once another's.
// A request that touches lost memory (memory_loss.h) fails as if that key were bad.
//
// Failure. After OnReadable() has failed, the NIC still answers every control request, so that the
// core can free what it holds.
//
// Relayed memory. A NIC that `takes_relayed_memory` may get regions that it reaches only through
// their library (relay.h). A request waits for that as long as it takes, and delays no other QP.
//
// Lent queues. A NIC that `lends_queues` can leave posting and polling to a context's library
// (core/abi/card.h). The core posts nothing to such a QP, and hears only of its shared receives.
// Whatever the library writes there must harm no other container.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "core/abi/card.h"
#include "core/nic/memory_loss.h"
#include "core/nic/page_runs.h"
#include "core/nic/relay.h"
#include "core/types/clock.h"
#include "core/types/cm_terms.h"
#include "core/types/ids.h"
#include "core/types/result.h"
#include "core/types/verbs.h"

namespace freeflow::nic {

inline constexpr PhysicalKey kNoKey{0};
inline constexpr size_t kMaxDatagramBytes = 4096 + 72;
// A chunk starts at a multiple of this, and has this among its send flags.
inline constexpr uint32_t kChunkBytes = 64 * 1024;
inline constexpr uint8_t kChunkFlag = 0x80;

// Where a NIC's port is on the physical fabric.
struct Address {
  Gid gid;
  uint16_t lid = 0;
  uint8_t mtu = 0;  // as `enum ibv_mtu`
  // Where it takes datagrams.
  uint32_t datagram_qpn = 0;
  uint32_t datagram_qkey = 0;

  // IPv4, IPv6 and InfiniBand do not reach each other.
  bool IsOnNetworkLike(const Address& other) const {
    return gid.IsIpv4() == other.gid.IsIpv4() && (lid == 0) == (other.lid == 0);
  }
  auto operator<=>(const Address&) const = default;
};

struct Capabilities {
  Address address;
  uint32_t max_queue_depth = 0;
  uint32_t max_sges = 0;
  uint32_t max_inline_bytes = 0;
  uint32_t max_message_bytes = 0;
  uint8_t max_reads_in_flight = 0;
  // For all containers together.
  uint32_t max_pds = UINT32_MAX;
  uint32_t max_regions = UINT32_MAX;
  uint32_t max_qps = UINT32_MAX;
  uint32_t max_srqs = UINT32_MAX;
  uint32_t max_windows = UINT32_MAX;
  uint64_t max_region_bytes = UINT64_MAX;
  bool has_atomics = true;
  // Data of up to this length is better posted inline, on any QP. The NIC copies it at once.
  uint32_t eager_inline_bytes = 0;
  // The NIC calls OnReceiveNeeded() before it finds a receive queue empty. Otherwise, as with
  // hardware, the core posts each receive as soon as it learns of it.
  bool asks_for_receives = false;
  // A QP takes binds and local invalidations from Init on, before it has a peer.
  bool binds_unconnected = false;
  bool reaches_outside = false;
  bool takes_chunks = false;
  bool takes_relayed_memory = false;
  bool takes_dma_bufs = false;
  bool lends_queues = false;
  // The bits of payload a second that its port can send. 0 if the shard's own thread does the work.
  uint64_t line_bits = 0;
  // What programs are told of the port, as `struct ibv_port_attr` has it. They choose among devices
  // and transports by that, so a software NIC claims four lanes of 25 Gbit/s.
  uint8_t active_speed = 32;
  uint8_t active_width = 2;
};

// The core's name for a QP, repeated in everything that the NIC reports about it.
enum class QpTag : uint32_t {};

enum class Priority : uint8_t { kLow, kNormal, kHigh };

struct QpSettings {
  uint32_t access = 0;
  // From ReadyToReceive on.
  Address peer_address;
  PhysicalQpn peer_qpn{};
  uint32_t receive_psn = 0;
  uint8_t path_mtu = 0;
  uint8_t min_rnr_timer = 0;
  uint8_t max_incoming_reads = 0;
  Priority priority = Priority::kNormal;
  uint8_t traffic_class = 0;  // these two as the program has asked
  uint8_t service_level = 0;
  std::optional<cm::ResolvedPath> resolved_path;  // to a host outside
  // From ReadyToSend on.
  uint32_t send_psn = 0;
  uint8_t timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
  uint8_t max_outgoing_reads = 0;
  uint32_t rate_kbps = 0;  // 0 for no limit. A NIC with no means for it ignores it.
  // For a NIC with no line. Where QPs wait for one another in it, tenants take turns by weight.
  TenantId tenant{};
  uint32_t weight = 1;
  bool operator==(const QpSettings&) const = default;
};

struct Borrower {
  ContainerId container;
  ContextId context;
};
// What a borrower's library needs. It lasts until EndLoan().
struct Loan {
  abi::CardPage* page;  // the start of a mapping of the whole file
  int file;
  int device;
  int arming;
};

struct CreatePd {
  std::optional<Borrower> borrower;  // if the PD's QPs may be lent
};
struct DestroyPd {
  PhysicalPd pd;
};
// A range of a buffer that a driver has exported, such as a GPU's. Only the NIC can reach it.
struct DmaBuf {
  int descriptor;  // open until the request is done
  uint64_t offset;
};
// SGEs and remote requests name `memory` by the addresses from `address` on.
struct RegisterMemory {
  PhysicalPd pd;
  std::span<std::byte> memory;
  uint64_t address;
  uint32_t access;
  const MemoryLoss* loss = nullptr;
  // Each takes the place of `memory`, which is then empty. A NIC that takes relayed memory takes
  // runs too. Any other pins the pages, and must not need `memory` to stay mapped.
  const RelayedRegion* relayed = nullptr;
  const PageRuns* runs = nullptr;
  std::optional<DmaBuf> dma_buf;
  uint64_t unmapped_bytes = 0;
};
struct DeregisterMemory {
  PhysicalKey lkey;
};
// The result's `rkey` is the stem of the window's keys.
struct CreateWindow {
  PhysicalPd pd;
  WindowType type;
};
struct DestroyWindow {
  PhysicalKey stem;
};
struct CreateSrq {
  PhysicalPd pd;
  uint32_t depth;
  uint32_t sges;
};
struct DestroySrq {
  PhysicalSrq srq;
};
// RC or UC.
struct CreateQp {
  PhysicalPd pd;
  QpTag tag;
  QpType type;
  uint32_t send_depth;
  uint32_t receive_depth;
  uint32_t send_sges;
  uint32_t receive_sges;
  uint32_t inline_bytes;
  std::optional<PhysicalSrq> srq;

  // For an RC QP that is to be lent. If the NIC cannot do that, it makes an ordinary one.
  struct Lending {
    CqHandle send_cq;
    CqHandle receive_cq;
    uint32_t send_depth;
  };
  std::optional<Lending> lending;
};
// One step along Reset, Init, ReadyToReceive, ReadyToSend; or to Reset or Error; or new settings
// in the same state. Of those, only `access`, `min_rnr_timer` and `rate_kbps` must take effect.
struct ModifyQp {
  PhysicalQpn qpn;
  QpState state;
  QpSettings settings;
};
struct DestroyQp {
  PhysicalQpn qpn;
};
using ControlRequest =
    std::variant<CreatePd, DestroyPd, RegisterMemory, DeregisterMemory, CreateWindow, DestroyWindow,
                 CreateSrq, DestroySrq, CreateQp, ModifyQp, DestroyQp>;

enum class Ticket : uint64_t {};

struct ControlResult {
  int error = 0;  // an errno value
  PhysicalPd pd{};
  PhysicalQpn qpn{};
  PhysicalSrq srq{};
  PhysicalKey lkey = kNoKey;
  PhysicalKey rkey = kNoKey;
  uint32_t link = 0;  // of a lent QP: the place of its abi::CardLink
};

// Never empty.
struct Sge {
  uint64_t address;
  uint32_t length;
  PhysicalKey key;
};

struct SendRequest {
  uint32_t id;
  Opcode opcode;
  uint8_t flags;  // send_flag
  uint16_t sge_count;
  uint32_t length;  // of all SGEs, or of the inline bytes
  uint32_t immediate;
  // Or the key that is bound or invalidated. A WRITE or READ of no bytes needs none.
  PhysicalKey rkey;
  uint64_t remote_address;  // of a bind: where the window starts
  const Sge* sges;
  const std::byte* inline_bytes;  // with send_flag::kInline, in place of SGEs

  // Of a chunk: offsets in the message.
  uint32_t chunk_begin;
  uint32_t chunk_end;
  // Of an atomic.
  uint64_t compare_or_add;
  uint64_t swap;
  // Of a bind. No bytes unbind a window of type 1.
  uint64_t window_bytes;
  PhysicalKey window_region;  // an lkey
  uint32_t window_access;
};

struct ReceiveRequest {
  uint32_t id;
  uint16_t sge_count;
  const Sge* sges;
};

struct Completion {
  QpTag tag;
  uint32_t id;
  uint32_t length;     // may be 0 for a send other than a READ
  uint32_t immediate;  // or the key that was invalidated
  Status status;
  CompletionOpcode opcode;  // tells the two queues apart even on failure
  uint8_t flags;            // completion_flag
  bool solicited;
};

class Listener {
 public:
  virtual void OnControlDone(Ticket ticket, const ControlResult& result) = 0;
  virtual void OnCompletions(std::span<const Completion> completions) = 0;
  // The QP has moved to Error for a cause that no completion reports.
  virtual void OnQpFailed(QpTag tag, AsyncEvent cause) = 0;
  // A message needs a receive. The listener posts some now if it has any, to the QP or its SRQ, and
  // does nothing else. This may come from inside PostSends() too.
  virtual void OnReceiveNeeded(QpTag tag) = 0;
  virtual void OnDatagram(const Address& from, std::span<const std::byte> datagram) = 0;
  // The port has stopped working, or works again. It works at the start.
  virtual void OnPortChanged(bool /*up*/) {}
  // The address in its capabilities has another GID or LID.
  virtual void OnAddressChanged() {}
  virtual void OnOutsideMessage(const cm::Message& /*message*/) {}
  // A completion has come that the borrower's library wanted an event for.
  virtual void OnLentCqEvent(ContextId /*borrower*/, CqHandle /*cq*/) {}

 protected:
  ~Listener() = default;
};

class Nic {
 public:
  virtual ~Nic() = default;

  virtual const Capabilities& capabilities() const = 0;
  // Called once, before anything below.
  virtual void Start(Listener& listener) = 0;

  virtual void Submit(Ticket ticket, const ControlRequest& request) = 0;
  // The QP is in ReadyToSend or Error, but see `binds_unconnected`.
  virtual void PostSends(PhysicalQpn qpn, std::span<const SendRequest> requests) = 0;
  // The QP is not in Reset. With no requests, both of these tell a NIC that asks for receives that
  // it is worth asking again.
  virtual void PostReceives(PhysicalQpn qpn, std::span<const ReceiveRequest> requests) = 0;
  virtual void PostSharedReceives(PhysicalSrq srq, std::span<const ReceiveRequest> requests) = 0;
  // At most kMaxDatagramBytes.
  virtual void PostDatagram(const Address& to, std::span<const std::byte> datagram) = 0;
  // False while more datagrams would be dropped for lack of room. Only Poll() makes it true again.
  virtual bool HasRoomForDatagrams() const { return true; }

  // For a NIC that reaches outside. The first is false if that port of the host is not to be had.
  virtual bool Listen(uint16_t /*port*/) { return false; }
  virtual void StopListening(uint16_t /*port*/) {}
  virtual void TellOutside(const cm::Message& /*message*/) {}

  // For a NIC that lends queues. The first is null if that context has no PD with a loan.
  virtual const Loan* FindLoan(ContextId /*borrower*/) const { return nullptr; }
  virtual void WakeBorrower(ContextId /*borrower*/) {}
  // It has no objects left.
  virtual void EndLoan(ContextId /*borrower*/) {}
  virtual void EndLoans(ContainerId /*container*/) {}

  // Does a bounded amount of work. Returns when it next has to be called if nothing new is posted
  // or submitted: `now` if work is left, kNever if none is in sight.
  virtual Time Poll(Time now) = 0;

  // A shard that has nothing to do sleeps until one of these descriptors is readable, and then
  // calls OnReadable(). A NIC with no descriptor uses the shard's waker
  // (backends/interface/backend.h).
  virtual std::vector<int> descriptors() const { return {}; }
  // Fails if the device can no longer be used.
  virtual Result<> OnReadable(int /*descriptor*/) { return {}; }
  // Makes sure that new work wakes the thread. False if it must poll once more before it sleeps.
  virtual bool PrepareToSleep() { return true; }
};

}  // namespace freeflow::nic
