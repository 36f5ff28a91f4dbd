#include "ffr/memory/socket_relay.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "ffo/base/os/packet_socket.h"

namespace freeflow::router {
namespace {

// What the router keeps beside a staging buffer, so that many small ones count too.
constexpr size_t kStagingOverheadBytes = 1024;

bool IsWrite(const abi::RelayRequest& request) {
  return request.operation == abi::RelayOperation::kWrite;
}

}  // namespace

std::shared_ptr<SocketRelay> SocketRelay::Open(EventLoop& loop, Janitor& janitor,
                                               std::shared_ptr<StagingBudget> budget,
                                               os::UniqueFd& library_end) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return nullptr;
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  library_end = os::UniqueFd(ends[1]);
  std::shared_ptr<SocketRelay> relay(new SocketRelay(janitor, std::move(budget)));
  relay->socket_ = loop.Add(os::UniqueFd(ends[0]), [self = relay.get()] { self->OnReply(); });
  return relay->socket_ ? relay : nullptr;
}

std::shared_ptr<Relay::Staging> SocketRelay::Stage(Role role, size_t bytes) {
  size_t& left = budget_->left[static_cast<size_t>(role)];
  const size_t cost = bytes + kStagingOverheadBytes;
  if (cost > left) return nullptr;
  left -= cost;
  return {new Staging{std::vector<std::byte>(bytes)},
          [budget = budget_, &left, cost](const Staging* unused) {
            left += cost;
            delete unused;
          }};
}

void SocketRelay::Submit(std::shared_ptr<Staging> staging) {
  staging->state = socket_ ? Staging::State::kInFlight : Staging::State::kFailed;
  if (!socket_) return;
  queue_.push_back(std::move(staging));
  if (queue_.size() == 1) SendFirst();
}

void SocketRelay::Close() {
  // Closing it also closes any descriptor that the library has left in it, which can be slow.
  if (socket_) janitor_.Discard(std::exchange(socket_, nullptr)->Release());
  while (!queue_.empty()) FinishFirst(Staging::State::kFailed);
}

// A library that keeps to the protocol has emptied the socket, so there is room.
void SocketRelay::SendFirst() {
  Staging& first = *queue_.front();
  std::array parts = {
      iovec{&first.request, sizeof first.request},
      iovec{&first.bytes[first.position], IsWrite(first.request) ? first.request.length : 0}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  // The shard may be on the stack, so nothing can fail here. The loop will see the hang-up.
  if (sendmsg(socket_->fd(), &message, MSG_NOSIGNAL) < 0) shutdown(socket_->fd(), SHUT_RDWR);
}

void SocketRelay::OnReply() {
  os::Packet packet = os::ReceivePacket(socket_->fd(), reply_);
  if (packet.kind == os::Packet::Kind::kNothingYet) return;
  abi::RelayReply reply{};
  if (queue_.empty() || packet.bytes.size() < sizeof reply || !packet.descriptors.empty()) {
    janitor_.Discard(std::move(packet.descriptors));
    return Close();
  }
  std::memcpy(&reply, packet.bytes.data(), sizeof reply);
  Staging& first = *queue_.front();
  const std::span<const std::byte> data = packet.bytes.subspan(sizeof reply);
  const bool succeeded =
      reply.error == 0 && data.size() == (IsWrite(first.request) ? 0 : first.request.length);
  if (succeeded) std::ranges::copy(data, &first.bytes[first.position]);
  FinishFirst(succeeded ? Staging::State::kIdle : Staging::State::kFailed);
  if (!queue_.empty()) SendFirst();
}

void SocketRelay::FinishFirst(Staging::State state) {
  const std::shared_ptr<Staging> first = std::move(queue_.front());
  queue_.pop_front();
  first->state = state;
  if (first->on_done) first->on_done();
}

}  // namespace freeflow::router
