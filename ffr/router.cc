#include "ffr/router.h"

#include <sys/random.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "ffr/peers/node_address.h"

namespace freeflow::router {
namespace {

constexpr NodeId kLoneNode{1};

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
  const admin::Settings& settings = options.settings;
  const os::Result<NodeId> self = settings.advertise ? ParseNode(*settings.advertise) : kLoneNode;
  if (!self) return self.failure();
  os::Result<std::unique_ptr<HostNic>> nic = HostNic::Open(settings, **loop);
  if (!nic) return nic.failure();
  std::unique_ptr<Router> router(
      new Router(folder, options, *self, std::move(*loop), std::move(*nic)));
  if (os::MaybeFailure failure = router->JoinPeers(settings)) return *failure;
  router->signals_ = router->loop_->Add(os::UniqueFd(signalfd(-1, &stops, SFD_CLOEXEC)),
                                        [started = router.get()] { started->stopping_ = true; });
  if (!router->signals_) return os::SystemFailure("cannot watch for signals");
  if (os::MaybeFailure failure = router->admin_.Listen(folder.socket())) return *failure;
  return router;
}

Router::Router(const admin::HostFolder& folder, const Options& options, NodeId self,
               std::unique_ptr<EventLoop> loop, std::unique_ptr<HostNic> nic)
    : folder_(folder),
      loop_(std::move(loop)),
      nic_(std::move(nic)),
      mesh_(self, *loop_,
            {[this](NodeId from, const peer::Message& message) { shard_.Deliver(from, message); },
             [this](NodeId node, bool reachable) { shard_.SetReachable(node, reachable); }}),
      shard_(self, abi::Limits{}, *this, nic_->nic(), policy_),
      pacer_(shard_, options.mode, options.allow_realtime),
      containers_(folder, *loop_, shard_, janitor_, mesh_),
      admin_({*loop_, shard_, containers_, pacer_, mesh_.links(), nic_->name(), options.settings,
              [this] { stopping_ = true; }}) {}

os::MaybeFailure Router::JoinPeers(const admin::Settings& settings) {
  if (!settings.advertise) return std::nullopt;
  if (nic_->is_soft())
    return os::Failure{
        "the soft NIC stays within one host; use --nic rxe:DEV or mlx5:DEV with --advertise"};
  if (os::MaybeFailure failure = mesh_.links().Listen(
          mesh_.self(), nic_->nic().capabilities().address, *settings.token_file))
    return failure;
  if (settings.peers.size() > PeerLinks::kMaxPeers)
    return os::Failure{"a router has at most 512 peers; name fewer"};
  for (const std::string& peer : settings.peers) {
    const os::Result<NodeId> node = ParseNode(peer);
    if (!node) return node.failure();
    mesh_.links().Dial(*node);
  }
  return std::nullopt;
}

Router::~Router() {
  unlink(folder_.socket().c_str());
  // Before the mappings go, and before programs take over their rings.
  nic_->Close();
}

bool Router::Run() {
  while (!stopping_ && !nic_->has_failed()) {
    mesh_.links().Flush();
    const Time now = Now();
    const Shard::PollResult result = shard_.Poll(now);
    pacer_.OnPoll(now, result);
    if (now >= next_io_check_) {
      CheckDescriptors();
    } else if (!result.worked && !pacer_.Spin(now)) {
      Sleep(now, result.next);
    }
  }
  return stopping_;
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
  if (mesh_.links().has_output() || !shard_.PrepareToSleep()) return;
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

std::optional<NodeId> Router::Locate(TenantId tenant, const Gid& address) {
  return mesh_.Locate(tenant, address);
}

std::span<const NodeId> Router::NodesOf(TenantId tenant) { return mesh_.NodesOf(tenant); }

std::optional<nic::Address> Router::PortOf(NodeId node) {
  return node == mesh_.self() ? nic_->nic().capabilities().address
                              : mesh_.links().peers().at(node).port;
}

void Router::Send(NodeId to, const peer::Message& message) { mesh_.links().Send(to, message); }

bool Router::WriteEvent(ContextId context, ChannelHandle channel,
                        std::span<const std::byte> record) {
  Session* session = containers_.FindSession(context);
  return session != nullptr && session->WriteEvent(channel, record);
}

}  // namespace freeflow::router
