#include "ffr/router.h"

#include <spdlog/spdlog.h>
#include <sys/signalfd.h>

#include <csignal>

#include "ffo/base/names/names.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

constexpr Duration kTimeForOldRouterToEnd = std::chrono::seconds(10);

}  // namespace

Result<std::unique_ptr<Router>> Router::Start(admin::Daemon& daemon) {
  const sigset_t stops = admin::BlockStopSignals();
  Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) return loop.error();
  const Result<NodeId> self = admin::NodeOf(daemon.settings);
  if (!self) return self.error();
  std::unique_ptr<Router> router(new Router(daemon, *self, std::move(*loop)));
  RETURN_IF_ERROR(router->shards_.Open(daemon));
  router->shards_.on_cards_changed =
      std::bind_front(&Containers::ShowDevices, &router->containers_);
  router->shards_.on_reclaim_needed = std::bind_front(&Reclaimer::Ask, &router->reclaimer_);
  router->signals_ = router->loop_->Add(os::UniqueFd(signalfd(-1, &stops, SFD_CLOEXEC)),
                                        [started = router.get()] { started->stopping_ = true; });
  if (!router->signals_ || !router->follower_.works() || !router->snapshot_.works() ||
      !router->host_limit_.works() || !router->balancer_.works() || !router->reclaimer_.works() ||
      !router->profiles_expiry_.works())
    return os::SystemFailure("cannot watch for signals and timers");
  if (daemon.takes_over) {
    router->takeover_.emplace(
        MigrationEnd::Parts{*router->loop_, router->shards_, router->containers_},
        router->follower_, daemon,
        Takeover::Handlers{std::bind_front(&Router::OpenForBusiness, router.get()),
                           std::bind_front(&Router::OnTakenOver, router.get())});
    RETURN_IF_ERROR(router->takeover_->Start(router->shards_.rails().uses_streams()));
  } else {
    RETURN_IF_ERROR(router->ServeMetrics());
    RETURN_IF_ERROR(router->OpenForBusiness());
  }
  return router;
}

Router::Router(admin::Daemon& daemon, NodeId self, std::unique_ptr<EventLoop> loop)
    : daemon_(daemon),
      folder_(daemon.folder),
      loop_(std::move(loop)),
      directory_(self),
      links_(*loop_,
             {std::bind_front(&Router::OnContact, this), std::bind_front(&Router::OnFrame, this)}),
      shards_(*loop_, daemon.settings, janitor_, directory_, links_),
      containers_(folder_, *loop_, shards_, directory_, grants_),
      follower_(*loop_, folder_.orchestrator().socket, std::bind_front(&Router::OnUpdate, this),
                [this] { TrustProfilesFor({}); }),
      host_limit_(*loop_, shards_, containers_, grants_),
      reports_{shards_, containers_,        directory_,      follower_,
               links_,  policy_learned_at_, daemon.settings, daemon.is_service},
      migrations_({*loop_, shards_, containers_}, links_),
      attachments_(folder_, containers_, migrations_),
      tunnels_(*loop_, links_, janitor_, daemon.settings.accept_processes),
      handover_({*loop_, shards_, containers_}, links_, follower_, daemon.lock),
      balancer_({*loop_, shards_, containers_}, grants_),
      reclaimer_({*loop_, shards_, containers_}),
      admin_({*loop_, daemon_.folder, containers_, attachments_, shards_, links_, migrations_,
              tunnels_, handover_, reports_, [this] { stopping_ = true; }}),
      snapshot_(*loop_, reports_),
      metrics_retry_(*loop_,
                     [this] {
                       const Result<> serving = ServeMetrics();
                       if (!serving && Now() < ready_at_ + kTimeForOldRouterToEnd) return;
                       if (!serving) spdlog::error("{}", serving.error().message);
                       metrics_retry_.Stop();
                     }),
      profiles_expiry_(*loop_, [this] { TrustProfilesFor({}); }) {
  TrustProfilesFor({});
}

Result<> Router::ServeMetrics() {
  const admin::Settings& settings = daemon_.settings;
  if (settings.on_kubernetes() && !metrics_socket_) {
    Result<os::UniqueFd> listener = os::Listen(folder_.metrics_socket(), 0600, SOCK_STREAM);
    if (!listener) return listener.error();
    metrics_socket_.emplace(std::move(*listener), RoutesOf(snapshot_).metrics);
  }
  if (!settings.metrics) return {};
  auto started =
      metrics::HttpServer::Start(admin::AddressIn(settings.metrics), RoutesOf(snapshot_));
  if (!started) return started.error();
  http_ = std::move(*started);
  return {};
}

