// What a shard needs from the world around it. The router implements this with system calls, and a
// simulation with queues. The shard calls it on its own thread, and it must not call back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/host/peer_message.h"
#include "core/policy/lease.h"
#include "core/policy/profile.h"
#include "core/types/ids.h"

namespace freeflow {

struct ArrivedDatagram {
  NodeId source;
  TenantId tenant;
  Gid destination;
  const nic::Address& port;
  std::span<const std::byte> bytes;
};

class Host {
 public:
  // Bits that a container cannot predict.
  virtual uint64_t Random() = 0;

  // The node that hosts a tenant's address. All containers with one address are on one node.
  virtual std::optional<NodeId> Locate(TenantId tenant, const Gid& address) = 0;

  // The other address of the container that has this one, if it has two.
  virtual std::optional<Gid> OtherAddress(TenantId /*tenant*/, const Gid& /*address*/) {
    return std::nullopt;
  }

  // For a tenant that has profiles. None while no pod is known to have the address. They are valid
  // until the next Shard::Grant().
  virtual std::span<const Profile> ProfilesAt(TenantId /*tenant*/, const Gid& /*address*/) {
    return {};
  }
  // Where the client's RDMA-CM calls go, if that address and port are a Kubernetes Service's.
  virtual std::optional<cm::Endpoint> FindBackend(TenantId /*tenant*/, const Gid& /*client*/,
                                                  const cm::Endpoint& /*service*/,
                                                  Protocol /*protocol*/) {
    return std::nullopt;
  }

  // The nodes that host any of a tenant's addresses. Valid until the next call.
  virtual std::span<const NodeId> NodesOf(TenantId tenant) = 0;
  // Where a node takes the datagrams of a rail: on that rail, if it has a card there. None until it
  // has been heard from.
  virtual std::optional<nic::Address> PortOf(NodeId node, RailId rail) = 0;

  // Whether any other tenant has an address, on any node.
  virtual bool HasRivals(TenantId tenant) = 0;
  // The node that divides bottlenecks inside the fabric. Nodes agree on it while they are in
  // contact.
  virtual NodeId FabricArbiter() = 0;

  // The next five matter where several shards look like one node to those of other hosts.
  virtual NodeId HostOf(NodeId node) { return node; }
  virtual std::shared_ptr<Account> AccountOf(TenantId /*tenant*/) {
    return std::make_shared<Account>();
  }
  virtual std::shared_ptr<Account> AccountOfNic(RailId /*rail*/) {
    return std::make_shared<Account>();
  }
  virtual bool SendsFrom(NodeId node, const nic::Address& port) { return PortOf(node, {}) == port; }
  // A datagram has passed the check of its source. It may be for a shard beside this one.
  virtual void ShareDatagram(const ArrivedDatagram& /*datagram*/) {}

  // One of the shard's NICs has another address, which other nodes need for their datagrams.
  virtual void OnAddressChanged() {}
  // One has gone up or down.
  virtual void OnPortChanged() {}

  // Shard::NeedsReclaim() has become true for that container.
  virtual void OnReclaimNeeded(ContainerId /*container*/) {}

  // Delivers `message` to another node's Shard::Deliver().
  virtual void Send(NodeId to, const peer::Message& message) = 0;

  // Appends one record to an event channel, whole. False if it is full; the shard tries again.
  // A channel that can never be read drops it.
  virtual bool WriteEvent(ContextId context, ChannelHandle channel,
                          std::span<const std::byte> record) = 0;

 protected:
  ~Host() = default;
};

}  // namespace freeflow
