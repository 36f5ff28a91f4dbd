#include "tools/freeflow/host/daemons.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>

#include "ffo/base/host/state_folder.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/protocol.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/wait.h"

namespace freeflow::cli {
namespace {

using admin::Client;
using admin::DaemonFiles;
using admin::HostFolder;
using admin::IsLocked;
using nlohmann::json;
using Words = std::vector<std::string>;

constexpr std::chrono::seconds kDeadline{30};

// Held by whoever starts or stops the daemons.
Result<os::UniqueFd> LockFolder(const HostFolder& folder) {
  RETURN_IF_ERROR(folder.CheckIsNotOnKubernetes());
  os::UniqueFd fd(open(folder.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || TEMP_FAILURE_RETRY(flock(fd.get(), LOCK_EX)) != 0) {
    return os::SystemFailure("cannot lock " + folder.path().string());
  }
  return fd;
}

// A daemon holds its lock until its process ends, a little after it has stopped answering.
Result<> AwaitExit(const DaemonFiles& daemon) {
  if (WaitUntil(kDeadline, [&] { return !IsLocked(daemon.lock); })) return {};
  return Failure{"the " + daemon.role + " that holds " + daemon.lock.string() +
                 " neither answers nor exits; end its process"};
}

// A killed daemon's socket takes connections until the kernel has freed its memory. So the daemon
// is asked something: a refusal or silence comes from one that is there, and a hang-up does not.
template <typename Connection, typename Request>
Result<bool> Runs(Result<Connection> connection, const Request& request) {
  if (!connection && Client::MeansNoRouter(connection.error())) return false;
  if (!connection) return connection.error();
  connection->SetTimeout(std::chrono::seconds(3));
  const auto reply = connection->Call(request);
  return reply || reply.error().code != ECONNRESET;
}

// A daemon belongs to no terminal, session or parent, and keeps none of the caller's descriptors.
[[noreturn]] void BecomeDaemon(const HostFolder& folder, Words command, int output) {
  if (setsid() < 0 || fork() > 0) _exit(0);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (const int null = open("/dev/null", O_RDONLY); null >= 0) dup2(null, STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  setenv("FREEFLOW_DIR", folder.path().c_str(), 1);
  LeaveContainerEnvironment();
  if (chdir("/") == 0) Exec(command);
  std::cerr << os::SystemFailure("cannot run " + command[0]).message << "; run tools/install again";
  _exit(1);
}

Result<> Start(const HostFolder& folder, const DaemonFiles& daemon, Words command) {
  const bool takes_over = std::ranges::count(command, "--take-over") != 0;
  if (!takes_over) RETURN_IF_ERROR(AwaitExit(daemon));
  command.insert(command.begin(),
                 {Installation::OfThisProgram().programs / daemon.program, "--background"});
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return os::SystemFailure("cannot start the " + daemon.role);
  const os::UniqueFd output(ends[0]);
  os::UniqueFd writing_end(ends[1]);
  const pid_t child = fork();
  if (child < 0) return os::SystemFailure("cannot start the " + daemon.role);
  if (child == 0) BecomeDaemon(folder, std::move(command), writing_end.get());
  writing_end.Close();
  waitpid(child, nullptr, 0);

  // It closes its output when it is ready, and writes to it only to say why it is not.
  std::string complaint;
  std::array<char, 512> buffer{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(output.get(), buffer.data(), buffer.size()))) > 0;) {
    complaint.append(buffer.data(), size);
  }
  if (complaint.empty()) return {};
  complaint.erase(complaint.find_last_not_of('\n') + 1);
  return Failure{"the " + daemon.role + " did not start: " + complaint};
}

uint64_t OwnNetwork() {
  struct stat status{};
  stat("/proc/self/ns/net", &status);
  return status.st_ino;
}

// Empty if there is none.
json SavedStart(const HostFolder& folder) {
  json saved = json::parse(std::ifstream(folder.flags()), nullptr, false);
  return saved.is_object() && saved["version"] == 1 ? saved : json::object();
}

size_t CountClaims(const HostFolder& folder) {
  std::error_code ignored;
  return std::ranges::count_if(std::filesystem::directory_iterator(folder.claims(), ignored),
                               IsLocked);
}

// Containers that outlived the last router come first, since they bring their tenants' networks.
Result<> AwaitReadiness(const HostFolder& folder, bool router_is_new) {
  Result<Client> client = Client::Connect(folder);
  if (!client) return client.error();
  const auto shows = [&](const std::function<bool(const json&)>& condition) {
    return [&client, condition] {
      const Result<json> status = client->List(admin::Status{});
      return !status || condition(*status);
    };
  };
  if (!WaitUntil(kDeadline, shows([](const json& status) {
                   return status.value("follows_orchestrator", true);
                 })))
    return Failure{"the router does not hear from the orchestrator; see " +
                   folder.router().log.string()};
  const size_t claims = router_is_new ? CountClaims(folder) : 0;
  WaitUntil(std::chrono::seconds(2),
            shows([&](const json& status) { return status["containers"].size() >= claims; }));
  return {};
}

Result<> SaveStart(const HostFolder& folder, const json& start) {
  if (start == SavedStart(folder) || std::ofstream(folder.flags()) << start << '\n' << std::flush)
    return {};
  return os::SystemFailure("cannot write " + folder.flags().string());
}

// The number of shards and their CPUs must agree, so either replaces both.
Words WithChanges(Words flags, const admin::Settings& changes) {
  std::erase_if(flags, [&](const std::string& flag) {
    return (changes.nic && flag.starts_with("--nic=")) ||
           ((changes.shards || changes.shard_cpus) && flag.starts_with("--shard"));
  });
  std::ranges::copy(changes.AsFlags(), std::back_inserter(flags));
  return flags;
}

Result<json> RouterStatus(const HostFolder& folder) {
  Result<Client> router = ConnectToRouter(folder);
  return router ? router->List(admin::Status{}) : router.error();
}

Result<api::Reply> StopOrchestrator(const HostFolder& folder) {
  api::Request request;
  request.mutable_stop();
  return AskOrchestrator(folder, request);
}

}  // namespace

Result<> EnsureDaemons(const HostFolder& folder, const UpOptions& options) {
  if (!Client::Connect(folder)) RETURN_IF_ERROR(folder.Prepare());
  const Result<os::UniqueFd> lock = LockFolder(folder);
  if (!lock) return lock.error();
  const Result<bool> has_router = Runs(Client::Connect(folder), admin::Status{});
  const Result<bool> has_orchestrator =
      Runs(ffo::Channel::Connect(folder.orchestrator().socket), api::Request());
  if (!has_router || !has_orchestrator)
    return has_router ? has_orchestrator.error() : has_router.error();
  if (*has_router && *has_orchestrator) return {};

  json start = SavedStart(folder);
  if (start.empty() || (!*has_router && !*has_orchestrator && !options.settings.AsFlags().empty()))
    start = {{"version", 1}, {"flags", options.settings.AsFlags()}, {"network", OwnNetwork()}};
  Words flags = start["flags"];
  if (!*has_orchestrator) RETURN_IF_ERROR(Start(folder, folder.orchestrator(), flags));
  flags.push_back("--mode=" + options.mode.value_or("adaptive"));
  if (options.no_realtime) flags.emplace_back("--no-realtime");
  if (Result<> started = *has_router ? Result<>() : Start(folder, folder.router(), flags);
      !started) {
    if (!*has_orchestrator) std::ignore = StopOrchestrator(folder);
    return started;
  }
  if (!*has_router) start["network"] = OwnNetwork();
  RETURN_IF_ERROR(SaveStart(folder, start));
  return AwaitReadiness(folder, !*has_router);
}

Result<json> ReplaceRouter(const HostFolder& folder, const admin::Settings& changes, bool force) {
  if (const Result<Client> router = ConnectToRouter(folder); !router) return router.error();
  const Result<os::UniqueFd> lock = LockFolder(folder);
  const Result<json> old = lock ? RouterStatus(folder) : lock.error();
  if (!old) return old.error();
  json start = SavedStart(folder);
  if (!start.empty() && start["network"] != OwnNetwork())
    return Failure{"the router is in another network namespace; run this there"};
  Words flags = WithChanges(old->at("flags"), changes);
  flags.insert(flags.end(), {"--take-over", "--mode=" + old->value("mode", "")});
  if (old->value("service", false)) {
    if (std::getenv("NOTIFY_SOCKET") == nullptr)
      return Failure{"systemd runs this router; use `systemctl reload freeflow`"};
    flags.emplace_back("--service");
  }
  if (!old->value("realtime", true)) flags.emplace_back("--no-realtime");
  if (force) flags.emplace_back("--force");

  // Containers that come and go abort it.
  Result<> started;
  WaitUntil(kDeadline, [&] {
    started = Start(folder, folder.router(), flags);
    return started || !admin::IsWorthRetrying(started.error().message);
  });
  RETURN_IF_ERROR(started);
  if (!start.empty()) {
    start["flags"] = WithChanges(start["flags"], changes);
    RETURN_IF_ERROR(SaveStart(folder, start));
  }
  return RouterStatus(folder);
}

Result<Client> ConnectToRouter(const HostFolder& folder) {
  Result<Client> client = Client::Connect(folder);
  if (client || !Client::MeansNoRouter(client.error())) return client;
  return Failure{"no router runs in " + folder.path().string() + "; start one with `freeflow up`",
                 ENOENT};
}

Result<api::Reply> AskOrchestrator(const HostFolder& folder, const api::Request& request) {
  Result<ffo::Channel> channel = ffo::Channel::Connect(folder.orchestrator().socket);
  if (channel) return channel->Call(request);
  if (!Client::MeansNoRouter(channel.error())) return channel.error();
  return Failure{
      "no orchestrator runs in " + folder.path().string() + "; start one with `freeflow up`",
      ENOENT};
}

std::optional<Gid> AdvertisedHere(const HostFolder& folder) {
  constexpr std::string_view kFlag = "--advertise=";
  json start = SavedStart(folder);
  if (start["network"] != OwnNetwork()) return std::nullopt;
  for (const std::string& flag : start["flags"].get<Words>()) {
    if (!flag.starts_with(kFlag)) continue;
    if (const Result<NodeId> node = ffo::ParseNode(flag.substr(kFlag.size())))
      return ffo::AddressOf(*node);
  }
  return std::nullopt;
}

Result<std::optional<api::Reply>> StopDaemons(const HostFolder& folder) {
  const Result<os::UniqueFd> lock = LockFolder(folder);
  if (!lock && lock.error().code != ENOENT) return lock.error();
  Result<Client> router = ConnectToRouter(folder);
  if (!router && router.error().code != ENOENT) return router.error();
  if (router) {
    const auto reply = router->Call(admin::Stop{});
    if (!reply && reply.error().code == ETIMEDOUT) return reply.error();
  }
  RETURN_IF_ERROR(AwaitExit(folder.router()));
  // One that has crashed has not left its cluster, nor cleared its store.
  if (const json start = SavedStart(folder);
      !start.empty() && !IsLocked(folder.orchestrator().lock))
    std::ignore = Start(folder, folder.orchestrator(), start["flags"]);
  const Result<api::Reply> stopped = StopOrchestrator(folder);
  RETURN_IF_ERROR(AwaitExit(folder.orchestrator()));

  if (!stopped || stopped->containers().empty()) admin::StateFolder(folder).LeaveCluster();
  // A lock shows that a daemon has used this folder, so these names are its own.
  std::error_code ignored;
  for (const DaemonFiles& daemon : {folder.router(), folder.orchestrator()}) {
    if (!std::filesystem::exists(daemon.lock, ignored)) continue;
    folder.RemoveContainerFolders();
    if (stopped && stopped->containers().empty()) folder.RemoveClaims();
    for (const auto& path :
         {folder.flags(), daemon.socket, daemon.log, daemon.older_log, daemon.lock})
      std::filesystem::remove(path, ignored);
  }
  if (stopped) return std::optional(*stopped);
  return router ? std::optional(api::Reply()) : std::nullopt;
}

}  // namespace freeflow::cli