Result<> Router::OpenForBusiness() {
  containers_.OwnFolder();
  if (daemon_.settings.advertise) {
    const Result<ffo::Token> token = admin::TokenOf(daemon_.settings);
    if (!token) return token.error();
    RETURN_IF_ERROR(links_.Listen(directory_.self(), shards_.ports(), shards_.SoftPorts(), *token,
                                  daemon_.settings.no_encryption));
    links_.SetHosts(directory_.hosts());
  }
  return admin_.Listen(daemon_.files.socket);
}

void Router::OnTakenOver(const Result<Duration>& blackout) {
  if (!blackout) {
    taken_over_ = blackout.error();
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
  balancer_.Start();
  daemon_.SayReady();
}

void Router::OnContact(NodeId node, bool reachable) {
  for (const auto& runner : shards_.all()) runner->shard().SetReachable(node, reachable);
  if (reachable) return;
  migrations_.OnContactLost(node);
  tunnels_.OnContactLost(node);
}

void Router::OnFrame(NodeId from, const Frame& frame) {
  if (const auto* message = std::get_if<peer::Message>(&frame)) shards_.Deliver(from, *message);
  if (const auto* relayed = std::get_if<Relayed>(&frame)) admin_.OnRelayed(from, *relayed);
  if (const auto* part = std::get_if<MigrationPart>(&frame)) migrations_.OnFrame(from, *part);
  if (const auto* part = std::get_if<TunnelPart>(&frame)) tunnels_.OnFrame(from, *part);
}

records::Usage Router::OnUpdate(const api::Update& update, Time arrived_at) {
  std::set<TenantId> refiltered;
  if (update.has_policy()) {
    policy_learned_at_ = arrived_at;
    for (const std::string& tenant : grants_.SetPolicy(update.policy(), containers_.tenants()))
      refiltered.insert(ffo::TenantIdOf(tenant));
    containers_.OnPolicyChanged();
  }
  if (update.has_elsewhere()) {
    grants_.SetElsewhere(update.elsewhere());
    containers_.OnUsageChanged();
  }
  Directory::Changes changes = directory_.Apply(update);
  refiltered.merge(changes.unpaired);
  admin_.OnFiltersChanged(refiltered);
  if (changes.hosts) {
    links_.SetHosts(directory_.hosts());
    containers_.OnHostsChanged();
  }
  containers_.OnNodesChanged(changes.nodes_of);
  containers_.OnProfilesChanged(changes.profiles_of);
  TrustProfilesFor(std::chrono::milliseconds(update.current_for_ms()));
  const std::string name = directory_.NameOf(directory_.self());
  for (const auto& runner : shards_.all()) {
    if (changes.addresses) runner->shard().OnDirectoryChanged();
    runner->pacer().SetFastpath(grants_.FastpathOfHost(name));
  }
  if (update.has_policy() || changes.hosts) host_limit_.Set(grants_.LimitOfHost(name));
  if (update.complete() && !follower_.in_step() && !takeover_) attachments_.FollowAll();
  return containers_.Usage();
}

void Router::TrustProfilesFor(Duration time) {
  if (!daemon_.settings.on_kubernetes()) return;
  const bool is_current = time != Duration{};
  is_current ? profiles_expiry_.StartOnce(time) : profiles_expiry_.Stop();
  if (!grants_.SetProfiles(is_current ? Profiles::kCurrent : Profiles::kStale)) return;
  spdlog::info(is_current ? "the policy is current, so new connections are made"
                          : "the policy may be out of date, so new connections wait");
  containers_.OnPolicyChanged();
  for (const auto& runner : shards_.all()) runner->shard().OnDirectoryChanged();
}

Router::~Router() {
  if (admin_.is_listening()) unlink(folder_.router().socket.c_str());
  links_.Close();
  // Before the mappings go, and before programs take over their rings.
  shards_.rails().Close();
}

Result<> Router::Run() {
  if (!takeover_) SayReady();
  shards_.Run(stopping_);
  return taken_over_;
}

}  // namespace freeflow::router
