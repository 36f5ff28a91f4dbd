#include "ffl/router/router_link.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/packet_socket.h"

namespace freeflow::ffl {
namespace {

// Programs try such things on purpose, and the error says as much as it would anywhere.
bool AnyDeviceRefuses(const abi::Request& request, int error) {
  return error == EINPROGRESS || error == ECANCELED || error == EINVAL || error == EBUSY ||
         error == EAGAIN || error == EADDRNOTAVAIL ||
         (error == EADDRINUSE && !std::holds_alternative<abi::CmListen>(request)) ||
         (error == EOPNOTSUPP && !std::holds_alternative<abi::RegisterMemory>(request));
}

}  // namespace

int RouterLink::Connect(const std::string& container_folder, const char* socket_name) {
  const int error = ConnectIn(container_folder.c_str(), socket_name, socket_);
  return error == 0 || error == EMFILE || error == ENFILE ? error : ENODEV;
}

abi::Reply RouterLink::CallQuietly(const abi::Request& request, std::span<const FileRange> memory,
                                   std::span<int> descriptors) {
  const std::scoped_lock lock(mutex_);
  return CallLocked(request, memory, descriptors);
}

abi::Reply RouterLink::TryCall(const abi::Request& request, std::span<int> descriptors) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock ? CallLocked(request, {}, descriptors) : abi::Reply{.error = EAGAIN};
}

abi::Reply RouterLink::CallLocked(const abi::Request& request, std::span<const FileRange> memory,
                                  std::span<int> descriptors) {
  abi::Reply reply{};
  int error = Send(request, memory);
  if (error == E2BIG)
    return {ENOMEM, {"that region spans too many separate mappings; register it in parts"}};
  // A router that hangs up at once may have said why.
  if (error == 0 || error == EIO) error = Receive(reply, descriptors);
  if (error != 0) return {.error = error};
  reply.reason.back() = '\0';
  has_relay_ = reply.has_relay != 0;
  takes_dma_bufs_ = reply.takes_dma_bufs != 0;
  return reply;
}

abi::Reply RouterLink::Call(const abi::Request& request, std::span<const FileRange> memory,
                            std::span<int> descriptors) {
  const abi::Reply reply = CallQuietly(request, memory, descriptors);
  if (reply.reason[0] == '\0') return reply;
  if (AnyDeviceRefuses(request, reply.error)) {
    Explain(reply.reason.data());
  } else if (reply.error != 0) {
    Warn(reply.reason.data());
  }
  return reply;
}

int RouterLink::OpenChannel(ChannelHandle channel, std::array<int, 2>& ends) {
  if (const int error =
          ErrorOf(Syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data())))
    return error;
  const int error = channel == abi::kAsyncChannel
                        ? ConnectChannel(channel, ends[1])
                        : Call(abi::CreateChannel{channel}, std::array{FileRange{ends[1]}}).error;
  if (error == 0) return 0;
  for (const int end : ends) Syscall(SYS_close, end);
  return error;
}

int RouterLink::OpenRelay() {
  const std::scoped_lock lock(relay_mutex_);
  if (relay_) return 0;
  int socket = -1;
  if (const int error = Call(abi::OpenRelay{}, {}, {&socket, 1}).error) return error;
  relay_ = std::make_unique<RelayServer>(socket);
  const int error = relay_->Start();
  if (error == 0) return 0;
  Warn("cannot start the thread that relays memory; raise the limit on threads");
  relay_.reset();
  return error;
}

void RouterLink::Close() {
  relay_.reset();
  socket_.Close();
}

void RouterLink::TakeOver(RouterLink& other) {
  relay_ = std::move(other.relay_);
  has_relay_ = other.has_relay();
  takes_dma_bufs_ = other.takes_dma_bufs();
  socket_.Adopt(other.socket_.Release());
}

void RouterLink::HangUp() { Syscall(SYS_shutdown, socket_.get(), SHUT_RDWR); }

int RouterLink::Send(const abi::Request& request, std::span<const FileRange> memory) {
  std::vector<int> files;
  std::vector<abi::Extent> extents;
  for (const FileRange& range : memory) {
    if (range.kind != abi::ExtentKind::kFile && range.kind != abi::ExtentKind::kDmaBuf) {
      extents.push_back({range.offset, range.length, static_cast<uint32_t>(range.fd), range.kind});
      continue;
    }
    const auto index = static_cast<uint32_t>(std::ranges::find(files, range.fd) - files.begin());
    if (index == files.size()) files.push_back(range.fd);
    if (range.length != 0) extents.push_back({range.offset, range.length, index, range.kind});
  }
  if (extents.size() > abi::kMaxExtents || files.size() > abi::kMaxFiles) return E2BIG;

  abi::RequestHeader header{abi::kProtocolVersion, static_cast<uint16_t>(request.index()),
                            static_cast<uint32_t>(extents.size())};
  const auto bytes_of = [](const auto& body) {
    return iovec{const_cast<void*>(static_cast<const void*>(&body)), sizeof body};
  };
  std::array parts = {bytes_of(header), std::visit(bytes_of, request),
                      iovec{extents.data(), extents.size() * sizeof(abi::Extent)}};
  const int error = SendPacket(socket_.get(), parts, files);
  return error == EPIPE || error == ECONNRESET || !socket_ ? EIO : error;
}

int RouterLink::Receive(abi::Reply& reply, std::span<int> descriptors) {
  std::vector<int> received;
  if (const int error = ReceivePacket(socket_.get(), {&reply, sizeof reply}, received))
    return error;
  if (reply.error == 0 && received.size() == descriptors.size()) {
    std::ranges::copy(received, descriptors.begin());
    return 0;
  }
  for (const int fd : received) Syscall(SYS_close, fd);
  return reply.error == 0 ? EMFILE : 0;
}

}  // namespace freeflow::ffl
