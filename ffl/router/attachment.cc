#include "ffl/router/attachment.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>

#include "ffl/memory/arena/packing.h"
#include "ffl/memory/hold/threads.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/thread.h"

namespace freeflow::ffl {
namespace {

constexpr long kRetryNanoseconds = 2'000'000;
// For a router that is being replaced, or has yet to expect the context: about ten seconds.
constexpr int kTriesToReturn = 5000;

bool Exists(const std::string& path) { return Syscall(SYS_access, path.c_str(), F_OK) == 0; }

}  // namespace

abi::Reply Attachment::Greet(const std::string& container_folder, RailId rail) {
  folder_ = container_folder;
  if (const int error = ring_memory.Open()) return {.error = error};
  const std::optional<RingMemory::Block> block = ring_memory.Allocate(sizeof(abi::DoorbellPage));
  if (!block) return {.error = ENOMEM};
  page = reinterpret_cast<abi::DoorbellPage*>(block->data);

  std::array<int, 2> ends{};
  abi::Reply reply{};
  // A router that has just handed over hangs up on whoever was waiting for it.
  for (int hang_ups = 0; hang_ups < 2; hang_ups += reply.error == EIO) {
    if (const int error = link.Connect(folder_, abi::kSocketName)) {
      if (error == ENODEV)
        Warn("cannot reach the router; see `freeflow status`. The container's folder is ", folder_);
      return {.error = error};
    }
    reply = link.Call(abi::Hello{rail}, std::array{ring_memory.RangeOf(*block)}, ends);
    if (reply.error != EINPROGRESS && reply.error != EIO) break;
    link.Close();
    Nap(kRetryNanoseconds);
    AwaitThaw();
  }
  if (reply.error == EIO) Warn("the router turned this connection away; see its log");
  if (reply.error != 0) return reply;
  doorbell_.Adopt(ends[0]);
  lifeline_.Adopt(ends[1]);
  return reply;
}

int Attachment::Watch() {
  const auto run = [](void* self) -> void* {
    Syscall(SYS_prctl, PR_SET_NAME, "freeflow");
    AddOwnThread();
    static_cast<Attachment*>(self)->Listen();
    RemoveOwnThread();
    return nullptr;
  };
  pthread_t thread{};
  const int error = StartThread(thread, run, this);
  if (error == 0) watcher_ = thread;
  return error;
}

void Attachment::Close() {
  const std::scoped_lock inside(gate);
  closing_ = true;
  link.HangUp();
  if (watcher_) JoinThread(*watcher_);
}

void Attachment::WakeRouter() const {
  const uint64_t ring = 1;
  Syscall(SYS_write, doorbell_.get(), &ring, sizeof ring);
}

// The router closes the lifeline, or dies, once it has stopped touching the context's memory.
void Attachment::Listen() {
  using enum abi::Notice::Kind;
  for (abi::Notice notice{};;) {
    const int64_t size =
        Syscall(SYS_recvfrom, lifeline_.get(), &notice, sizeof notice, MSG_WAITALL);
    if (size == -EINTR) continue;
    if (size != sizeof notice || (notice.kind == kDetach && !Travel(notice.token))) break;
    if (notice.kind == kRest) {
      Rest();
    } else if (notice.kind != kJoin || Join(abi::kNextSocketName, notice.token) == 0) {
      gate.Open();
    }
  }
  if (!closing_) owner_.OnRouterGone();
  gate.Open();
}

// A thread inside may itself be waiting for this one to find the router gone.
void Attachment::Rest() {
  gate.Close();
  while (!gate.IsEmpty()) {
    pollfd news{lifeline_.get(), POLLRDHUP, 0};
    if (Syscall(SYS_poll, &news, 1, 1) > 0) return;
  }
  link.Call(abi::AtRest{});
}

int Attachment::Join(const char* socket_name, ContextId token) {
  RouterLink next;
  std::array<int, 2> ends{};
  int error = next.Connect(folder_, socket_name);
  if (error == 0) error = next.Call(abi::Return{token}, std::array{ring_memory.Whole()}).error;
  if (error != 0) return error;
  if (owner_.ReturnObjects(next) != 0 || next.Call(abi::Resume{}, {}, ends).error != 0)
    return ECANCELED;
  doorbell_.Replace(ends[0]);
  lifeline_.Adopt(ends[1]);
  // A ring since the router resumed may have gone to the old doorbell.
  WakeRouter();
  link.TakeOver(next);
  owner_.OnJoined();
  return 0;
}

// The process may be frozen at any moment from the hang-up on, and go on on another host.
bool Attachment::Travel(ContextId token) {
  owner_.OnDetach();
  PackArena([this] { return Exists(folder_ + '/' + abi::kPausedName); });
  lifeline_.Close();
  link.Close();
  AwaitThaw();
  if (UnpackArena() != 0 || !ring_memory.FillAgain() || owner_.OnReattach() != 0) return false;
  for (int tries = 0; tries < kTriesToReturn; ++tries) {
    const int error = Join(abi::kSocketName, token);
    if (error != EINPROGRESS) return error == 0;
    Nap(kRetryNanoseconds);
  }
  return false;
}

void Attachment::AwaitThaw() const {
  const std::string marker = folder_ + '/' + abi::kPausedName;
  while (Exists(marker)) Nap(kRetryNanoseconds);
}

}  // namespace freeflow::ffl
