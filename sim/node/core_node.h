// The production core on a NIC, with an inbox in place of the links between routers. A subclass
// decides when the shard runs, how long a message takes, and what the directory says.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <random>

#include "core/shard.h"

namespace freeflow::sim {

// Where each tenant's addresses are.
using Directory = std::map<std::pair<TenantId, Gid>, NodeId>;

inline std::optional<NodeId> LookUp(const Directory& directory, TenantId tenant,
                                    const Gid& address) {
  const auto found = directory.find({tenant, address});
  return found == directory.end() ? std::nullopt : std::optional(found->second);
}

inline bool HasOtherTenants(const Directory& directory, TenantId tenant) {
  return !directory.empty() &&
         (directory.begin()->first.first != tenant || directory.rbegin()->first.first != tenant);
}

// `When` is a point in time on the cluster's clock.
template <typename When>
class CoreNode : private Host {
 public:
  CoreNode(const CoreNode&) = delete;
  CoreNode& operator=(const CoreNode&) = delete;
  virtual ~CoreNode() = default;

  NodeId id() const { return id_; }
  nic::Nic& nic() { return *nic_; }
  // For a call that gives the shard work. The shard is polled after it.
  Shard& shard() {
    Wake();
    return shard_;
  }
  virtual void Wake() = 0;

 protected:
  CoreNode(NodeId id, uint64_t seed, std::unique_ptr<nic::Nic> nic,
           std::unique_ptr<SchedulingPolicy> policy, const abi::Limits& limits)
      : id_(id),
        random_(seed),
        nic_(std::move(nic)),
        policy_(std::move(policy)),
        shard_(id, limits, *this, std::array{nic_.get()}, *policy_) {}

  uint64_t Random() final { return random_(); }
  Shard& shard_to_run() { return shard_; }

  // Messages are delivered in the order of these calls.
  void Enqueue(When at, NodeId from, const peer::Message& message) {
    inbox_.push_back({at, from, message});
  }
  When NextDelivery() const { return inbox_.empty() ? When::max() : inbox_.front().at; }
  void DeliverDue(When now) {
    for (; !inbox_.empty() && inbox_.front().at <= now; inbox_.pop_front())
      shard_.Deliver(inbox_.front().from, inbox_.front().message);
  }

 private:
  struct Delivery {
    When at;
    NodeId from;
    peer::Message message;
  };

  NodeId id_;
  std::mt19937_64 random_;
  std::deque<Delivery> inbox_;
  std::unique_ptr<nic::Nic> nic_;
  std::unique_ptr<SchedulingPolicy> policy_;
  Shard shard_;
};

}  // namespace freeflow::sim
