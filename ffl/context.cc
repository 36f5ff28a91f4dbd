#include "ffl/context.h"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "ffl/memory/threads.h"
#include "ffl/recovery.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

// The router never writes to the lifeline. It closes it, or dies, once it has stopped
// touching the context's memory. A thread must wait for that, since the program's own may all be
// blocked reading a channel.
void* Watch(void* argument) {
  Context& context = *static_cast<Context*>(argument);
  Syscall(SYS_prctl, PR_SET_NAME, "freeflow");
  AddOwnThread();
  char nothing = 0;
  while (Syscall(SYS_recvfrom, context.lifeline.get(), &nothing, 1, 0) == -EINTR) {
  }
  if (!context.closing) TakeOverFromRouter(context);
  RemoveOwnThread();
  return nullptr;
}

int StartWatcher(Context& context) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  pthread_attr_setsigmask_np(&attributes, &all);  // the program's signals are for its own threads
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, Watch, &context);
  pthread_attr_destroy(&attributes);
  if (error == 0) context.watcher = thread;
  return error;
}

}  // namespace

Context::~Context() {
  closing = true;
  link.HangUp();
  if (watcher) {
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_join(*watcher, nullptr);
    pthread_setcancelstate(cancellation, nullptr);
  }
  if (!async_end_given && channels.contains(abi::kAsyncChannel)) {
    Syscall(SYS_close, channels.at(abi::kAsyncChannel).reading_end());
  }
  for (const auto& [handle, qp] : qps) queue_pairs.Remove(Raw(handle));
  for (const auto& [handle, cq] : cqs) completion_queues.Remove(Raw(handle));
  for (const auto& [handle, srq] : srqs) shared_queues.Remove(Raw(handle));
  for (const auto& [handle, address] : addresses) address_handles.Remove(handle);
}

int Context::Open(const std::string& container_folder) {
  if (const int error = link.Connect(container_folder)) return error;
  if (const int error = ring_memory.Open()) return error;
  const std::optional<RingMemory::Block> block = ring_memory.Allocate(sizeof(abi::DoorbellPage));
  if (!block) return ENOMEM;
  page = reinterpret_cast<abi::DoorbellPage*>(block->data);

  std::array<int, 4> ends{};
  const abi::Reply reply = link.Call(abi::Hello{}, std::array{ring_memory.RangeOf(*block)}, ends);
  if (reply.error == EIO) Warn("the router turned this connection away; see its log");
  if (reply.error != 0) return reply.error;
  limits = reply.limits;
  address = reply.address;
  doorbell.Adopt(ends[0]);
  lifeline.Adopt(ends[1]);
  channels.try_emplace(abi::kAsyncChannel, ends[2], ends[3], sizeof(abi::AsyncEventRecord));
  return StartWatcher(*this);
}

abi::Reply Context::CallToDestroy(const abi::Request& request) {
  abi::Reply reply = link.Call(request);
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

void Context::WakeRouter() const {
  const uint64_t ring = 1;
  Syscall(SYS_write, doorbell.get(), &ring, sizeof ring);
}

}  // namespace freeflow::ffl
