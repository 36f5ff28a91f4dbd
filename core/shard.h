// The virtualization core: the virtual devices of a set of containers, on the host's cards.
//
// A shard is a state machine. It makes no system call, starts no thread and reads no clock: one
// thread calls it and hands in the time, the NICs, memory and messages. More cores mean more
// shards. Callbacks run on that thread, perhaps before the call returns, and must not call the
// shard. After any call that is not const, call Poll() before sleeping.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/abi/control.h"
#include "core/host/container_report.h"
#include "core/host/host.h"
#include "core/host/peer_message.h"
#include "core/host/refusal.h"
#include "core/host/shared_memory.h"
#include "core/migration/protocol.h"
#include "core/nic/nic.h"
#include "core/policy/grants.h"
#include "core/sched/scheduling_policy.h"
#include "core/types/addresses.h"
#include "core/types/clock.h"

namespace freeflow {

class RailListener;
struct ShardParts;

class Shard {
 public:
  using ReplyTo = std::function<void(const abi::Reply&)>;

  struct PollResult {
    bool worked;
    Time next;  // when to poll again if no doorbell, request or message comes first
    // The page of the context whose sends were taken last, if any were. Valid until the next call.
    const abi::DoorbellPage* last_sender;
    Work sent;  // by all contexts
  };

  struct ActivePage {
    abi::DoorbellPage* page;
    Time last_bulk_send;  // to another node, on a QP that had a mebibyte or more under way
  };

  // `host` and `policy` outlive the shard. `nics` are by rail, and not all null.
  Shard(NodeId node, const abi::Limits& limits, Host& host, std::span<nic::Nic* const> nics,
        SchedulingPolicy& policy);
  ~Shard();
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  // Those that all the NICs have.
  const nic::Capabilities& capabilities() const;
  // The rail takes no new context until it has another NIC. Returns those that it still has.
  std::vector<ContextId> FailRail(RailId rail);
  // The rail has no context. Its old NIC is not used from now on, and `nic` may be null.
  void SetNic(RailId rail, nic::Nic* nic);

  // Container and context ids are the caller's. A context's is never used twice, and a container's
  // only once HasContainer() is false, some time after its removal.
  bool HasContainer(ContainerId id) const;
  void AddContainer(ContainerId id, TenantId tenant, const Addresses& addresses);
  // Its contexts get a GID-change event. Connections from an address that has gone fail.
  void SetAddresses(ContainerId id, const Addresses& addresses);
  // Closes its contexts too.
  void RemoveContainer(ContainerId id);
  // Times are as of the last poll.
  ContainerReport Report(ContainerId id) const;
  TenantReport Report(TenantId id) const;
  Duration LinkThrottled() const;
  RailReport Report(RailId id) const;
  TrafficByRail ReportByRail(ContainerId id) const;
  // The containers whose traffic has changed since the last call. Some may have gone.
  bool HasTrafficNews() const;
  std::vector<ContainerId> TakeTrafficNews();
  // Up to `most`, from the place that `cursor` names. It starts at 0, and is 0 again after the
  // last.
  std::vector<ConnectionReport> ListConnections(uint32_t& cursor, size_t most) const;
  // Its part of the answer to abi::ListObjects.
  void ListObjects(ContextId id, const abi::ObjectId& from, abi::ObjectList& list) const;

  // All of it holds at once, but the NIC learns a priority only for QPs that connect from now on.
  void Grant(ContainerId id, const ContainerGrant& grant);
  // A tenant is known here from its first container to its last, and starts with no restriction.
  // Connections that the rules now forbid fail, at both ends.
  void Grant(TenantId id, TenantGrant grant);
  // For all containers together.
  void SetLinkLimit(const Limit& limit);
  // Of the tenant's weight and guarantee, if it sends from other shards too. It starts at 1.
  void SetPartOf(TenantId id, double part);
  // For its quota: what it holds on this host, and on all others.
  Holdings HoldingsOf(TenantId id) const;
  void SetHoldingsElsewhere(TenantId id, const Holdings& holdings);

