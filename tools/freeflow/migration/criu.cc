#include "tools/freeflow/migration/criu.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <utility>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/process.h"

namespace freeflow::cli {
namespace {

constexpr const char* kHookVariable = "FREEFLOW_DUMP_SOCKET";

// It is in sbin, which a PATH may lack.
std::string FindCriu() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(std::string(path == nullptr ? "" : path) +
                             ":/usr/local/sbin:/usr/sbin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/') && access((folder + "/criu").c_str(), X_OK) == 0)
      return folder + "/criu";
  }
  return {};
}

}  // namespace

Result<> CheckCriu() {
  if (geteuid() != 0) return Failure{"CRIU needs root; run the host and the container as root"};
  if (FindCriu().empty())
    return Failure{"CRIU is not installed; run `apt install criu` on both hosts"};
  return {};
}

Result<std::vector<std::string>> NameStreams() {
  std::vector<std::string> names;
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    struct stat status{};
    std::error_code ignored;
    const std::string name =
        std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd), ignored);
    if (name != "/dev/null" && fstat(fd, &status) == 0 && !S_ISFIFO(status.st_mode) &&
        !S_ISREG(status.st_mode))
      return Failure{
          "a terminal or a socket cannot go along; start the container with its standard streams "
          "in pipes, files or /dev/null"};
    names.push_back(name == "/dev/null" ? "" : name.substr(name.starts_with('/') ? 1 : 0));
  }
  return names;
}

uint64_t ResidentBytes(pid_t root) {
  const std::string folder = fmt::format("/proc/{}/", root);
  uint64_t pages = 0;
  std::ifstream(folder + "statm") >> pages >> pages;
  uint64_t bytes = pages * getpagesize();
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator(folder + "task", ignored)) {
    std::ifstream children(task.path() / "children");
    for (pid_t child = 0; children >> child;) bytes += ResidentBytes(child);
  }
  return bytes;
}

Result<std::unique_ptr<Images>> Images::Create(uint64_t size_bytes) {
  const char* chosen = std::getenv("TMPDIR");
  const std::filesystem::path parent = chosen != nullptr && chosen[0] == '/' ? chosen : "/var/tmp";
  std::error_code unknown;
  if (const uint64_t free = std::filesystem::space(parent, unknown).available;
      !unknown && free < size_bytes) {
    return Failure{
        fmt::format("its image needs {} MiB, and {} has {} MiB free; make room, or set TMPDIR",
                    size_bytes >> 20, parent.string(), free >> 20)};
  }
  std::string folder = parent / "freeflow-image-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return os::SystemFailure("cannot make a folder in " + parent.string());
  return std::unique_ptr<Images>(new Images(folder));
}

Images::~Images() {
  EndDump(false);
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

pid_t Images::StartCriu(const std::string& action, const std::vector<std::string>& flags) const {
  std::vector<std::string> command = {FindCriu(),
                                      action,
                                      "--no-default-config",
                                      "--images-dir",
                                      folder_,
                                      "--log-file",
                                      action + ".log",
                                      "--shell-job",
                                      "--tcp-established",
                                      "--file-locks",
                                      "--network-lock",
                                      "nftables",
                                      "--manage-cgroups=ignore"};
  command.insert(command.end(), flags.begin(), flags.end());
  const pid_t child = fork();
  if (child != 0) return child;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // These are the container's.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    dup2(os::UniqueFd(open("/dev/null", O_RDWR)).get(), fd);
  LeaveContainerEnvironment();
  setenv(kHookVariable, (folder_ / "hook").c_str(), 1);
  Exec(command);
  _exit(1);
}

Failure Images::FailureOf(const std::string& action) const {
  std::ifstream log(folder_ / (action + ".log"));
  std::string errors;
  for (std::string line; errors.size() < 600 && std::getline(log, line);) {
    if (const size_t at = line.find("Error"); at != std::string::npos)
      errors += "\n  " + line.substr(at, 300);
  }
  return {"CRIU cannot " + action + " the processes; see `criu check`" + errors};
}

Result<> Images::Dump(pid_t root) {
  const Result<os::UniqueFd> listener = os::Listen(folder_ / "hook", 0600);
  if (!listener) return listener.error();
  dumper_ = StartCriu("dump", {"--tree", std::to_string(root), "--action-script",
                               Installation::OfThisProgram().programs / "freeflow"});
  if (dumper_ < 0) return os::SystemFailure("cannot start CRIU");
  for (pollfd waiting{listener->get(), POLLIN, 0}; poll(&waiting, 1, 10) <= 0;) {
    if (waitpid(dumper_, nullptr, WNOHANG) != dumper_) continue;
    dumper_ = -1;
    return FailureOf("dump");
  }
  hook_ = os::UniqueFd(accept4(listener->get(), nullptr, nullptr, SOCK_CLOEXEC));
  return hook_ ? Result<>() : os::SystemFailure("cannot hear from CRIU");
}

void Images::EndDump(bool migrated) {
  if (migrated && hook_) os::SendPacket(hook_.get(), std::array{std::byte{1}});
  hook_.Close();
  if (dumper_ > 0) AwaitStatus(std::exchange(dumper_, -1));
}

Result<pid_t> Images::Restore(const std::vector<std::string>& streams) const {
  // As a sibling, or the signal that it gets at its parent's death would come when CRIU ends.
  std::vector<std::string> flags = {"--restore-detached", "--restore-sibling", "--pidfile",
                                    folder_ / "root.pid"};
  std::vector<os::UniqueFd> copies;  // it closes these, and needs its own streams afterwards
  for (auto name = streams.begin(); name != streams.end(); ++name) {
    if (name->empty() || std::find(streams.begin(), name, *name) != name) continue;
    copies.emplace_back(dup(static_cast<int>(name - streams.begin())));
    flags.push_back(fmt::format("--inherit-fd=fd[{}]:{}", copies.back().get(), *name));
  }
  const pid_t criu = StartCriu("restore", flags);
  if (criu < 0) return os::SystemFailure("cannot start CRIU");
  pid_t root = 0;
  if (AwaitStatus(criu) != 0 || !(std::ifstream(folder_ / "root.pid") >> root))
    return FailureOf("restore");
  return root;
}

// After `post-dump`, CRIU kills the processes if this succeeds, and lets them go on if it fails.
std::optional<int> RunAsCriuHook() {
  const char* socket = std::getenv(kHookVariable);
  const char* step = std::getenv("CRTOOLS_SCRIPT_ACTION");
  if (socket == nullptr || step == nullptr) return std::nullopt;
  if (std::string_view(step) != "post-dump") return 0;
  const Result<os::UniqueFd> supervisor = os::Connect(socket);
  std::array<std::byte, 8> verdict{};
  return supervisor && os::ReceivePacket(supervisor->get(), verdict).kind == os::Packet::Kind::kData
             ? 0
             : 1;
}

}  // namespace freeflow::cli
