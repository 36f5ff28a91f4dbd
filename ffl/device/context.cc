#include "ffl/device/context.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "ffl/device/recovery.h"
#include "ffl/device/unused_notice.h"

namespace freeflow::ffl {

Context::~Context() {
  NoteUseOf(*this);
  // While the router still says which peers are alive.
  if (direct) direct->Shut();
  attachment.Close();
  direct.reset();
  card.reset();
  if (!async_end_given && channels.contains(abi::kAsyncChannel)) {
    Syscall(SYS_close, channels.at(abi::kAsyncChannel).reading_end());
  }
  for (const auto& [handle, qp] : qps) queue_pairs.Remove(Raw(handle));
  for (const auto& [handle, cq] : cqs) completion_queues.Remove(Raw(handle));
  for (const auto& [handle, srq] : srqs) shared_queues.Remove(Raw(handle));
  for (const auto& [handle, address] : addresses) address_handles.Remove(handle);
}

int Context::Open(const std::string& container_folder, RailId of_device) {
  const abi::Reply reply = attachment.Greet(container_folder, of_device);
  if (reply.error != 0) return reply.error;
  page = attachment.page;
  limits = reply.limits;
  address = reply.address;
  rail = of_device;
  active_speed = reply.active_speed;
  active_width = reply.active_width;
  std::array<int, 2> ends{};
  if (const int error = link.OpenChannel(abi::kAsyncChannel, ends)) return error;
  channels.try_emplace(abi::kAsyncChannel, ends[0], ends[1], sizeof(abi::AsyncEventRecord));
  const auto raise_event = [](void* cq) { RaiseCompletionEvent(*static_cast<Cq*>(cq)); };
  if (reply.direct_path == abi::DirectPath::kPeerMemory)
    direct = direct::DirectContext::Open(attachment, limits, raise_event);
  if (reply.direct_path == abi::DirectPath::kCard)
    card = card::CardContext::Open(attachment, raise_event);
  return attachment.Watch();
}

// The gate is closed, so neither table changes.
int Context::ReturnObjects(RouterLink& to) {
  for (const auto& [handle, channel] : channels) {
    if (const int error = to.ConnectChannel(handle, channel.writing_end())) return error;
  }
  for (const auto& [handle, memory] : regions) {
    if (const int error = memory->ReturnTo(to, handle)) return error;
  }
  return direct ? direct->OfferTo(to) : 0;
}

void Context::OnDetach() {
  direct::DirectContext::DetachAll();
  if (card) card->Detach();
}

void Context::OnJoined() {
  if (card) card->Attach();
}

void Context::OnRouterGone() {
  if (card) card->Detach();
  if (direct) direct->OnRouterGone();
  TakeOverFromRouter(*this);
}

void RaiseCompletionEvent(Cq& cq) {
  const std::scoped_lock lock(cq.context->mutex);
  const auto channel = cq.context->channels.find(*cq.channel);
  if (channel == cq.context->channels.end()) return;
  const abi::CompletionEventRecord record{reinterpret_cast<uint64_t>(cq.program_cq)};
  channel->second.Append(std::as_bytes(std::span(&record, 1)));
  ++cq.own_events;
}

abi::Reply Context::CallToDestroy(const abi::Request& request) {
  abi::Reply reply = link.Call(request);
  // The kernel's answer for a handle that it does not know (lookup_get_idr_uobject).
  if (reply.error == EINVAL && !std::holds_alternative<abi::LeaveGroup>(request))
    reply.error = ENOENT;
  if (reply.error != EIO) return reply;
  // The router may still be closing the context, with the object's memory in use.
  while (!router_gone) Syscall(SYS_sched_yield);
  return {};
}

uint32_t Context::SettleEvents(std::optional<ChannelHandle> channel, const void* object,
                               uint32_t written, uint32_t acknowledged) {
  const auto found = channel ? channels.find(*channel) : channels.end();
  if (found == channels.end()) return acknowledged;
  if (written == 0 && !router_gone) return 0;
  const uint32_t unread = found->second.Withdraw(reinterpret_cast<uint64_t>(object));
  return router_gone ? acknowledged : written - unread;
}

}  // namespace freeflow::ffl
