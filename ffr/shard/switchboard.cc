#include "ffr/shard/switchboard.h"

#include <sys/random.h>

#include <algorithm>
#include <cstdlib>

#include "ffr/shard/shards.h"

namespace freeflow::router {
namespace {

// On their way from the first shard to another. The core bounds those that have come there.
constexpr uint32_t kMaxPassedDatagrams = 4096;

}  // namespace

uint64_t Switchboard::Random() {
  if (random_left_ == 0) {
    // The kernel never cuts short a request of up to 256 bytes.
    static_assert(sizeof random_ <= 256);
    if (getentropy(random_.data(), sizeof random_) != 0) std::abort();
    random_left_ = random_.size();
  }
  return random_.at(--random_left_);
}

std::optional<NodeId> Switchboard::Locate(TenantId tenant, const Gid& address) {
  const std::optional<NodeId> host = shards_.directory.Locate(tenant, address);
  if (shards_.size() == 1 || host != shards_.self()) return host;
  return ffo::ShardNode(*host, shards_.placement.Find(tenant, address));
}

std::optional<Gid> Switchboard::OtherAddress(TenantId tenant, const Gid& address) {
  return shards_.directory.OtherAddress(tenant, address);
}

std::span<const Profile> Switchboard::ProfilesAt(TenantId tenant, const Gid& address) {
  return shards_.directory.pods().ProfilesAt(tenant, address);
}

std::optional<cm::Endpoint> Switchboard::FindBackend(TenantId tenant, const Gid& client,
                                                     const cm::Endpoint& service,
                                                     Protocol protocol) {
  return shards_.directory.pods().FindBackend(tenant, client, service, protocol);
}

bool Switchboard::HasRivals(TenantId tenant) { return shards_.directory.HasOtherTenants(tenant); }

NodeId Switchboard::FabricArbiter() { return shards_.links.FindLowestLinked(); }

NodeId Switchboard::HostOf(NodeId node) { return ffo::HostOf(node); }

std::shared_ptr<Account> Switchboard::AccountOf(TenantId tenant) {
  return shards_.AccountOf(tenant);
}

std::shared_ptr<Account> Switchboard::AccountOfNic(RailId rail) {
  return {shards_.nic_accounts, &shards_.nic_accounts->at(Raw(rail))};
}

std::span<const NodeId> Switchboard::NodesOf(TenantId tenant) {
  shards_.directory.ListNodesOf(tenant, nodes_);
  if (shards_.size() == 1 || std::erase(nodes_, shards_.self()) == 0) return nodes_;
  for (uint32_t i = 0; i < shards_.size(); ++i) {
    if (shards_.placement.Has(tenant, i)) nodes_.push_back(ffo::ShardNode(shards_.self(), i));
  }
  return nodes_;
}

std::optional<nic::Address> Switchboard::PortOf(NodeId node, RailId rail) {
  if (ffo::HostOf(node) == shards_.self()) return shards_.ports().Nearest(ffo::ShardOf(node), rail);
  return shards_.links.PortsOf(node).Nearest(0, rail);
}

bool Switchboard::SendsFrom(NodeId node, const nic::Address& port) {
  const std::span<const nic::Address> ports = ffo::HostOf(node) == shards_.self()
                                                  ? shards_.ports().OfShard(ffo::ShardOf(node))
                                                  : shards_.links.PortsOf(node).all;
  return std::ranges::find(ports, port) != ports.end();
}

void Switchboard::OnAddressChanged() { shards_.OnAddressChanged(); }

void Switchboard::OnReclaimNeeded(ContainerId container) { shards_.OnReclaimNeeded(container); }

void Switchboard::OnPortChanged() { shards_.OnPortChanged(); }

void Switchboard::ShareDatagram(const ArrivedDatagram& datagram) {
  if (index_ != 0 || ffo::HostOf(datagram.source) == shards_.self()) return;
  const Placement& placement = shards_.placement;
  for (uint32_t i = 1; i < shards_.size(); ++i) {
    ShardRunner& to = shards_[i];
    const bool is_meant = datagram.destination.IsMulticast()
                              ? placement.Has(datagram.tenant, i)
                              : placement.Find(datagram.tenant, datagram.destination) == i;
    if (!is_meant || to.datagrams_coming >= kMaxPassedDatagrams) continue;
    ++to.datagrams_coming;
    to.loop().Soon([&to, port = datagram.port,
                    bytes = std::vector(datagram.bytes.begin(), datagram.bytes.end())]() mutable {
      --to.datagrams_coming;
      to.shard().Deliver(port, std::move(bytes));
    });
  }
}

void Switchboard::Send(NodeId to, const peer::Message& message) {
  shards_.Send(index_, to, message);
}

bool Switchboard::WriteEvent(ContextId context, ChannelHandle channel,
                             std::span<const std::byte> record) {
  const auto found = sessions.find(context);
  return found != sessions.end() && found->second->WriteEvent(channel, record);
}

}  // namespace freeflow::router
