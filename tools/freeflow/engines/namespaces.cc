#include "tools/freeflow/engines/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include <fstream>

#include "ffr/os/unique_fd.h"

namespace freeflow::cli {

os::MaybeFailure InNetworkNamespace(const std::string& path, const std::function<void()>& visit) {
  const os::UniqueFd home(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
  const os::UniqueFd there(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!home || !there || setns(there.get(), CLONE_NEWNET) != 0) {
    os::Failure failure = os::SystemFailure("cannot enter the network namespace " + path);
    if (failure.error == EPERM) failure.message += "; run the container engine as root";
    return failure;
  }
  visit();
  if (setns(home.get(), CLONE_NEWNET) == 0) return std::nullopt;
  return os::SystemFailure("cannot leave the network namespace " + path);
}

os::Result<std::string> NamespaceIdentity(const std::string& path) {
  uint64_t cookie = 0;
  const os::MaybeFailure failure = InNetworkNamespace(path, [&] {
    const os::UniqueFd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    socklen_t size = sizeof cookie;
    if (probe.get() >= 0) getsockopt(probe.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  });
  if (failure) return *failure;
  std::string boot;
  if (cookie == 0 || !(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot))
    return os::Failure{"cannot tell network namespaces apart; container engines need Linux 5.14"};
  return boot + "/" + std::to_string(cookie);
}

}  // namespace freeflow::cli
