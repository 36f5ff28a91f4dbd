// Finds new work without looking at idle QPs or idle contexts.
//
// A QP that is not watched (send_poller.h) sets its bit in the context's doorbell page. The shard
// polls the page of each context that was active lately. Any other context, like all of them while
// the shard sleeps, must also write to its doorbell eventfd.
#pragma once

#include <span>
#include <vector>

#include "core/datapath/receive_path.h"
#include "core/datapath/send_poller.h"
#include "core/device/connection_control.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class Doorbells {
 public:
  Doorbells(Runtime& runtime, SendPoller& poller, ReceivePath& receives,
            ConnectionControl& control);

  void NoteActivity(Context& context) {
    context.last_active = runtime_.now();
    if (!context.active) Activate(context);
  }
  // Its page is polled no more.
  void Deactivate(Context& context);
  // The same for the contexts that have been idle for that long.
  void DeactivateIdle(Duration idle);
  std::span<Context* const> active_contexts() const { return active_; }

  // Marks each QP that has rung for a new send as ready, and passes on new receives.
  void FindWork() {
    // Answering a doorbell never adds a context: it acts only on its own, which is active.
    for (Context* context : active_) {
      if (HasDoorbells(*context)) AnswerDoorbells(*context);
    }
  }

  // The same for all that one context has rung for so far.
  void AnswerAll(Context& context);

  // Tells the active contexts that the shard sleeps. False if work came first.
  bool AnnounceSleep(const abi::DoorbellPage* defers_for);
  void AnnounceWake();

 private:
  static bool HasDoorbells(const Context& context) {
    return (context.doorbells.groups | context.doorbells.words | context.page->top.load()) != 0;
  }
  void AnswerDoorbell(QueuePair& qp);
  void AnswerDoorbell(Context& context, uint32_t doorbell);
  void AnswerDoorbells(Context& context);
  void Activate(Context& context);

  Runtime& runtime_;
  SendPoller& poller_;
  ReceivePath& receives_;
  ConnectionControl& control_;
  std::vector<Context*> active_;
};

}  // namespace freeflow
