#include "tools/freeflow/engines/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include <fstream>

#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

Result<> InNetworkNamespace(const std::string& path, const std::function<void()>& visit) {
  const os::UniqueFd home(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
  const os::UniqueFd there(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!home || !there || setns(there.get(), CLONE_NEWNET) != 0) {
    Failure failure = os::SystemFailure("cannot enter the network namespace " + path);
    if (failure.code == EPERM) failure.message += "; run the container engine as root";
    return failure;
  }
  visit();
  if (setns(home.get(), CLONE_NEWNET) == 0) return {};
  return os::SystemFailure("cannot leave the network namespace " + path);
}

Result<std::string> NamespaceIdentity(const std::string& path) {
  uint64_t cookie = 0;
  RETURN_IF_ERROR(InNetworkNamespace(path, [&] {
    const os::UniqueFd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    socklen_t size = sizeof cookie;
    if (probe.get() >= 0) getsockopt(probe.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  }));
  std::string boot;
  if (cookie == 0 || !(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot))
    return Failure{"cannot tell network namespaces apart; container engines need Linux 5.14"};
  return boot + "/" + std::to_string(cookie);
}

}  // namespace freeflow::cli
