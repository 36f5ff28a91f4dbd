#include "tools/freeflow/migration/tunnel.h"

#include <poll.h>

#include "ffo/base/os/packet_socket.h"

namespace freeflow::cli {
namespace {

constexpr int kTunnelTimeoutMs = 60'000;

}  // namespace

nlohmann::json Tunnel::Packet::note() const {
  nlohmann::json parsed =
      kind == Kind::kNote ? nlohmann::json::parse(bytes, nullptr, false) : nlohmann::json();
  return parsed.is_object() ? parsed : nlohmann::json::object();
}

void Tunnel::Send(const nlohmann::json& note) {
  Write(Kind::kNote, note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void Tunnel::Send(Kind kind, std::string_view bytes) {
  while (is_open() && !has_room()) {
    if (!Read(kTunnelTimeoutMs)) socket_.Close();
  }
  ++unacknowledged_;
  Write(kind, bytes);
}

// A failure shows at the next read.
void Tunnel::Write(Kind kind, std::string_view bytes) {
  const std::string packet = static_cast<char>(kind) + std::string(bytes);
  if (is_open()) os::SendPacket(socket_.get(), std::as_bytes(std::span(packet)));
}

bool Tunnel::Read(int timeout_ms) {
  pollfd waiting{socket_.get(), POLLIN, 0};
  if (!is_open() || poll(&waiting, 1, timeout_ms) <= 0) return false;
  std::string bytes(admin::kMaxTunnelPacketBytes, '\0');
  const os::Packet packet =
      os::ReceivePacket(socket_.get(), std::as_writable_bytes(std::span(bytes)));
  if (packet.kind != os::Packet::Kind::kData) {
    socket_.Close();
    return false;
  }
  const Kind kind{bytes[0]};
  if (kind == Kind::kAck) {
    --unacknowledged_;
  } else {
    received_.push_back({kind, bytes.substr(1, packet.bytes.size() - 1)});
  }
  return true;
}

bool Tunnel::HasPacket() {
  while (received_.empty() && Read(0)) {
  }
  return !received_.empty();
}

std::optional<Tunnel::Packet> Tunnel::Receive(int timeout_ms) {
  while (received_.empty()) {
    if (!Read(timeout_ms)) return std::nullopt;
  }
  Packet packet = std::move(received_.front());
  received_.pop_front();
  return packet;
}

void Tunnel::Finish() {
  while (Receive(kTunnelTimeoutMs)) {
  }
}

}  // namespace freeflow::cli
