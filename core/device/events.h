// Completion events and async events, on their way to a program's channels.
#pragma once

#include <set>

#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

// A channel that nobody reads keeps this many events beyond what its socket holds; later ones are
// dropped.
inline constexpr size_t kMaxEventBacklog = 4096;

class Events {
 public:
  Events(Runtime& runtime, Registry& registry);

  void RaiseCompletionEvent(Context& context, CompletionQueue& cq);
  void RaiseAsyncEvent(Context& context, CompletionQueue& cq, AsyncEvent event);
  void RaiseAsyncEvent(QueuePair& qp, AsyncEvent event);
  void RaiseAsyncEvent(SharedReceiveQueue& srq, AsyncEvent event);
  // To every context on the rail.
  void RaisePortEvent(Rail& rail, bool up);
  // To each of the container's contexts.
  void RaiseGidEvent(const Container& container);

  // Writes to the context's doorbell page what the library must know of the port and its addresses.
  static void ShowPort(Context& context);

  // For events that a migration has brought into the context's backlogs.
  void DrainSoon(const Context& context);
  // Drops the unwritten events that would advance `counter`, whose object is going.
  static void Forget(Channel& channel, const uint32_t& counter);

 private:
  template <typename Record>
  bool WriteRecord(const Context& context, const Channel& channel, const Record& record);
  bool Write(const Context& context, const Channel& channel, const PendingEvent& event);
  void Raise(const Context& context, Channel& channel, const PendingEvent& event);
  bool Drain(Context& context);
  void RetryEventBacklogs();

  Runtime& runtime_;
  Registry& registry_;
  std::set<ContextId> backlogged_;
  Timer retry_{runtime_.timers(), [this] { RetryEventBacklogs(); }};
};

}  // namespace freeflow
