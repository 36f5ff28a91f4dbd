#include "ffr/router.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/random.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "core/policies.h"
#include "ffo/names.h"

namespace freeflow::router {
namespace {

// A router that does not sleep looks at its descriptors this often: sooner while they are in use,
// and after every poll while streams to other hosts are.
constexpr Duration kShortestIoInterval = std::chrono::microseconds(20);
constexpr Duration kLongestIoInterval = std::chrono::microseconds(500);
constexpr Duration kTimeForOldRouterToEnd = std::chrono::seconds(10);

os::Result<std::unique_ptr<SchedulingPolicy>> PolicyOf(const admin::Settings& settings) {
  if (!settings.scheduler) return Policies().front().make();
  if (auto policy = MakePolicy(*settings.scheduler)) return policy;
  std::vector<std::string_view> names;
  for (const NamedPolicy& policy : Policies()) names.push_back(policy.name);
  return os::Failure{fmt::format("no scheduler is named {}; use one of {}",
                                 ffo::Quoted(*settings.scheduler), fmt::join(names, ", "))};
}

}  // namespace

os::Result<std::unique_ptr<Router>> Router::Start(admin::Daemon& daemon) {
  const sigset_t stops = admin::BlockStopSignals();
  os::Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) return loop.failure();
  const os::Result<NodeId> self = admin::NodeOf(daemon.settings);
  if (!self) return self.failure();
  os::Result<std::unique_ptr<SchedulingPolicy>> policy = PolicyOf(daemon.settings);
  if (!policy) return policy.failure();
  os::Result<std::unique_ptr<HostNic>> nic = HostNic::Open(daemon.settings, *self, **loop);
  if (!nic) return nic.failure();
  std::unique_ptr<Router> router(
      new Router(daemon, *self, std::move(*loop), std::move(*nic), std::move(*policy)));
  router->signals_ = router->loop_->Add(os::UniqueFd(signalfd(-1, &stops, SFD_CLOEXEC)),
                                        [started = router.get()] { started->stopping_ = true; });
  if (!router->signals_ || !router->follower_.works() || !router->census_.works())
    return os::SystemFailure("cannot watch for signals and timers");
  os::MaybeFailure failure;
  if (daemon.takes_over) {
    router->takeover_.emplace(
        MoveEnd::Parts{*router->loop_, router->shard_, router->containers_}, router->follower_,
        daemon,
        Takeover::Handlers{std::bind_front(&Router::OpenForBusiness, router.get()),
                           std::bind_front(&Router::OnTakenOver, router.get())});
    failure = router->takeover_->Start(router->nic_->name() == "soft");
  } else {
    failure = router->ServeMetrics();
    if (!failure) failure = router->OpenForBusiness();
  }
  if (failure) return *failure;
  return router;
}

Router::Router(admin::Daemon& daemon, NodeId self, std::unique_ptr<EventLoop> loop,
               std::unique_ptr<HostNic> nic, std::unique_ptr<SchedulingPolicy> policy)
    : daemon_(daemon),
      folder_(daemon.folder),
      loop_(std::move(loop)),
      nic_(std::move(nic)),
      directory_(self),
      links_(*loop_,
             {std::bind_front(&Router::OnContact, this), std::bind_front(&Router::OnFrame, this)}),
      policy_(std::move(policy)),
      shard_(self, abi::Limits{}, *this, nic_->nic(), *policy_),
      pacer_(shard_, daemon.mode, daemon.allow_realtime),
      containers_(folder_, *loop_, shard_, janitor_, directory_, entitlements_),
      follower_(*loop_, folder_.orchestrator().socket, std::bind_front(&Router::OnUpdate, this)),
      port_counters_(shard_, containers_, janitor_),
      reports_{shard_, containers_,        directory_,   follower_,       pacer_,
               links_, policy_learned_at_, nic_->name(), daemon.settings, daemon.is_service},
      migrations_({*loop_, shard_, containers_}, links_),
      attachments_(folder_, containers_, migrations_),
      tunnels_(*loop_, links_, janitor_, daemon.settings.accept_processes),
      handover_({*loop_, shard_, containers_}, links_, follower_, daemon.lock),
      admin_({*loop_, containers_, attachments_, pacer_, links_, migrations_, tunnels_, handover_,
              reports_, [this] { stopping_ = true; }}),
      census_(*loop_, reports_),
      metrics_retry_(*loop_, [this] {
        const os::MaybeFailure failure = ServeMetrics();
        if (failure && Now() < ready_at_ + kTimeForOldRouterToEnd) return;
        if (failure) spdlog::error("{}", failure->message);
        metrics_retry_.Stop();
      }) {}

os::MaybeFailure Router::ServeMetrics() {
  const admin::Settings& settings = daemon_.settings;
  if (!settings.metrics) return std::nullopt;
  auto started = metrics::HttpServer::Start(admin::AddressIn(settings.metrics), RoutesOf(census_));
  if (!started) return started.failure();
  http_ = std::move(*started);
  return std::nullopt;
}

