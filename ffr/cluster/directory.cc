#include "ffr/cluster/directory.h"

#include "ffo/base/names/address_text.h"
#include "ffo/base/names/node_address.h"

namespace freeflow::router {

Directory::Changes Directory::Apply(const api::Update& update) {
  Changes changes{.hosts = !update.hosts().empty(),
                  .addresses = !update.addresses().empty() || !update.services().empty(),
                  .profiles_of = pods_.Apply(update)};
  if (update.starts_over()) {
    ++round_;
    starting_over_ = true;
  }
  for (const api::Update::HostChange& host : update.hosts()) {
    hosts_[NodeId{host.node()}] = {host.name(), round_};
    if (host.name().empty()) hosts_.erase(NodeId{host.node()});
  }
  for (const api::Update::AddressChange& address : update.addresses()) {
    const Key key{TenantId{address.tenant()}, ffo::GidOf(address.address())};
    const NodeId node{address.node()};
    const auto before = remote_.extract(key);
    if (Raw(node) != 0 && node != self_) {
      remote_[key] = {node, round_};
      Count(key.first, node, 1, changes);
    }
    claimed_.erase(key);
    if (node == self_) claimed_[key] = round_;
    const auto other = others_.extract(key);
    if (!address.other_address().empty())
      others_[key] = {ffo::GidOf(address.other_address()), round_};
    if (other && other.mapped().value != OtherAddress(key.first, key.second))
      changes.unpaired.insert(key.first);
    if (before) Count(key.first, before.mapped().value, -1, changes);
  }
  if (update.complete() && std::exchange(starting_over_, false)) DropUnnamed(changes);
  return changes;
}

void Directory::DropUnnamed(Changes& changes) {
  changes.hosts |=
      std::erase_if(hosts_, [&](const auto& host) { return host.second.round != round_; }) != 0;
  std::erase_if(claimed_, [&](const auto& entry) { return entry.second != round_; });
  std::erase_if(others_, [&](const auto& entry) { return entry.second.round != round_; });
  std::erase_if(remote_, [&](const auto& entry) {
    if (entry.second.round != round_) Count(entry.first.first, entry.second.value, -1, changes);
    return entry.second.round != round_;
  });
}

void Directory::Count(TenantId tenant, NodeId node, int change, Changes& changes) {
  const int64_t count = counts_[{tenant, node}] += change;
  if (count == 0) counts_.erase({tenant, node});
  if (count == 0 || count == change) changes.nodes_of.insert(tenant);
}

void Directory::Hold(TenantId tenant, const Gid& address) {
  ++own_[{tenant, address}];
  ++counts_[{tenant, self_}];
}

void Directory::Release(TenantId tenant, const Gid& address) {
  if (--own_.at({tenant, address}) == 0) own_.erase({tenant, address});
  if (--counts_.at({tenant, self_}) == 0) counts_.erase({tenant, self_});
}

std::optional<NodeId> Directory::Locate(TenantId tenant, const Gid& address) const {
  if (own_.contains({tenant, address}) || claimed_.contains({tenant, address})) return self_;
  const auto found = remote_.find({tenant, address});
  return found == remote_.end() ? std::nullopt : std::optional(found->second.value);
}

std::optional<Gid> Directory::OtherAddress(TenantId tenant, const Gid& address) const {
  const auto found = others_.find({tenant, address});
  return found == others_.end() ? std::nullopt : std::optional(found->second.value);
}

std::optional<Gid> Directory::NextAddress(TenantId tenant, const Gid& after) const {
  std::optional<Gid> next;
  const auto look_in = [&](const auto& table) {
    const auto found = table.upper_bound({tenant, after});
    if (found != table.end() && found->first.first == tenant &&
        (!next || found->first.second < *next))
      next = found->first.second;
  };
  look_in(own_);
  look_in(claimed_);
  look_in(remote_);
  return next;
}

void Directory::ListNodesOf(TenantId tenant, std::vector<NodeId>& nodes) const {
  nodes.clear();
  for (auto it = counts_.lower_bound({tenant, {}});
       it != counts_.end() && it->first.first == tenant; ++it)
    nodes.push_back(it->first.second);
}

std::vector<NodeId> Directory::hosts() const {
  std::vector<NodeId> nodes;
  nodes.reserve(hosts_.size());
  for (const auto& [node, name] : hosts_) nodes.push_back(node);
  return nodes;
}

std::string Directory::NameOf(NodeId node) const {
  const auto found = hosts_.find(node);
  return found == hosts_.end() ? ffo::FormatNode(node) : found->second.value;
}

}  // namespace freeflow::router
