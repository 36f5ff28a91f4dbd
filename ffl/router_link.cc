#include "ffl/router_link.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * abi::kMaxFiles)> bytes{};
};

template <typename... Arguments>
int64_t Uninterrupted(Arguments... arguments) {
  for (;;) {
    const int64_t result = Syscall(arguments...);
    if (result != -EINTR) return result;
  }
}

int ConnectIn(const std::string& container_folder, const char* name, PrivateFd& socket) {
  // Through a descriptor of the folder, since its path may not fit in sun_path.
  const int64_t folder =
      Syscall(SYS_open, container_folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return ErrorOf(folder);
  sockaddr_un address{.sun_family = AF_UNIX};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/%s",
                static_cast<int>(folder), name);
  int64_t result = Syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (result >= 0) {
    socket.Adopt(static_cast<int>(result));
    result = Uninterrupted(SYS_connect, socket.get(), &address, sizeof address);
  }
  Syscall(SYS_close, folder);
  return ErrorOf(result);
}

// Programs try such things on purpose, and the error says as much as it would anywhere.
bool AnyDeviceRefuses(const abi::Request& request, int error) {
  return error == EINPROGRESS || error == ECANCELED || error == EINVAL || error == EBUSY ||
         error == EAGAIN || error == EADDRNOTAVAIL ||
         (error == EADDRINUSE && !std::holds_alternative<abi::CmListen>(request)) ||
         (error == EOPNOTSUPP && !std::holds_alternative<abi::RegisterMemory>(request));
}

}  // namespace

int RouterLink::Connect(const std::string& container_folder, const char* socket_name) {
  const int error = ConnectIn(container_folder, socket_name, socket_);
  return error == 0 || error == EMFILE || error == ENFILE ? error : ENODEV;
}

abi::Reply RouterLink::Call(const abi::Request& request, std::span<const FileRange> memory,
                            std::span<int> descriptors) {
  abi::Reply reply{};
  const std::scoped_lock lock(mutex_);
  int error = Send(request, memory);
  // A router that hangs up at once may have said why.
  if (error == 0 || error == EIO) error = Receive(reply, descriptors);
  if (error != 0) return {.error = error};

  reply.reason.back() = '\0';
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

void RouterLink::HangUp() { Syscall(SYS_shutdown, socket_.get(), SHUT_RDWR); }

int RouterLink::Send(const abi::Request& request, std::span<const FileRange> memory) {
  std::vector<int> files;
  std::vector<abi::Extent> extents;
  for (const FileRange& range : memory) {
    if (range.is_segment) {
      extents.push_back({range.offset, range.length, static_cast<uint32_t>(range.fd),
                         abi::ExtentKind::kSysvSegment});
      continue;
    }
    const auto index = static_cast<uint32_t>(std::ranges::find(files, range.fd) - files.begin());
    if (index == files.size()) files.push_back(range.fd);
    if (range.length != 0)
      extents.push_back({range.offset, range.length, index, abi::ExtentKind::kFile});
  }
  if (extents.size() > abi::kMaxExtents || files.size() > abi::kMaxFiles) {
    Warn("that region spans too many separate mappings; register it in parts");
    return ENOMEM;
  }

  abi::RequestHeader header{abi::kProtocolVersion, static_cast<uint16_t>(request.index()),
                            static_cast<uint32_t>(extents.size())};
  const auto bytes_of = [](const auto& body) {
    return iovec{const_cast<void*>(static_cast<const void*>(&body)), sizeof body};
  };
  std::array parts = {bytes_of(header), std::visit(bytes_of, request),
                      iovec{extents.data(), extents.size() * sizeof(abi::Extent)}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  ControlBuffer control;
  if (!files.empty()) {
    const size_t size = files.size() * sizeof(int);
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(size);
    auto* rights = reinterpret_cast<cmsghdr*>(&control);
    *rights = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), files.data(), size);
  }
  const int error = ErrorOf(Uninterrupted(SYS_sendmsg, socket_.get(), &message, MSG_NOSIGNAL));
  return error == EPIPE || error == ECONNRESET || !socket_ ? EIO : error;
}

int RouterLink::Receive(abi::Reply& reply, std::span<int> descriptors) {
  iovec data{&reply, sizeof reply};
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  if (Uninterrupted(SYS_recvmsg, socket_.get(), &message, MSG_CMSG_CLOEXEC) <= 0) return EIO;

  std::array<int, abi::kMaxFiles> received{};
  size_t count = 0;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(received.data(), CMSG_DATA(header), count * sizeof(int));
  }
  if (reply.error == 0 && count == descriptors.size()) {
    std::copy_n(received.begin(), count, descriptors.begin());
    return 0;
  }
  for (size_t i = 0; i < count; ++i) Syscall(SYS_close, received[i]);
  return reply.error == 0 ? EMFILE : 0;
}

}  // namespace freeflow::ffl
