#include "ffl/runtime/packet_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/abi/control.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * abi::kMaxFiles)> bytes{};
};

}  // namespace

int ConnectIn(const char* folder, const char* name, PrivateFd& socket) {
  // Through a descriptor of the folder, since its path may not fit in sun_path.
  const int64_t folder_fd = Syscall(SYS_open, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder_fd < 0) return ErrorOf(folder_fd);
  sockaddr_un address{.sun_family = AF_UNIX};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/%s",
                static_cast<int>(folder_fd), name);
  int64_t result = Syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (result >= 0) {
    socket.Adopt(static_cast<int>(result));
    result = Uninterrupted(SYS_connect, socket.get(), &address, sizeof address);
  }
  Syscall(SYS_close, folder_fd);
  return ErrorOf(result);
}

int SendPacket(int socket, std::span<iovec> parts, std::span<const int> descriptors) {
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  ControlBuffer control;
  if (!descriptors.empty()) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* rights = reinterpret_cast<cmsghdr*>(&control);
    *rights = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  return ErrorOf(Uninterrupted(SYS_sendmsg, socket, &message, MSG_NOSIGNAL));
}

int ReceivePacket(int socket, iovec data, std::vector<int>& descriptors) {
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  if (Uninterrupted(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC) <= 0) return EIO;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    descriptors.resize((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(descriptors.data(), CMSG_DATA(header), descriptors.size() * sizeof(int));
  }
  return 0;
}

}  // namespace freeflow::ffl
