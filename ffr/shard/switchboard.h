// A shard's world (core/host/host.h): where addresses are, and the way to the other shards and
// hosts.
//
// To other hosts, all shards are one node. So what comes from there goes to the shard that has the
// address that it is for.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "core/host/host.h"

namespace freeflow::router {

class Shards;

// Where a context's events go.
class EventSink {
 public:
  // As Host::WriteEvent().
  virtual bool WriteEvent(ChannelHandle channel, std::span<const std::byte> record) = 0;
  // The context's card has failed. This destroys the object.
  virtual void OnDeviceFailed() = 0;

 protected:
  ~EventSink() = default;
};

class Switchboard final : public Host {
 public:
  Switchboard(Shards& shards, uint32_t index) : shards_(shards), index_(index) {}
  virtual ~Switchboard() = default;

  // Those of the shard's containers.
  std::unordered_map<ContextId, EventSink*> sessions;

  void OnReclaimNeeded(ContainerId container) override;
  void OnPortChanged() override;

 private:
  uint64_t Random() override;
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::optional<Gid> OtherAddress(TenantId tenant, const Gid& address) override;
  std::span<const Profile> ProfilesAt(TenantId tenant, const Gid& address) override;
  std::optional<cm::Endpoint> FindBackend(TenantId tenant, const Gid& client,
                                          const cm::Endpoint& service, Protocol protocol) override;
  bool HasRivals(TenantId tenant) override;
  NodeId FabricArbiter() override;
  NodeId HostOf(NodeId node) override;
  std::shared_ptr<Account> AccountOf(TenantId tenant) override;
  std::shared_ptr<Account> AccountOfNic(RailId rail) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  std::optional<nic::Address> PortOf(NodeId node, RailId rail) override;
  bool SendsFrom(NodeId node, const nic::Address& port) override;
  void ShareDatagram(const ArrivedDatagram& datagram) override;
  void OnAddressChanged() override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  Shards& shards_;
  uint32_t index_;
  std::vector<NodeId> nodes_;
  std::array<uint64_t, 32> random_{};
  size_t random_left_ = 0;
};

}  // namespace freeflow::router
