#include "ffr/router.h"

#include <sys/random.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <cassert>
#include <csignal>
#include <cstdlib>

#include "backends/soft/soft_nic.h"

namespace freeflow::router {
namespace {

constexpr NodeId kThisNode{1};

// A router that does not sleep looks at its descriptors this often: sooner while they are in use.
constexpr Duration kShortestIoInterval = std::chrono::microseconds(20);
constexpr Duration kLongestIoInterval = std::chrono::microseconds(500);

Time Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

os::Result<std::unique_ptr<Router>> Router::Start(const admin::HostFolder& folder,
                                                  const Options& options) {
  // Before any thread starts, so that all inherit the mask.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  os::Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) return loop.failure();
  std::unique_ptr<Router> router(new Router(folder, options, std::move(*loop)));
  router->signals_ = router->loop_->Add(os::UniqueFd(signalfd(-1, &stops, SFD_CLOEXEC)),
                                        [self = router.get()] { self->stopping_ = true; });
  if (!router->signals_) return os::SystemFailure("cannot watch for signals");
  if (os::MaybeFailure failure = router->admin_.Listen(folder.socket())) return *failure;
  return router;
}

Router::Router(const admin::HostFolder& folder, const Options& options,
               std::unique_ptr<EventLoop> loop)
    : folder_(folder),
      loop_(std::move(loop)),
      fabric_({[] {}}),  // a lone port gets no mail
      nic_(soft::MakeNic(fabric_, 0)),
      shard_(kThisNode, abi::Limits{}, *this, *nic_, policy_),
      pacer_(shard_, options.mode, options.allow_realtime),
      containers_(folder, *loop_, shard_, janitor_),
      admin_({*loop_, shard_, containers_, pacer_, [this] { stopping_ = true; }}) {}

Router::~Router() { unlink(folder_.socket().c_str()); }

void Router::Run() {
  while (!stopping_) {
    const Time now = Now();
    const Shard::PollResult result = shard_.Poll(now);
    pacer_.OnPoll(now, result);
    if (now >= next_io_check_) {
      CheckDescriptors();
    } else if (!result.worked && !pacer_.Spin(now)) {
      Sleep(now, result.next);
    }
  }
}

void Router::CheckDescriptors() {
  const bool any = loop_->Wait({});
  loop_->Dispatch();
  const Time now = Now();
  if (any) last_io_ = now;
  next_io_check_ = now + std::clamp((now - last_io_) / 8, kShortestIoInterval, kLongestIoInterval);
}

void Router::Sleep(Time now, Time until) {
  pacer_.BeforeSleep(now);
  if (!shard_.PrepareToSleep()) return;
  loop_->Wait(until == kNever ? Duration::max() : until - now);
  shard_.Wake();
  last_io_ = Now();
  next_io_check_ = last_io_ + kShortestIoInterval;
  pacer_.OnWake(last_io_);
  loop_->Dispatch();
}

uint64_t Router::Random() {
  if (random_left_ == 0) {
    // The kernel never cuts short a request of up to 256 bytes.
    static_assert(sizeof random_ <= 256);
    if (getentropy(random_.data(), sizeof random_) != 0) std::abort();
    random_left_ = random_.size();
  }
  return random_.at(--random_left_);
}

// Every address is on this host or nowhere, and the shard knows which.
std::optional<NodeId> Router::Locate(TenantId /*tenant*/, const Gid& /*address*/) {
  return kThisNode;
}

std::span<const NodeId> Router::NodesOf(TenantId /*tenant*/) { return {&kThisNode, 1}; }

nic::Address Router::PortOf(NodeId /*node*/) { return nic_->capabilities().address; }

void Router::Send(NodeId /*to*/, const peer::Message& /*message*/) {
  assert(false && "Locate() names no other node");
}

bool Router::WriteEvent(ContextId context, ChannelHandle channel,
                        std::span<const std::byte> record) {
  Session* session = containers_.FindSession(context);
  return session != nullptr && session->WriteEvent(channel, record);
}

}  // namespace freeflow::router
