// From a receive ring, a QP's or an SRQ's, to the NIC.
//
// A NIC that asks for receives gets them when a message needs one, and the program posts without a
// doorbell. Any other NIC gets each as soon as the doorbell rings, and the program waits for that
// unless its peer retries for ever. A UD QP's receives stay in their ring until a datagram comes
// (datagram_path.h).
#pragma once

#include <array>
#include <vector>

#include "core/datapath/send_poller.h"
#include "core/device/events.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class ReceivePath {
 public:
  ReceivePath(Runtime& runtime, Registry& registry, Events& events, SendPoller& poller);

  // The physical QP has started to take receives.
  void OpenReceives(QueuePair& qp);
  // Whether the program rings the doorbell for each receive from now on.
  static void WantReceives(ReceiveQueue& receive, bool wanted);

  // Decides anew whether the program waits for its receives to reach the NIC. Call it before the
  // peer learns that it may send.
  void ReviewReceiveWaits(QueuePair& qp);

  void OnReceiveNeeded(QueuePair& qp);

  void OnReceiveDoorbell(QueuePair& qp);
  void OnReceiveDoorbell(SharedReceiveQueue& srq);

  // Takes back one of ReceiveQueue::freezes.
  void Unfreeze(QueuePair& qp);
  void Unfreeze(SharedReceiveQueue& srq);

  // False if the NIC would hold all the SRQ's receives, and leave none for datagrams.
  bool CanServe(const SharedReceiveQueue& srq, QpType type) const;
  // The SRQ has a new QP of that type.
  void Serve(SharedReceiveQueue& srq, QpType type);

  // Takes the next receive of the QP's ring, or of its SRQ's. Returns the id for its completion.
  static uint32_t TakeReceive(QueuePair& qp);
  // That receive is over. Returns the program's id of it.
  uint64_t RetireSharedReceive(SharedReceiveQueue& srq, uint32_t id);

 private:
  uint32_t PostBatch(QueuePair& qp);
  uint32_t PostBatch(SharedReceiveQueue& srq);
  template <typename Owner>
  void PostAll(Owner& owner);
  template <typename Owner>
  void CountFiniteRnrSender(Owner& owner, bool more);
  template <typename Owner>
  void Open(Owner& owner);
  template <typename Owner>
  void AwaitReceives(Owner& owner);
  template <typename Owner>
  void PostOrWait(QueuePair& qp, Owner& owner);
  void ReviewLaggingReceivers();

  Runtime& runtime_;
  Registry& registry_;
  Events& events_;
  SendPoller& poller_;
  // Enough to spread the cost of a post over several messages.
  static constexpr uint32_t kBatchSize = 16;

  std::array<nic::ReceiveRequest, kBatchSize> batch_{};
  std::array<nic::Sge, size_t{kBatchSize} * abi::kMaxSges> sges_{};
  std::vector<FlowId> lagging_;  // a message waits while their programs catch up
  Timer lag_timer_{runtime_.timers(), [this] { ReviewLaggingReceivers(); }};
};

}  // namespace freeflow
