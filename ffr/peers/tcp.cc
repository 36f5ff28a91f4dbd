#include "ffr/peers/tcp.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "ffo/base/names/node_address.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

// Past the first retransmission, which repairs the loss of one packet.
constexpr std::chrono::milliseconds kStalledAfter{500};

os::UniqueFd NewSocket() {
  return os::UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

tcp_info InfoOf(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

}  // namespace

Result<os::UniqueFd> ListenAt(NodeId node) {
  os::UniqueFd listener = NewSocket();
  SetOption(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_in address = ffo::SocketAddressOf(node);
  if (listener.get() >= 0 &&
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0)
    return listener;
  return Failure{os::SystemFailure("cannot listen on " + ffo::FormatNode(node)).message +
                 "; --advertise needs an address of this host and a free port"};
}

Result<os::UniqueFd> ConnectTo(NodeId node) {
  os::UniqueFd socket = NewSocket();
  const sockaddr_in address = ffo::SocketAddressOf(node);
  if (socket.get() >= 0 &&
      (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
       errno == EINPROGRESS))
    return socket;
  return Failure{std::generic_category().message(errno)};
}

// A silent peer is given up after about ten seconds.
void TuneForRouters(int socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 3);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 10'000);
}

bool IsEstablished(int socket) { return InfoOf(socket).tcpi_state == TCP_ESTABLISHED; }

bool StallWatch::IsStalled(int socket, Time now) {
  int unacknowledged = 0;
  may_wait_ = may_wait_ && ioctl(socket, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged != 0;
  waiting_since_ = may_wait_ ? std::min(waiting_since_, now) : kNever;
  return may_wait_ && now - waiting_since_ >= kStalledAfter &&
         InfoOf(socket).tcpi_last_ack_recv >= kStalledAfter.count();
}

}  // namespace freeflow::router
