// A context is one open device of a program, with all the objects that the program has made on it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "core/device/container.h"
#include "core/device/queue_pair.h"
#include "core/runtime/rail.h"

namespace freeflow {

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

// Where a context is in a migration (core/migration/protocol.h).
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
  Rail* rail = nullptr;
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
  bool was_reached = true;    // see abi::AskIfReached; one that has migrated may have been

  // For the direct path (core/abi/direct.h).
  SharedMemory exported;
  uint64_t export_name = 0;  // by which the host finds its files
  // For lent queues (core/abi/card.h).
  bool can_borrow = false;     // its library
  uint32_t invalidations = 0;  // that have been taken from its list
  uint32_t lent_binds = 0;     // that a peer may yet invalidate

  std::optional<HeldRequest> held;
  uint32_t open_commands = 0;
  uint32_t port_events = 0;
  bool closing = false;
  std::function<void()> on_closed;

  Presence presence = Presence::kHere;
  bool close_wanted = false;  // once the migration is over
  std::function<void(const abi::Reply&)> on_resumed;

  nic::Nic& nic() const { return *rail->nic; }
  bool IsDirect() const { return export_name != 0 || can_borrow; }
  bool IsHeld() const { return presence >= Presence::kStopping; }
  // The shard must not touch its rings or its page.
  bool IsAway() const { return presence >= Presence::kLeft; }
};

// Whether its next PDs and QPs should have lent queues.
inline bool MayBorrow(const Context& context) {
  const ContainerGrant& grant = context.container->grant;
  return context.can_borrow && grant.is_direct && grant.is_confined &&
         context.nic().capabilities().lends_queues;
}

// Has the library look at a lent QP's link.
inline void AlertBorrower(const QueuePair& qp) {
  nic::Nic& nic = qp.context->nic();
  nic.FindLoan(qp.context->id)->page->MarkForReview(qp.creation.qp);
  nic.WakeBorrower(qp.context->id);
}

inline peer::Connection ConnectionOf(const QueuePair& qp) {
  return {.tenant = qp.context->container->tenant->id,
          .from = {qp.link.source, qp.qpn},
          .to = {qp.attributes.path.destination.Address(), qp.attributes.peer_qpn}};
}

// The RDMA-CM ID of this container that was told of that QP, or null.
inline CmId* FindIntroducer(const Container& container, const Gid& peer, VirtualQpn peer_qpn) {
  const auto [first, last] = container.introducers.equal_range({peer, peer_qpn});
  return first == last ? nullptr : std::prev(last)->second;
}

}  // namespace freeflow
