// Unix sockets, and packets on them that carry descriptors.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::os {

inline constexpr size_t kMaxDescriptorsPerPacket = 16;

// Both take a path of any length. The listener does not block; the connection does.
Result<UniqueFd> Listen(const std::filesystem::path& path, mode_t mode, int type = SOCK_SEQPACKET);
Result<UniqueFd> Connect(const std::filesystem::path& path, int type = SOCK_SEQPACKET);
// In a shared folder, someone else could have put a socket of their own at `path` first.
Result<> CheckOwner(int connection, const std::filesystem::path& path);

struct SocketPair {
  UniqueFd near;
  UniqueFd far;
};

Result<SocketPair> MakeSocketPair(int type);
// Of stream sockets. Whoever listens at a name could take a daemon's writes for its own word.
bool IsEndOfSocketPair(int fd);

// False, with errno set, unless the whole packet was sent.
bool SendPacket(int socket, std::span<const std::byte> bytes,
                std::span<const int> descriptors = {});

// Sends the refusal, and drops what the peer has sent. Only a descriptor in that can make it wait.
void Refuse(int connection, std::span<const std::byte> refusal);
// Takes one connection, refuses it, and closes it.
void TurnAway(int listener, std::span<const std::byte> refusal);

struct Packet {
  enum class Kind : uint8_t { kData, kNothingYet, kClosed };
  Kind kind = Kind::kClosed;
  std::span<const std::byte> bytes;  // within the caller's buffer
  std::vector<UniqueFd> descriptors;
  bool bytes_cut = false;
  bool descriptors_cut = false;  // there were too many, or this process may open no more
};

Packet ReceivePacket(int socket, std::span<std::byte> buffer);

}  // namespace freeflow::os
