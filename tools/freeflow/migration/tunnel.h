// One end of a tunnel (ffr/migration/tunnels.h) between a container's supervisor and `freeflow
// adopt`.
//
// A packet's first byte is its kind. A note is a JSON object. Bytes of files and streams are
// acknowledged, and few are under way at a time.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::cli {

class Tunnel {
 public:
  static constexpr int kVersion = 1;
  static constexpr size_t kMaxBytes = admin::kMaxTunnelPacketBytes - 1;

  enum class Kind : char {
    kInput = '0',
    kOutput = '1',
    kErrors = '2',
    kFile = 'f',
    kNote = 'n',
    kAck = 'a'
  };

  struct Packet {
    Kind kind;
    std::string bytes;

    // Empty unless it is a note.
    nlohmann::json note() const;
  };

  explicit Tunnel(os::UniqueFd socket) : socket_(std::move(socket)) {}

  // -1 once the other end has gone.
  int descriptor() const { return socket_.get(); }
  bool is_open() const { return socket_.get() >= 0; }
  bool has_room() const { return unacknowledged_ < kWindow; }
  // Does not wait.
  bool HasPacket();

  void Send(const nlohmann::json& note);
  // Waits for room.
  void Send(Kind kind, std::string_view bytes);
  // None if nothing comes in that time, or if it has closed. Acknowledge what is no note.
  std::optional<Packet> Receive(int timeout_ms);
  void Acknowledge() { Write(Kind::kAck, {}); }
  // Waits for the other end to close, since closing first could lose what was sent last.
  void Finish();

 private:
  static constexpr int kWindow = 3;

  void Write(Kind kind, std::string_view bytes);
  bool Read(int timeout_ms);

  os::UniqueFd socket_;
  std::deque<Packet> received_;
  int unacknowledged_ = 0;
};

}  // namespace freeflow::cli
