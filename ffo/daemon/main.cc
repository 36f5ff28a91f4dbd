// ffo: the orchestrator daemon, one on each host. `freeflow up` starts it.
//
// All its state is in the store and in the claim files, so it may be killed at any point.
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include "ffo/base/host/state_folder.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/names/store_url.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/service/daemon.h"
#include "ffo/daemon/daemon_metrics.h"
#include "ffo/daemon/server.h"
#include "ffo/store/etcd_store.h"
#include "ffo/store/sqlite_store.h"

namespace freeflow::ffo {
namespace {

constexpr std::chrono::seconds kSweepInterval{1};

Result<Token::Credentials> CredentialsFrom(const admin::Settings& settings) {
  if (!settings.etcd_ca) {
    const Result<Token> token = admin::TokenOf(settings);
    return token ? token->Issue() : token.error();
  }
  Token::Credentials given;
  for (const auto& [path, text] : {std::pair(*settings.etcd_ca, &given.authority),
                                   {*settings.etcd_cert, &given.certificate},
                                   {*settings.etcd_key, &given.key}}) {
    std::ostringstream contents;
    if (!(contents << std::ifstream(path).rdbuf())) return os::SystemFailure("cannot read " + path);
    *text = contents.str();
  }
  return given;
}

Result<std::unique_ptr<Store>> OpenStore(const admin::Settings& settings,
                                         const admin::HostFolder& folder) {
  const admin::StateFolder state(folder);
  RETURN_IF_ERROR(state.Prepare());
  if (const std::optional<std::string> flags = settings.store ? std::nullopt : state.Membership())
    return Failure{
        "this host is a member of a cluster, and does not run without its policy; join it again "
        "with `freeflow up " +
        *flags + "`, or leave it with `freeflow down`"};
  if (!settings.store) return OpenSqlite(state.database());
  const Result<StoreUrl> url = StoreUrl::Parse(*settings.store);
  if (!url) return url.error();
  if (!url->uses_tls) return OpenEtcd(url->HttpUrls(), std::nullopt);
  const Result<Token::Credentials> credentials = CredentialsFrom(settings);
  if (!credentials) return credentials.error();
  return OpenEtcd(url->HttpUrls(), *credentials);
}

// Hosts that are namespaces of one machine share its name, so a cluster's go by their addresses.
std::string DefaultName(NodeId self) {
  if (self != kLoneNode)
    return FormatAddress(AddressOf(self)) +
           (PortOf(self) == kDefaultPeerPort ? "" : "-" + std::to_string(PortOf(self)));
  utsname system{};
  uname(&system);
  return CheckName("host", system.nodename) ? system.nodename : "localhost";
}

// Returns what a request to stop is answered with.
api::Reply Stop(const admin::HostFolder& folder, View& view, Claims& claims,
                Membership& membership) {
  api::Reply reply;
  const std::vector<records::Container> running = claims.Close();
  if (view.self() != kLoneNode) {
    reply.mutable_containers()->Add(running.begin(), running.end());
    if (const Result<> left = membership.Leave(running.empty()); !left)
      reply.set_store_problem(left.error().message);
  } else if (!View::Lock(view).cluster.applied_policy) {
    RemoveSqlite(admin::StateFolder(folder).database());
  }
  unlink(folder.orchestrator().socket.c_str());
  spdlog::info("orchestrator stopped");
  return reply;
}

// Its threads use what is on this stack, so once they run it ends the process and does not return.
[[noreturn]] void Run(const admin::Daemon& daemon, Store& store, NodeId self, int listener,
                      const sigset_t& stops) {
  using Kind = admin::StateFolder::Store;
  const admin::StateFolder state(daemon.folder);
  const Kind kind = daemon.settings.store ? Kind::kCluster : Kind::kOwn;
  View view(store, self, state.HasHadPolicyIn(kind), [&] {
    if (const Result<> marked = state.MarkPolicyIn(kind); !marked)
      spdlog::error("{}", marked.error().message);
  });
  const auto require = [](const Result<>& step) {
    if (step) return;
    std::cerr << "ffo: " << step.error().message << '\n';
    std::_Exit(1);
  };
  require(view.Load());
  std::thread(&View::Follow, &view).detach();
  records::Host host;
  host.set_node(Raw(self));
  host.set_name(daemon.settings.name.value_or(DefaultName(self)));
  host.set_folder(daemon.folder.path());
  Membership membership(view, host);
  Claims claims(view, daemon.folder);
  HostNames names(view, daemon.folder.host_names());
  const auto stop = [&] {
    names.Close();
    return Stop(daemon.folder, view, claims, membership);
  };
  Server server(view, claims, membership, names, stop);
  // Before the host joins, so that a port that is taken leaves nothing behind.
  std::unique_ptr<metrics::HttpServer> http;
  if (const auto& flag = daemon.settings.orchestrator_metrics) {
    auto started = metrics::HttpServer::Start(admin::AddressIn(flag), RoutesOf(view, server));
    if (!started) require(started.error());
    http = std::move(*started);
  }
  require(membership.Join());
  if (daemon.settings.store)
    require(state.MarkAsMember(fmt::format("{}", fmt::join(daemon.settings.AsFlags(), " "))));
  std::thread(&Membership::Keep, &membership).detach();
  require(claims.Sweep());
  std::thread(&HostNames::Follow, &names).detach();
  std::thread(&Server::Run, &server, listener).detach();
  spdlog::info("orchestrator started as the host {}", host.name());
  daemon.SayReady();
  const timespec interval{.tv_sec = kSweepInterval.count()};
  while (sigtimedwait(&stops, nullptr, &interval) < 0) {
    std::ignore = claims.Sweep();
    view.CheckWritable();
  }
  stop();
  std::_Exit(0);
}

Result<> Serve(admin::Daemon& daemon) {
  const sigset_t stops = admin::BlockStopSignals();
  const Result<NodeId> self = admin::NodeOf(daemon.settings);
  if (!self) return self.error();
  const Result<std::unique_ptr<Store>> store = OpenStore(daemon.settings, daemon.folder);
  if (!store) return store.error();
  const Result<os::UniqueFd> listener =
      os::Listen(daemon.folder.orchestrator().socket, 0600, SOCK_STREAM);
  if (!listener) return listener.error();
  Run(daemon, **store, *self, listener->get(), stops);
}

}  // namespace
}  // namespace freeflow::ffo

int main(int argc, char** argv) {
  using freeflow::admin::HostFolder;
  return freeflow::admin::RunDaemon({argv, static_cast<size_t>(argc)}, &HostFolder::orchestrator,
                                    freeflow::ffo::Serve);
}
