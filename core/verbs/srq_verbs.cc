#include "core/verbs/srq_verbs.h"

#include <algorithm>
#include <cerrno>

namespace freeflow {
namespace {

void EraseSrq(Context& context, SharedReceiveQueue& srq) {
  Events::Forget(context.channels.at(abi::kAsyncChannel), srq.async_events);
  --srq.pd->users;
  --context.container->usage.srqs;
  context.srqs.erase(SrqHandle{srq.creation.srq});
}

}  // namespace

SrqVerbs::SrqVerbs(Runtime& runtime, RingAttachments& rings) : runtime_(runtime), rings_(rings) {}

Verdict SrqVerbs::CheckSize(const Command& command, uint32_t receives, uint32_t sges) {
  const abi::Limits& limits = runtime_.limits();
  if (receives == 0 || receives > limits.queue_depth || sges > limits.sges) {
    return Refusal{EINVAL,
                   "an SRQ needs from 1 to max_srq_wr receives, of up to max_srq_sge parts"};
  }
  if (!HoldsRing(command.memory, abi::SrqLayout(receives, sges).size_bytes())) {
    return kBadRingMemory;
  }
  return {};
}

SharedReceiveQueue& SrqVerbs::InsertSrq(const Command& command, const abi::CreateSrq& request,
                                        Pd& pd) {
  Context& context = command.context;
  const abi::SrqLayout layout(request.receives, request.sges);
  SharedReceiveQueue& srq = context.srqs[request.srq];
  srq.creation = request;
  srq.memory = command.memory;
  srq.lease = command.lease;
  srq.context = &context;
  srq.pd = &pd;
  // Hardware cannot resize its queue, so a ring that has grown feeds it as it empties. A NIC that
  // asks holds only the receives in use.
  const nic::Capabilities& nic = runtime_.capabilities();
  srq.depth = nic.asks_for_receives ? nic.max_queue_depth : layout.capacity();
  srq.receive = {.keys = {&context, &pd}, .sges = request.sges};
  context.IsAway() ? rings_.Detach(srq.receive) : RingAttachments::MapRing(srq, 0);
  ++pd.users;
  ++context.container->usage.srqs;
  return srq;
}

Verdict SrqVerbs::Run(const Command& command, const abi::CreateSrq& request) {
  Context& context = command.context;
  Pd* pd = Find(context.pds, request.pd);
  if (pd == nullptr) return kNoSuchObject;
  if (request.srq == abi::kNoSrq || Raw(request.srq) >= abi::kMaxSrqHandles ||
      context.srqs.contains(request.srq)) {
    return kHandleTaken;
  }
  RETURN_IF_ERROR(CheckSize(command, request.receives, request.sges));
  if (context.container->usage.srqs >= runtime_.limits().srqs) {
    return Refusal{ENOMEM, "the container has as many SRQs as max_srq allows; destroy some"};
  }
  SharedReceiveQueue& srq = InsertSrq(command, request, *pd);
  runtime_.AskNic(*command.context.rail,
                  nic::CreateSrq{pd->physical, srq.depth, std::max(request.sges, 1U)},
                  [command, &srq](const nic::ControlResult& result) {
                    if (result.error != 0) {
                      EraseSrq(command.context, srq);
                      command.reply(NicRefusal(result.error));
                      return;
                    }
                    srq.physical = result.srq;
                    command.reply({});
                  });
  return {};
}

Verdict SrqVerbs::Run(const Command& command, const abi::ResizeSrq& request) {
  SharedReceiveQueue* srq = Find(command.context.srqs, request.srq);
  if (srq == nullptr) return kNoSuchObject;
  RETURN_IF_ERROR(CheckSize(command, request.receives, srq->receive.sges));
  if (request.receives < std::max(srq->limit, srq->receive.ring.in_flight())) {
    return Refusal{EINVAL, "max_wr is below the SRQ's limit or its receives; ask for more"};
  }
  srq->receive.ring.UseSlots(
      abi::SrqLayout(request.receives, srq->receive.sges).EntrySlots(command.memory.data));
  srq->resized = {request.receives, command.memory, command.lease};
  command.reply({});
  return {};
}

Verdict SrqVerbs::Run(const Command& command, const abi::ArmSrq& request) {
  SharedReceiveQueue* srq = Find(command.context.srqs, request.srq);
  if (srq == nullptr) return kNoSuchObject;
  if (request.limit > srq->receive.ring.capacity()) {
    return Refusal{EINVAL, "srq_limit is above the SRQ's max_wr; lower it"};
  }
  srq->limit = request.limit;
  command.reply({});
  return {};
}

Verdict SrqVerbs::Run(const Command& command, const abi::QuerySrq& request) {
  const SharedReceiveQueue* srq = Find(command.context.srqs, request.srq);
  if (srq == nullptr) return kNoSuchObject;
  command.reply({.srq_limit = srq->limit});
  return {};
}

Verdict SrqVerbs::Run(const Command& command, const abi::DestroySrq& request) {
  SharedReceiveQueue* srq = Find(command.context.srqs, request.srq);
  if (srq == nullptr) return kNoSuchObject;
  if (srq->users != 0) return Refusal{EBUSY, "the SRQ still has QPs; destroy them first"};
  srq->receive.open = false;
  runtime_.AskNic(*command.context.rail, nic::DestroySrq{srq->physical},
                  [command, srq](const nic::ControlResult&) {
                    const abi::Reply reply{.async_events = srq->async_events};
                    EraseSrq(command.context, *srq);
                    command.reply(reply);
                  });
  return {};
}

}  // namespace freeflow
