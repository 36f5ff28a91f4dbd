#include "tools/freeflow/vm/agent/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/vm/agent/greeting.h"

namespace freeflow::vm {
namespace {

// `pkill freeflow` must not match it.
constexpr const char* kName = "page-keeper";

int OpenProcess(pid_t process) { return static_cast<int>(syscall(SYS_pidfd_open, process, 0)); }

// A shell kills a job's whole process group, and systemd a service's whole cgroup. The agent moves
// the keeper out of both, so that this is done before the first pin.
void SetApart(pid_t keeper) {
  setpgid(keeper, keeper);
  const std::filesystem::path cgroup = "/sys/fs/cgroup/freeflow-page-keeper";
  mkdir(cgroup.c_str(), 0755);
  const os::UniqueFd members(open((cgroup / "cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC));
  if (members) cli::WriteAll(members.get(), std::to_string(keeper));
}

[[noreturn]] void BeKeeper(int agent, int port) {
  prctl(PR_SET_NAME, kName);
  std::strncpy(program_invocation_name, kName, std::strlen(program_invocation_name));
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  for (pollfd ended{agent, POLLIN, 0}; poll(&ended, 1, -1) != 1;) {
  }
  unlink((std::filesystem::path(kGuestFolder) / abi::kSocketName).c_str());
  const Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) _exit(1);
  uint64_t nonce = 0;
  bool is_done = false;
  Wire host(
      **loop, os::UniqueFd(port),
      [&](std::string_view bytes) { is_done = is_done || IsWelcome(ParseFrame(bytes), nonce); },
      [&] { is_done = true; });
  nonce = Greet(host);
  RunUntil(**loop, [&] { return is_done; });
  _exit(0);
}

}  // namespace

Result<os::UniqueFd> StartKeeper(int port) {
  const int self = OpenProcess(getpid());  // the keeper's
  const auto keeper =
      static_cast<pid_t>(self >= 0 ? syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0) : -1);
  if (keeper == 0) BeKeeper(self, port);
  if (keeper < 0) return os::SystemFailure("cannot start a process");
  SetApart(keeper);
  return os::UniqueFd(OpenProcess(keeper));
}

}  // namespace freeflow::vm