os::MaybeFailure Router::OpenForBusiness() {
  containers_.OwnFolder();
  if (daemon_.settings.advertise) {
    const os::Result<ffo::Token> token = admin::TokenOf(daemon_.settings);
    if (!token) return token.failure();
    if (os::MaybeFailure failure = links_.Listen(
            directory_.self(), nic_->nic().capabilities().address, nic_->networked(), *token))
      return failure;
    links_.SetHosts(directory_.hosts());
  }
  return admin_.Listen(daemon_.files.socket);
}

void Router::OnTakenOver(const os::Result<Duration>& blackout) {
  if (!blackout) {
    failure_ = blackout.failure();
    stopping_ = true;
    return;
  }
  reports_.restart_blackout = *blackout;
  attachments_.FollowAll();
  SayReady();
  metrics_retry_.Start(std::chrono::milliseconds(20));
}

void Router::SayReady() {
  spdlog::info("router started in {} mode", admin::kModeNames.at(Raw(daemon_.mode)));
  ready_at_ = Now();
  daemon_.SayReady();
}

void Router::OnContact(NodeId node, bool reachable) {
  shard_.SetReachable(node, reachable);
  if (reachable) return;
  migrations_.OnContactLost(node);
  tunnels_.OnContactLost(node);
}

void Router::OnFrame(NodeId from, const Frame& frame) {
  if (const auto* message = std::get_if<peer::Message>(&frame)) shard_.Deliver(from, *message);
  if (const auto* relayed = std::get_if<Relayed>(&frame)) admin_.OnRelayed(from, *relayed);
  if (const auto* part = std::get_if<MovePart>(&frame)) migrations_.OnFrame(from, *part);
  if (const auto* part = std::get_if<TunnelPart>(&frame)) tunnels_.OnFrame(from, *part);
}

records::Usage Router::OnUpdate(const api::Update& update, Time arrived_at) {
  if (update.has_policy()) {
    policy_learned_at_ = arrived_at;
    entitlements_.SetPolicy(update.policy());
    containers_.OnPolicyChanged();
  }
  if (update.has_elsewhere()) {
    entitlements_.SetElsewhere(update.elsewhere());
    containers_.OnUsageChanged();
  }
  const Directory::Changes changes = directory_.Apply(update);
  if (changes.hosts) links_.SetHosts(directory_.hosts());
  if (changes.addresses) shard_.OnDirectoryChanged();
  containers_.OnNodesChanged(changes.nodes_of);
  const std::string name = directory_.NameOf(directory_.self());
  pacer_.SetFastpath(entitlements_.FastpathOfHost(name));
  if (update.has_policy() || changes.hosts) shard_.SetLinkLimit(entitlements_.LimitOfHost(name));
  if (update.complete() && !follower_.in_step() && !takeover_) attachments_.FollowAll();
  return containers_.Usage();
}

Router::~Router() {
  if (admin_.is_listening()) unlink(folder_.router().socket.c_str());
  links_.Close();
  // Before the mappings go, and before programs take over their rings.
  nic_->Close();
}

os::MaybeFailure Router::Run() {
  if (!takeover_) SayReady();
  while (!stopping_ && !nic_->has_failed()) {
    links_.Flush();
    const Time now = Now();
    const Shard::PollResult result = shard_.Poll(now);
    pacer_.OnPoll(now, result, links_.TakeDataActivity());
    if (loop_->RunSoon()) continue;
    const bool io_is_due = now >= next_io_check_;
    if (!io_is_due && !result.worked && !pacer_.Spin(now)) {
      Sleep(now, std::min(result.next, port_counters_.Refresh(now)));
    } else if (io_is_due || pacer_.streams_are_busy(now)) {
      CheckDescriptors();
    }
  }
  return stopping_ ? failure_ : os::Failure{"the NIC has failed"};
}

void Router::CheckDescriptors() {
  const bool any = loop_->Check();
  loop_->Dispatch();
  const Time now = Now();
  port_counters_.Refresh(now);
  if (any) last_io_ = now;
  next_io_check_ = now + std::clamp((now - last_io_) / 8, kShortestIoInterval, kLongestIoInterval);
}

void Router::Sleep(Time now, Time until) {
  pacer_.BeforeSleep(now);
  if (links_.has_output() || !shard_.PrepareToSleep()) return;
  loop_->WaitUntil(until);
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
  return directory_.Locate(tenant, address);
}

std::span<const NodeId> Router::NodesOf(TenantId tenant) { return directory_.NodesOf(tenant); }

std::optional<nic::Address> Router::PortOf(NodeId node) {
  return node == directory_.self() ? nic_->nic().capabilities().address : links_.PortOf(node);
}

void Router::Send(NodeId to, const peer::Message& message) { links_.Send(to, message); }

bool Router::WriteEvent(ContextId context, ChannelHandle channel,
                        std::span<const std::byte> record) {
  Session* session = containers_.FindSession(context);
  return session != nullptr && session->WriteEvent(channel, record);
}

}  // namespace freeflow::router
