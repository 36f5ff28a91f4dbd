#include "core/device/events.h"

#include <span>

namespace freeflow {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(10);

}  // namespace

Events::Events(Runtime& runtime, Registry& registry) : runtime_(runtime), registry_(registry) {}

template <typename Record>
bool Events::WriteRecord(const Context& context, const Channel& channel, const Record& record) {
  return runtime_.host().WriteEvent(context.id, channel.handle,
                                    std::as_bytes(std::span(&record, 1)));
}

bool Events::Write(const Context& context, const Channel& channel, const PendingEvent& event) {
  const bool written =
      channel.handle == abi::kAsyncChannel
          ? WriteRecord(context, channel, abi::AsyncEventRecord{event.cookie, event.event, 0})
          : WriteRecord(context, channel, abi::CompletionEventRecord{event.cookie});
  if (written) ++*event.counter;
  return written;
}

void Events::Raise(const Context& context, Channel& channel, const PendingEvent& event) {
  if (context.IsAway()) return;
  if (channel.backlog.empty() && Write(context, channel, event)) return;
  // Room for one event from each object, however many share the channel.
  const size_t room =
      kMaxEventBacklog + context.cqs.size() + context.qps.size() + context.srqs.size();
  if (channel.backlog.size() < room) channel.backlog.push_back(event);
  backlogged_.insert(context.id);
  retry_.SetNoLaterThan(runtime_.now() + kRetryInterval);
}

// True if nothing is left.
bool Events::Drain(Context& context) {
  bool drained = true;
  for (auto& [handle, channel] : context.channels) {
    while (!channel.backlog.empty() && Write(context, channel, channel.backlog.front())) {
      channel.backlog.pop_front();
    }
    drained = drained && channel.backlog.empty();
  }
  return drained;
}

void Events::RaiseCompletionEvent(Context& context, CompletionQueue& cq) {
  Raise(context, *cq.channel, {cq.creation.cookie, {}, &cq.completion_events});
}

void Events::RaiseAsyncEvent(Context& context, CompletionQueue& cq, AsyncEvent event) {
  Raise(context, context.channels.at(abi::kAsyncChannel),
        {cq.creation.cookie, event, &cq.async_events});
}

void Events::RaiseAsyncEvent(QueuePair& qp, AsyncEvent event) {
  Raise(*qp.context, qp.context->channels.at(abi::kAsyncChannel),
        {qp.creation.cookie, event, &qp.async_events});
}

void Events::RaiseAsyncEvent(SharedReceiveQueue& srq, AsyncEvent event) {
  Raise(*srq.context, srq.context->channels.at(abi::kAsyncChannel),
        {srq.creation.cookie, event, &srq.async_events});
}

void Events::RaisePortEvent(Rail& rail, bool up) {
  rail.port_is_up = up;
  runtime_.host().OnPortChanged();
  for (Context& context : registry_.contexts()) {
    if (context.rail != &rail) continue;
    ShowPort(context);
    Raise(
        context, context.channels.at(abi::kAsyncChannel),
        {abi::kPort, up ? AsyncEvent::kPortActive : AsyncEvent::kPortError, &context.port_events});
  }
}

void Events::RaiseGidEvent(const Container& container) {
  for (Context& context : registry_.contexts()) {
    if (context.container != &container) continue;
    ShowPort(context);
    Raise(context, context.channels.at(abi::kAsyncChannel),
          {abi::kPort, AsyncEvent::kGidChanged, &context.port_events});
  }
}

void Events::RetryEventBacklogs() {
  std::erase_if(backlogged_, [&](ContextId id) {
    Context* context = registry_.FindContext(id);
    return context == nullptr || Drain(*context);
  });
  if (!backlogged_.empty()) retry_.Set(runtime_.now() + kRetryInterval);
}

void Events::ShowPort(Context& context) {
  context.page->port_down = !context.rail->port_is_up;
  context.page->lid = context.container->addresses.Primary().Lid();
}

void Events::DrainSoon(const Context& context) {
  backlogged_.insert(context.id);
  retry_.Set(runtime_.now());
}

void Events::Forget(Channel& channel, const uint32_t& counter) {
  std::erase_if(channel.backlog,
                [&](const PendingEvent& event) { return event.counter == &counter; });
}

}  // namespace freeflow
