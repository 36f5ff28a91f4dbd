// Passes what one rail's NIC reports to the parts of the shard.
#pragma once

#include "core/shard_parts.h"

namespace freeflow {

class RailListener final : public nic::Listener {
 public:
  RailListener(ShardParts& parts, Rail& rail) : parts_(parts), rail_(rail) {}
  virtual ~RailListener() = default;

 private:
  void OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) override {
    parts_.runtime.OnNicAnswer(ticket, result);
  }
  void OnCompletions(std::span<const nic::Completion> completions) override {
    parts_.runtime.NoteWork();
    parts_.completion_path.DeliverCompletions(completions);
  }
  void OnQpFailed(nic::QpTag tag, AsyncEvent cause) override {
    parts_.connections.OnPhysicalFailure(QpOf(tag), cause);
  }
  void OnReceiveNeeded(nic::QpTag tag) override { parts_.receives.OnReceiveNeeded(QpOf(tag)); }
  void OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) override {
    parts_.runtime.NoteWork();
    parts_.datagrams.DeliverDatagram(from, datagram);
  }
  void OnPortChanged(bool up) override { parts_.events.RaisePortEvent(rail_, up); }
  void OnAddressChanged() override { parts_.runtime.host().OnAddressChanged(); }
  void OnOutsideMessage(const cm::Message& message) override {
    parts_.runtime.Receive(kOutside, message);
  }
  void OnLentCqEvent(ContextId borrower, CqHandle handle) override {
    Context* context = parts_.registry.FindContext(borrower);
    CompletionQueue* cq =
        context == nullptr || context->IsAway() ? nullptr : Find(context->cqs, handle);
    if (cq != nullptr && cq->channel != nullptr && cq->ring.Disarm(/*solicited=*/true))
      parts_.events.RaiseCompletionEvent(*context, *cq);
  }

  QueuePair& QpOf(nic::QpTag tag) const { return *parts_.registry.QpOf(FlowId{Raw(tag)}); }

  ShardParts& parts_;
  Rail& rail_;
};

}  // namespace freeflow
