#include "ffr/metrics/metrics_socket.h"

#include <poll.h>
#include <sys/socket.h>

namespace freeflow::router {

MetricsSocket::MetricsSocket(os::UniqueFd listener, std::function<Result<std::string>()> page)
    : listener_(std::move(listener)), page_(std::move(page)), thread_([this] { Serve(); }) {}

MetricsSocket::~MetricsSocket() { shutdown(listener_.get(), SHUT_RDWR); }

void MetricsSocket::Serve() const {
  constexpr timeval kTimeToRead{.tv_sec = 5};
  pollfd waiting{listener_.get(), POLLIN, 0};
  while (TEMP_FAILURE_RETRY(poll(&waiting, 1, -1)) == 1 && waiting.revents == POLLIN) {
    const os::UniqueFd reader(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const Result<std::string> page = page_();
    if (!reader || !page) continue;
    setsockopt(reader.get(), SOL_SOCKET, SO_SNDTIMEO, &kTimeToRead, sizeof kTimeToRead);
    send(reader.get(), page->data(), page->size(), MSG_NOSIGNAL);
  }
}

}  // namespace freeflow::router
