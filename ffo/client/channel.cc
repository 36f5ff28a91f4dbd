#include "ffo/client/channel.h"

#include <sys/socket.h>

#include <cstring>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::ffo {

Result<Channel> Channel::Connect(const std::filesystem::path& socket) {
  Result<os::UniqueFd> connection = os::Connect(socket, SOCK_STREAM);
  if (!connection) return connection.error();
  RETURN_IF_ERROR(os::CheckOwner(connection->get(), socket));
  Channel channel(std::move(*connection));
  channel.SetTimeout(std::chrono::minutes(2));
  return channel;
}

void Channel::SetTimeout(std::chrono::seconds time_limit) {
  const timeval timeout{.tv_sec = time_limit.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket_.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
}

std::string Channel::Framed(const google::protobuf::MessageLite& message) {
  const auto length = static_cast<uint32_t>(message.ByteSizeLong());
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  message.AppendToString(&bytes);
  return bytes;
}

Result<> Channel::Send(const google::protobuf::MessageLite& message) {
  const std::string bytes = Framed(message);
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(send(socket_.get(), &bytes[sent], bytes.size() - sent, MSG_NOSIGNAL));
    if (count < 0) return os::SystemFailure("cannot reach the orchestrator");
    sent += count;
  }
  return {};
}

Result<> Channel::Receive(google::protobuf::MessageLite& message, bool wait) {
  Failure ended{"the orchestrator closed the connection; its log may say why", ECONNRESET};
  uint32_t length = 0;
  for (;;) {
    if (filled_ >= sizeof length) std::memcpy(&length, received_.data(), sizeof length);
    if (length > kMaxMessageBytes) return ended;
    received_.resize(sizeof length + length);
    if (filled_ == received_.size()) break;
    // The analyzer misses that a View::Lock has ended.
    // NOLINTBEGIN(clang-analyzer-unix.BlockInCriticalSection)
    const ssize_t count = TEMP_FAILURE_RETRY(recv(
        socket_.get(), &received_[filled_], received_.size() - filled_, wait ? 0 : MSG_DONTWAIT));
    // NOLINTEND(clang-analyzer-unix.BlockInCriticalSection)
    if (count < 0 && errno == EAGAIN)
      return Failure{"the orchestrator does not answer; see whether its process is stopped",
                     EAGAIN};
    if (count <= 0) return ended;
    filled_ += count;
  }
  filled_ = 0;
  const std::string bytes = std::exchange(received_, {});
  if (message.ParseFromArray(bytes.data() + sizeof length, static_cast<int>(length))) return {};
  return ended;
}

Result<api::Reply> Channel::Call(api::Request request) {
  request.set_version(kApiVersion);
  api::Reply reply;
  // An orchestrator that hangs up at once may have said why.
  if (Result<> sent = Send(request); !sent && sent.error().code != EPIPE) return sent.error();
  RETURN_IF_ERROR(Receive(reply));
  if (!reply.error().empty()) return Failure{reply.error()};
  return reply;
}

}  // namespace freeflow::ffo
