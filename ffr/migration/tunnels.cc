#include "ffr/migration/tunnels.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "ffo/base/os/packet_socket.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::router {
namespace {

constexpr size_t kMaxTunnels = 4096;

// It forks at once, so the wait is short. If it cannot be started, the tunnel closes.
void SpawnAdopter(int tunnel) {
  std::error_code ignored;
  std::string program =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "freeflow";
  std::string command = "adopt";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, tunnel, STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  if (posix_spawn(&child, program.c_str(), &actions, &attributes,
                  std::array<char*, 3>{program.data(), command.data()}.data(), environ) == 0)
    waitpid(child, nullptr, 0);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

}  // namespace

void Tunnels::Open(NodeId to, std::unique_ptr<EventLoop::Watch> near) {
  if (tunnels_.size() < kMaxTunnels &&
      links_.Send(to, TunnelPart{++last_id_, true, TunnelPart::Kind::kOpen}))
    Adopt({to, last_id_, true}, std::move(near));
}

void Tunnels::Adopt(const Key& key, std::unique_ptr<EventLoop::Watch> watch) {
  watch->SetHandler([this, key] { OnPacket(key); });
  tunnels_[key] = std::move(watch);
}

void Tunnels::StartAdopter(const Key& key) {
  std::array<int, 2> ends{};
  if (!accepts_ || tunnels_.size() >= kMaxTunnels ||
      socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return Close(key);
  const auto far = std::make_shared<os::UniqueFd>(ends[1]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  std::unique_ptr<EventLoop::Watch> near = loop_.Add(os::UniqueFd(ends[0]), [] {});
  if (!near) return Close(key);
  Adopt(key, std::move(near));
  janitor_.Do([far] { SpawnAdopter(far->get()); });
}

void Tunnels::OnPacket(Key key) {
  std::string bytes(admin::kMaxTunnelPacketBytes, '\0');
  const os::Packet packet =
      os::ReceivePacket(tunnels_.at(key)->fd(), std::as_writable_bytes(std::span(bytes)));
  if (packet.kind == os::Packet::Kind::kNothingYet) return;
  bytes.resize(packet.bytes.size());
  const auto [node, id, opened_here] = key;
  if (packet.kind == os::Packet::Kind::kClosed ||
      !links_.Send(node, TunnelPart{id, opened_here, TunnelPart::Kind::kData, std::move(bytes)}))
    Close(key);
}

void Tunnels::Close(const Key& key) {
  const auto [node, id, opened_here] = key;
  links_.Send(node, TunnelPart{id, opened_here, TunnelPart::Kind::kClose});
  tunnels_.erase(key);
}

void Tunnels::OnFrame(NodeId from, const TunnelPart& part) {
  const Key key{from, part.id, !part.from_opener};
  const auto found = tunnels_.find(key);
  if (found == tunnels_.end()) {
    if (part.kind == TunnelPart::Kind::kOpen && part.from_opener) StartAdopter(key);
  } else if (part.kind != TunnelPart::Kind::kData) {
    tunnels_.erase(found);
  } else if (!os::SendPacket(found->second->fd(), std::as_bytes(std::span(part.bytes))) &&
             errno != EPIPE && errno != ECONNRESET) {
    // With the far end closed, its last packets are still to be read.
    Close(key);
  }
}

void Tunnels::OnContactLost(NodeId node) {
  std::erase_if(tunnels_,
                [node](const auto& entry) { return std::get<NodeId>(entry.first) == node; });
}

}  // namespace freeflow::router
