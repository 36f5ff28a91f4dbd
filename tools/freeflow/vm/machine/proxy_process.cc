#include "tools/freeflow/vm/machine/proxy_process.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <iostream>

#include "ffo/base/os/limits.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::vm {
namespace {

constexpr uid_t kNobody = 65534;

void CloseAllBut(std::array<int, 3> kept) {
  std::ranges::sort(kept);
  unsigned first = STDERR_FILENO + 1;
  for (const int descriptor : kept)
    close_range(std::exchange(first, descriptor + 1), descriptor - 1, 0);
  close_range(first, ~0U, 0);
}

// An ordinary user has capabilities too, in the tenant's user namespace.
bool DropPrivileges() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  return (geteuid() != 0 ||
          (setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0)) &&
         syscall(SYS_capset, &header, none.data()) == 0 &&
         prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

Result<> Serve(const std::filesystem::path& base, Proxy::Setting setting, os::UniqueFd guest,
               os::UniqueFd control) {
  CloseAllBut({setting.ram, guest.get(), control.get()});
  os::RaiseLimit(RLIMIT_NOFILE);
  std::signal(SIGPIPE, SIG_IGN);
  prctl(PR_SET_NAME, "freeflow-proxy");
  if (chdir(base.c_str()) != 0 || !DropPrivileges() || access(setting.folder.c_str(), X_OK) != 0)
    return os::SystemFailure("the proxy cannot enter " + base.string() + " without privileges");
  const Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
  if (!loop) return loop.error();
  Proxy proxy(**loop, std::move(setting), std::move(guest));
  const int orders = control.get();
  char order = 0;
  bool is_over = false;
  const auto watch = (*loop)->Add(std::move(control), [&] {
    is_over = read(orders, &order, 1) != 1;
    proxy.Reset("the guest has closed its port, or has been reset");
  });
  if (!watch) return os::SystemFailure("cannot watch a socket");
  RunUntil(**loop, [&] {
    if (proxy.is_released() && std::exchange(order, 0) != 0)
      is_over = write(orders, &order, 1) != 1;
    return is_over;
  });
  return {};
}

}  // namespace

Result<ProxyProcess> ProxyProcess::Start(const std::filesystem::path& base, Proxy::Setting setting,
                                         os::UniqueFd guest) {
  Result<os::SocketPair> control = os::MakeSocketPair(SOCK_STREAM);
  if (!control) return control.error();
  const pid_t child = fork();
  if (child < 0) return os::SystemFailure("cannot start a process");
  if (child != 0) return ProxyProcess(std::move(control->near));
  const Result<> served =
      Serve(base, std::move(setting), std::move(guest), std::move(control->far));
  if (!served) std::cerr << "freeflow: " + served.error().message + '\n';
  _exit(0);
}

Result<> ProxyProcess::Release() const {
  char order = 1;
  if (send(control_.get(), &order, 1, MSG_NOSIGNAL) != 1 ||
      TEMP_FAILURE_RETRY(read(control_.get(), &order, 1)) != 1)
    return HasDied();
  return {};
}

Failure ProxyProcess::HasDied() {
  return {"the virtual machine is ended, since its proxy has died; start it again"};
}

}  // namespace freeflow::vm
