#include "ffo/base/os/packet_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <string>

#include "ffo/base/os/system_failure.h"

namespace freeflow::os {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * kMaxDescriptorsPerPacket)> bytes{};
};

// Names the socket through a descriptor of its folder. That lifts sun_path's limit of 108 bytes,
// and keeps the folder's name out of /proc/net/unix.
Result<UniqueFd> SocketAt(const std::filesystem::path& path, int flags,
                          int (*attach)(int, const sockaddr*, socklen_t), const std::string& what) {
  const UniqueFd folder(open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return SystemFailure(what + path.string());
  UniqueFd fd(socket(AF_UNIX, SOCK_CLOEXEC | flags, 0));
  if (!fd) return SystemFailure(what + path.string());
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name =
      "/proc/self/fd/" + std::to_string(folder.get()) + "/" + path.filename().string();
  name.copy(address.sun_path, sizeof address.sun_path - 1);
  if (attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return SystemFailure(what + path.string());
  }
  return fd;
}

}  // namespace

Result<UniqueFd> Listen(const std::filesystem::path& path, mode_t mode, int type) {
  unlink(path.c_str());
  Result<UniqueFd> fd = SocketAt(path, type | SOCK_NONBLOCK, bind, "cannot create ");
  if (fd && (chmod(path.c_str(), mode) != 0 || listen(fd->get(), SOMAXCONN) != 0)) {
    return SystemFailure("cannot listen on " + path.string());
  }
  return fd;
}

Result<UniqueFd> Connect(const std::filesystem::path& path, int type) {
  return SocketAt(path, type, connect, "cannot connect to ");
}

void Refuse(int connection, std::span<const std::byte> refusal) {
  send(connection, refusal.data(), refusal.size(), MSG_NOSIGNAL);
  // To close with a request unread would put an error in front of the refusal.
  shutdown(connection, SHUT_RDWR);
  std::array<char, 4096> unread;
  while (recv(connection, unread.data(), unread.size(), 0) > 0) {
  }
}

void TurnAway(int listener, std::span<const std::byte> refusal) {
  const UniqueFd connection(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection && !refusal.empty()) Refuse(connection.get(), refusal);
}

Result<> CheckOwner(int connection, const std::filesystem::path& path) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  if (peer.uid == geteuid() || peer.uid == 0 || geteuid() == 0) return {};
  return Failure{path.string() + " is another user's; set FREEFLOW_DIR to a folder of your own"};
}

Result<SocketPair> MakeSocketPair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemFailure("cannot create a socket");
  return SocketPair{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

bool IsEndOfSocketPair(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_STREAM) return false;
  return std::ranges::all_of(std::array{getsockname, getpeername}, [fd](auto name_of) {
    sockaddr_storage name{};
    socklen_t length = sizeof name;
    return name_of(fd, reinterpret_cast<sockaddr*>(&name), &length) == 0 &&
           name.ss_family == AF_UNIX && length == sizeof name.ss_family;
  });
}

bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> descriptors) {
  assert(descriptors.size() <= kMaxDescriptorsPerPacket);
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) >= 0;
}

Packet ReceivePacket(int socket, std::span<std::byte> buffer) {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  const auto receive = [&] {
    return TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  };
  ssize_t size = receive();
  // If the peer closed with a packet unread, the kernel reports that before the peer's last words.
  if (size < 0 && errno == ECONNRESET) size = receive();
  Packet packet;
  if (size < 0) {
    if (errno == EAGAIN) packet.kind = Packet::Kind::kNothingYet;
    return packet;
  }
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + i * sizeof fd, sizeof fd);
      packet.descriptors.emplace_back(fd);
    }
  }
  if (size > 0) packet.kind = Packet::Kind::kData;
  packet.bytes = buffer.first(static_cast<size_t>(size));
  packet.bytes_cut = (message.msg_flags & MSG_TRUNC) != 0;
  packet.descriptors_cut = (message.msg_flags & MSG_CTRUNC) != 0;
  return packet;
}

}  // namespace freeflow::os