  // Answers abi::Hello. The context exists only if the reply has no error.
  abi::Reply OpenContext(ContainerId container, ContextId id, SharedMemory doorbell_page,
                         RailId rail = {});
  // One request at a time per context. There is no reply once the context is closed. One that is
  // moving takes only those that return it, from the target's stage kPrepared on.
  void Execute(ContextId id, const abi::Request& request, SharedMemory memory, ReplyTo reply);
  // Frees all that the context holds, over the next polls. After `done`, neither the shard nor the
  // NIC touches its memory.
  void CloseContext(ContextId id, std::function<void()> done);

  // For the direct path (core/abi/direct.h). The first answers abi::OfferExport; `name` is the
  // caller's for the two files, and is not 0. The second gives the name of those that a QP's
  // library may fetch, or 0.
  Verdict SetExport(ContextId id, SharedMemory memory, uint64_t name);
  uint64_t PeerExportOf(ContextId id, QpHandle handle) const;
  // Whether a peer that may no longer do so can still reach the container's memory, or the
  // container has lent queues that it may no longer have. A migration in which its programs travel
  // ends both.
  bool NeedsReclaim(ContainerId id) const;
  // These answer the requests about lent queues (core/abi/card.h).
  void LetBorrow(ContextId id);
  const nic::Loan* FindLoan(ContextId id) const;
  PhysicalKey FindLentKey(ContextId id, RegionHandle handle) const;

  // The two ends of a migration (core/migration/protocol.h). The containers are here and in no
  // other move, and at the target they are empty. `driver` lasts until its last stage. Contexts
  // that are left behind close by themselves; the containers are the caller's to remove.
  void StartSource(migration::Id id, migration::Order order, migration::Driver& driver);
  void StartTarget(migration::Id id, migration::Order order, migration::Driver& driver);
  // These two ignore a migration that is over. Before an arbiter is needed, `false` cancels.
  void Deliver(migration::Id id, migration::Message message);
  void Decide(migration::Id id, bool migrated);
  // Fails for whatever would abort StartSource() at once.
  Result<> CheckMigratable(ContainerId id) const;
  // Whether it has a UC QP, or has used a UD QP since then. A migration can drop their messages.
  bool UsesUnreliableQps(ContainerId id, Time since) const;
  // Whether a connection of one of these has yet to find its peer again after a migration.
  bool IsRelinking(std::span<const ContainerId> ids) const;

  void Deliver(NodeId from, const peer::Message& message);
  // From another shard's Host::ShareDatagram(). It is dropped if too many wait.
  void Deliver(const nic::Address& from, std::vector<std::byte> datagram);
  // Messages to and from that node are being lost, or flow again. RC connections go on meanwhile.
  void SetReachable(NodeId node, bool reachable);

  // Host::Locate() has new answers.
  void OnDirectoryChanged();

  // Does a bounded amount of work.
  PollResult Poll(Time now);

  // The context wrote to its doorbell eventfd.
  void OnDoorbell(ContextId id);
  // Stops polling the contexts that have been idle for that long. They ring to be polled again.
  void RestIdleContexts(Duration idle);
  // Asks programs to ring. If it returns true, sleep and then call Wake(); if false, poll again.
  // The program with the page `defers_for` may put that off, so the sleep must then be short.
  bool PrepareToSleep(const abi::DoorbellPage* defers_for = nullptr);
  void Wake();

  // The doorbell pages of the contexts that were active since then, for the hints in them. Returns
  // true if one of those has the Fastpath switched on, and false if all have it off.
  std::optional<bool> ListActivePages(Time since, std::vector<ActivePage>& pages) const;

 private:
  std::unique_ptr<ShardParts> parts_;
  std::vector<RailListener> listeners_;  // by rail
  std::vector<nic::Nic*> nics_;          // those that the rails have now
};

}  // namespace freeflow
