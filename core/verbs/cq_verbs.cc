#include "core/verbs/cq_verbs.h"

#include <cerrno>

#include "core/datapath/ring_attachments.h"

namespace freeflow {
namespace {

abi::Reply Resize(const Command& command, const abi::ResizeCq& request) {
  CompletionQueue& cq = command.context.cqs.at(request.cq);
  const abi::CqLayout layout(request.entries);
  if (cq.ring.CountUntaken() > request.entries) {
    return Refusal{EINVAL, "the CQ holds more completions than that; poll them first"}.ToReply();
  }
  cq.ring.UseSlots(layout.EntrySlots(command.memory.data));
  cq.resized = {layout.capacity(), command.memory, command.lease};
  return {};
}

}  // namespace

CqVerbs::CqVerbs(Runtime& runtime, Doorbells& doorbells, CmVerbs& cm_verbs)
    : runtime_(runtime), doorbells_(doorbells), cm_verbs_(cm_verbs) {}

Verdict CqVerbs::CheckSize(const Command& command, uint32_t entries) {
  if (entries == 0 || entries > runtime_.limits().cq_entries) {
    return Refusal{EINVAL, "a CQ needs from 1 to max_cqe entries"};
  }
  if (!HoldsRing(command.memory, abi::CqLayout(entries).size_bytes())) return kBadRingMemory;
  return {};
}

Verdict CqVerbs::Run(const Command& command, const abi::CreateChannel& request) {
  Usage& usage = command.context.container->usage;
  if (command.context.channels.contains(request.channel)) return kHandleTaken;
  if (usage.channels >= runtime_.limits().channels) {
    return Refusal{ENOMEM,
                   "the container has too many event channels; let CQs and RDMA-CM IDs share some"};
  }
  ++usage.channels;
  command.context.channels[request.channel].handle = request.channel;
  command.reply({});
  return {};
}

// The host keeps the descriptor.
Verdict CqVerbs::Run(const Command& command, const abi::ConnectChannel& request) {
  if (!command.context.channels.contains(request.channel)) return kNoSuchObject;
  command.reply({});
  return {};
}

Verdict CqVerbs::Run(const Command& command, const abi::DestroyChannel& request) {
  Channel* channel = Find(command.context.channels, request.channel);
  if (channel == nullptr || request.channel == abi::kAsyncChannel) return kNoSuchObject;
  if (channel->users != 0) return Refusal{EBUSY, "the channel still has CQs; destroy them first"};
  while (!channel->cm_ids.empty())
    cm_verbs_.DestroyCmId(command.context.cm_ids.at(*channel->cm_ids.begin()));
  command.context.channels.erase(request.channel);
  --command.context.container->usage.channels;
  command.reply({});
  return {};
}

Verdict CqVerbs::Run(const Command& command, const abi::CreateCq& request) {
  Context& context = command.context;
  Channel* channel = Find(context.channels, request.channel);
  if (channel == nullptr) return kNoSuchObject;
  if (context.cqs.contains(request.cq)) return kHandleTaken;
  RETURN_IF_ERROR(CheckSize(command, request.entries));
  if (context.container->usage.cqs >= runtime_.limits().cqs) {
    return Refusal{ENOMEM, "the container has as many CQs as max_cq allows; destroy some"};
  }

  ++context.container->usage.cqs;
  CompletionQueue& cq = context.cqs[request.cq];
  cq.creation = request;
  cq.memory = command.memory;
  cq.lease = command.lease;
  if (!context.IsAway()) RingAttachments::MapRing(cq, 0);
  if (request.channel != abi::kAsyncChannel) {
    cq.channel = channel;
    ++channel->users;
  }
  command.reply({});
  return {};
}

Verdict CqVerbs::Run(const Command& command, const abi::ResizeCq& request) {
  if (!command.context.cqs.contains(request.cq)) return kNoSuchObject;
  RETURN_IF_ERROR(CheckSize(command, request.entries));
  // A request can overtake the doorbell of sends that were posted before it. On a NIC those would
  // have completed by now, so they get one whole poll first.
  doorbells_.NoteActivity(command.context);
  runtime_.Defer([this, command, request] {
    runtime_.Defer([command, request] { command.reply(Resize(command, request)); });
  });
  return {};
}

Verdict CqVerbs::Run(const Command& command, const abi::DestroyCq& request) {
  Context& context = command.context;
  CompletionQueue* cq = Find(context.cqs, request.cq);
  if (cq == nullptr) return kNoSuchObject;
  if (cq->users != 0) return Refusal{EBUSY, "the CQ still has QPs; destroy them first"};

  Events::Forget(context.channels.at(abi::kAsyncChannel), cq->async_events);
  if (cq->channel != nullptr) {
    Events::Forget(*cq->channel, cq->completion_events);
    --cq->channel->users;
  }
  const abi::Reply reply{.completion_events = cq->completion_events,
                         .async_events = cq->async_events};
  context.cqs.erase(request.cq);
  --context.container->usage.cqs;
  command.reply(reply);
  return {};
}

}  // namespace freeflow
