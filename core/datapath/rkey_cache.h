// Translates the rkeys in a program's WQEs.
//
// An rkey is checked by the peer's NIC, so the sender has to learn its physical value. It asks the
// peer's node once, and keeps the answer until that node revokes it. Of a window's rkey only the
// stem is translated, so binding and invalidating tell no other node anything.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "core/datapath/send_poller.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class RkeyCache {
 public:
  RkeyCache(Runtime& runtime, Registry& registry, SendPoller& poller);

  // Whether the rkey that the QP translated last still holds.
  bool IsRecentValid(const QueuePair& qp) const { return qp.keys.remote_epoch == epoch_; }

  // Fills in the physical rkey, or nic::kNoKey if the peer has none such, so that its NIC refuses
  // the request. False while the peer's node is being asked. The QP is connected.
  bool TranslateRkey(QueuePair& qp, VirtualKey key, PhysicalKey& physical) {
    if (qp.keys.remote != key || !IsRecentValid(qp)) [[unlikely]] {
      if (!FindRkey(qp, key)) return false;
    }
    physical = qp.keys.physical;
    return true;
  }

  // The QP's library has been told an rkey, and has to hear when its peer revokes any.
  void OnLent(const QueuePair& qp);

  // These make the key unknown, here and on every node that was told of it.
  void RevokeKey(Context& context, Region& region);
  void RevokeKey(Context& context, Window& window);
  // For a context that has migrated away, whose objects are then destroyed with no further message.
  void RevokeAllKeys(const Context& context);
  // Calls `then` once the peers have forgotten the revoked key, or have failed to say so.
  void AwaitRevocation(const Context& context, const Region& region, std::function<void()> then);
  // Revocations by that node may have been lost.
  void ForgetKeysOf(NodeId node);

  void OnMessage(NodeId from, const peer::KeyQuery& query);
  void OnMessage(NodeId from, const peer::KeyAnswer& answer);
  void OnMessage(NodeId from, const peer::KeyRevoked& revoked);
  void OnMessage(NodeId from, const peer::Barrier& barrier);

 private:
  struct Wait {
    size_t barriers;
    Time deadline;
    std::function<void()> then;
  };

  void EndWait(uint64_t serial);
  void RememberRkey(QueuePair& qp, VirtualKey key, PhysicalKey physical) const;
  void TellRevoked(const std::vector<NodeId>& told, const Pd& pd, VirtualKey key);
  void RecallLentKeys(NodeId node, peer::DomainId first, peer::DomainId last);
  bool FindRkey(QueuePair& qp, VirtualKey key);

  Runtime& runtime_;
  Registry& registry_;
  SendPoller& poller_;
  std::map<std::tuple<NodeId, peer::DomainId, VirtualKey>, PhysicalKey> cache_;
  std::set<std::tuple<NodeId, peer::DomainId, FlowId>> lent_;
  uint64_t epoch_ = 1;              // advances when a key is revoked
  std::map<uint64_t, Wait> waits_;  // by the barrier's serial
  uint64_t last_serial_ = 0;
  Deadlines<uint64_t> deadlines_{runtime_.timers(), [this](uint64_t serial) { EndWait(serial); }};
};

}  // namespace freeflow
