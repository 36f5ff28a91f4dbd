#include "tools/freeflow/router_control.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <thread>

#include "ffr/nics/nic_name.h"
#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"

namespace freeflow::cli {
namespace {

using admin::Client;
using admin::HostFolder;

constexpr std::chrono::seconds kStopDeadline{30};

// Held by whoever starts or stops the router.
os::Result<os::UniqueFd> LockFolder(const HostFolder& folder) {
  os::UniqueFd fd(open(folder.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || TEMP_FAILURE_RETRY(flock(fd.get(), LOCK_EX)) != 0) {
    return os::SystemFailure("cannot lock " + folder.path().string());
  }
  return fd;
}

// A router holds its lock until its process ends, a little after it has stopped answering.
os::MaybeFailure AwaitRouterExit(const HostFolder& folder) {
  const os::UniqueFd lock(open(folder.lock().c_str(), O_RDONLY | O_CLOEXEC));
  const auto deadline = std::chrono::steady_clock::now() + kStopDeadline;
  while (lock && flock(lock.get(), LOCK_SH | LOCK_NB) != 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      return os::Failure{"the router that holds " + folder.lock().string() +
                         " neither answers nor exits; end its process"};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return std::nullopt;
}

// The router belongs to no terminal, session or parent, and keeps none of the caller's descriptors.
[[noreturn]] void BecomeRouter(const HostFolder& folder, std::vector<std::string> command,
                               int output) {
  if (setsid() < 0 || fork() > 0) _exit(0);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (const int null = open("/dev/null", O_RDONLY); null >= 0) dup2(null, STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  setenv("FREEFLOW_DIR", folder.path().c_str(), 1);
  unsetenv("LD_PRELOAD");
  unsetenv("SYSFS_PATH");
  if (chdir("/") == 0) Exec(command);
  std::cerr << os::SystemFailure("cannot run " + command[0]).message << "; run tools/install again";
  _exit(1);
}

os::MaybeFailure StartRouter(const HostFolder& folder, const UpOptions& options) {
  std::vector<std::string> command = {Installation::OfThisProgram().router, "--background",
                                      "--mode", options.mode.value_or("adaptive")};
  if (options.no_realtime) command.emplace_back("--no-realtime");
  std::ranges::copy(options.settings.AsFlags(), std::back_inserter(command));
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return os::SystemFailure("cannot start the router");
  const os::UniqueFd output(ends[0]);
  os::UniqueFd writing_end(ends[1]);
  const pid_t child = fork();
  if (child < 0) return os::SystemFailure("cannot start the router");
  if (child == 0) BecomeRouter(folder, std::move(command), writing_end.get());
  writing_end.Close();
  waitpid(child, nullptr, 0);

  // It closes its output when it is ready, and writes to it only to say why it is not.
  std::string complaint;
  std::array<char, 512> buffer{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(output.get(), buffer.data(), buffer.size()))) > 0;) {
    complaint.append(buffer.data(), size);
  }
  if (complaint.empty()) return std::nullopt;
  complaint.erase(complaint.find_last_not_of('\n') + 1);
  return os::Failure{"the router did not start: " + complaint};
}

}  // namespace

os::Result<Client> EnsureRouter(const HostFolder& folder, const UpOptions& options) {
  if (os::Result<Client> client = Client::Connect(folder)) return client;
  if (os::MaybeFailure failure = folder.Prepare()) return *failure;
  const os::Result<os::UniqueFd> lock = LockFolder(folder);
  if (!lock) return lock.failure();
  os::Result<Client> client = Client::Connect(folder);
  if (client || !Client::MeansNoRouter(client.failure())) return client;
  if (os::MaybeFailure failure = AwaitRouterExit(folder)) return *failure;
  if (os::MaybeFailure failure = StartRouter(folder, options)) return *failure;
  return Client::Connect(folder);
}

os::Result<int> Up(const UpOptions& options) {
  if (const auto name = router::NicName::Parse(options.settings.nic.value_or("soft")); !name)
    return name.failure();
  const HostFolder folder = HostFolder::FromEnvironment();
  os::Result<Client> client = EnsureRouter(folder, options);
  if (!client) return client.failure();
  const os::Result<nlohmann::json> status = client->Status();
  if (!status) return status.failure();

  for (const std::string& flag : options.settings.AsFlags()) {
    if (std::ranges::count(status->at("flags").get<std::vector<std::string>>(), flag) == 0) {
      return os::Failure{"the router is running without " + flag + "; run `freeflow down` first"};
    }
  }
  const std::string mode = options.mode.value_or(status->at("mode"));
  if (options.mode || options.no_realtime) {
    const auto reply =
        client->Call({{"op", "configure"}, {"mode", mode}, {"realtime", !options.no_realtime}});
    if (!reply) return reply.failure();
  }
  std::cout << "The router is up: pid " << status->at("pid") << ", " << status->value("nic", "")
            << " NIC, " << mode << " mode, in " << folder.path().string() << '\n';
  return 0;
}

os::Result<int> Down() {
  const HostFolder folder = HostFolder::FromEnvironment();
  const os::Result<os::UniqueFd> lock = LockFolder(folder);
  if (!lock && lock.failure().error != ENOENT) return lock.failure();
  os::Result<Client> client = Client::Connect(folder);
  if (client) {
    const auto reply = client->Call({{"op", "stop"}});
    if (!reply && reply.failure().error == ETIMEDOUT) return reply.failure();
  } else if (!Client::MeansNoRouter(client.failure())) {
    return client.failure();
  }
  if (os::MaybeFailure failure = AwaitRouterExit(folder)) return *failure;

  // The lock shows that a router has used this folder, so these names are its own.
  std::error_code ignored;
  if (std::filesystem::exists(folder.lock(), ignored)) {
    folder.RemoveContainerFolders();
    for (const auto& path : {folder.socket(), folder.log(), folder.older_log(), folder.lock()}) {
      std::filesystem::remove(path, ignored);
    }
  }
  std::cout << (client ? "The router is down.\n" : "No router was running.\n");
  return 0;
}

}  // namespace freeflow::cli
