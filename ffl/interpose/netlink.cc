// RDMA's netlink socket. The real one would show the host's devices, so the program gets one of
// NETLINK_USERSOCK, which binds and receives alike, and to which the library sends the answers.
//
// libmnl asks with sendto(), so `rdma` gets them. libnl asks with sendmsg(), which the kernel
// refuses on such a socket, and libibverbs and librdmacm then go by sysfs.
#undef _FORTIFY_SOURCE

#include <linux/netlink.h>
#include <sys/socket.h>

#include <map>
#include <mutex>

#include "ffl/netlink/nldev.h"
#include "ffl/runtime/container.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<int(int, int, int)> next_socket("socket");
constinit NextSymbol<ssize_t(int, const void*, size_t, int, const sockaddr*, socklen_t)>
    next_sendto("sendto");
constinit NextSymbol<ssize_t(int, msghdr*, int)> next_recvmsg("recvmsg");

// Signal handlers call these, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() {
  next_sendto.Resolve();
  next_recvmsg.Resolve();
}

// A long answer does not fit in the socket, so each packet follows when one has been taken.
struct Answer {
  sockaddr_nl to{};
  std::deque<std::string> packets;
};

Mutex mutex;

Answer& AnswerFor(int fd) {
  static auto* answers = new std::map<int, Answer>;
  return (*answers)[fd];
}

void SendNextPacket(int fd) {
  const std::scoped_lock lock(mutex);
  auto& [to, packets] = AnswerFor(fd);
  if (packets.empty()) return;
  Syscall(SYS_sendto, fd, packets[0].data(), packets[0].size(), MSG_DONTWAIT, &to, sizeof to);
  packets.pop_front();
}

void Ask(int fd, std::string_view request) {
  sockaddr_nl own{.nl_family = AF_NETLINK};
  socklen_t size = sizeof own;
  Syscall(SYS_bind, fd, &own, size);  // unless it has a port
  Syscall(SYS_getsockname, fd, &own, &size);
  Answer answer{own, AnswerNetlinkRequest(request, own.nl_pid)};
  std::unique_lock lock(mutex);
  AnswerFor(fd) = std::move(answer);
  lock.unlock();
  SendNextPacket(fd);
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

int socket(int domain, int type, int protocol) noexcept {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !ffl::InContainer())
    return ffl::next_socket(domain, type, protocol);
  const int fd = ffl::next_socket(domain, type, NETLINK_USERSOCK);
  if (fd >= 0) ffl::SetKind(fd, ffl::DescriptorKind::kNetlink);
  return fd;
}

ssize_t sendto(int fd, const void* bytes, size_t size, int flags, const sockaddr* to,
               socklen_t to_size) {
  if (ffl::KindOf(fd) != ffl::DescriptorKind::kNetlink)
    return ffl::next_sendto(fd, bytes, size, flags, to, to_size);
  ffl::Ask(fd, {static_cast<const char*>(bytes), size});
  return static_cast<ssize_t>(size);
}

ssize_t recvmsg(int fd, msghdr* message, int flags) {
  const ssize_t size = ffl::next_recvmsg(fd, message, flags);
  if (size > 0 && ffl::KindOf(fd) == ffl::DescriptorKind::kNetlink && (flags & MSG_PEEK) == 0)
    ffl::SendNextPacket(fd);
  return size;
}

}  // extern "C"
