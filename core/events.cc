#include "core/events.h"

#include <algorithm>
#include <span>

namespace freeflow {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(10);

template <typename Record>
bool WriteRecord(ShardState& shard, const Context& context, const Channel& channel,
                 const Record& record) {
  return shard.host.WriteEvent(context.id, channel.handle, std::as_bytes(std::span(&record, 1)));
}

bool Write(ShardState& shard, const Context& context, const Channel& channel,
           const PendingEvent& event) {
  const bool written =
      channel.handle == abi::kAsyncChannel
          ? WriteRecord(shard, context, channel,
                        abi::AsyncEventRecord{event.cookie, event.event, 0})
          : WriteRecord(shard, context, channel, abi::CompletionEventRecord{event.cookie});
  if (written) ++*event.counter;
  return written;
}

void Raise(ShardState& shard, const Context& context, Channel& channel, const PendingEvent& event) {
  if (context.IsAway()) return;
  if (channel.backlog.empty() && Write(shard, context, channel, event)) return;
  // Room for one event from each object, however many share the channel.
  const size_t room =
      kMaxEventBacklog + context.cqs.size() + context.qps.size() + context.srqs.size();
  if (channel.backlog.size() < room) channel.backlog.push_back(event);
  shard.backlogged_contexts.insert(context.id);
  shard.next_backlog_retry = std::min(shard.next_backlog_retry, shard.now + kRetryInterval);
}

// True if nothing is left.
bool Drain(ShardState& shard, Context& context) {
  bool drained = true;
  for (auto& [handle, channel] : context.channels) {
    while (!channel.backlog.empty() && Write(shard, context, channel, channel.backlog.front())) {
      channel.backlog.pop_front();
    }
    drained = drained && channel.backlog.empty();
  }
  return drained;
}

}  // namespace

void RaiseCompletionEvent(ShardState& shard, Context& context, CompletionQueue& cq) {
  Raise(shard, context, *cq.channel, {cq.creation.cookie, {}, &cq.completion_events});
}

void RaiseAsyncEvent(ShardState& shard, Context& context, CompletionQueue& cq, AsyncEvent event) {
  Raise(shard, context, context.channels.at(abi::kAsyncChannel),
        {cq.creation.cookie, event, &cq.async_events});
}

void RaiseAsyncEvent(ShardState& shard, QueuePair& qp, AsyncEvent event) {
  Raise(shard, *qp.context, qp.context->channels.at(abi::kAsyncChannel),
        {qp.creation.cookie, event, &qp.async_events});
}

void RaiseAsyncEvent(ShardState& shard, SharedReceiveQueue& srq, AsyncEvent event) {
  Raise(shard, *srq.context, srq.context->channels.at(abi::kAsyncChannel),
        {srq.creation.cookie, event, &srq.async_events});
}

void RaisePortEvent(ShardState& shard, bool up) {
  shard.port_down = !up;
  for (auto& [id, context] : shard.contexts) {
    context.page->port_down = shard.port_down;
    Raise(
        shard, context, context.channels.at(abi::kAsyncChannel),
        {abi::kPort, up ? AsyncEvent::kPortActive : AsyncEvent::kPortError, &context.port_events});
  }
}

void ShowAddresses(Context& context) {
  const Addresses& addresses = context.container->addresses;
  context.page->has_ipv6 = addresses.ipv6.has_value();
  context.page->lid = addresses.Primary().Lid();
}

void RaiseGidEvent(ShardState& shard, const Container& container) {
  for (auto& [id, context] : shard.contexts) {
    if (context.container != &container) continue;
    ShowAddresses(context);
    Raise(shard, context, context.channels.at(abi::kAsyncChannel),
          {abi::kPort, AsyncEvent::kGidChanged, &context.port_events});
  }
}

void ForgetEvents(Channel& channel, const uint32_t& counter) {
  std::erase_if(channel.backlog,
                [&](const PendingEvent& event) { return event.counter == &counter; });
}

void RetryEventBacklogs(ShardState& shard) {
  std::erase_if(shard.backlogged_contexts, [&](ContextId id) {
    const auto found = shard.contexts.find(id);
    return found == shard.contexts.end() || Drain(shard, found->second);
  });
  shard.next_backlog_retry =
      shard.backlogged_contexts.empty() ? kNever : shard.now + kRetryInterval;
}

}  // namespace freeflow
