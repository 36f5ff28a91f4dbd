// The fabric between all cards, in any process. It loses a packet only if no port can take it.
//
// The fabric's folder has a link to the card behind each link address (`links/`), the MAC address
// of each GID (`neighbours/`), and a socket for each process (`sockets/`).
#pragma once

#include "tests/mlx5/card/objects.h"

namespace freeflow::model {

class Wire {
 public:
  explicit Wire(std::filesystem::path fabric);

  // Readable when another process has sent a packet.
  int descriptor() const { return socket_; }
  // There is one object for each folder.
  Card& CardAt(const std::filesystem::path& folder);
  // None if no port answers for that address.
  std::optional<uint64_t> ResolveMac(const Gid& gid) const;

  // Fills in the addresses and the P_Key.
  void Transmit(const Qp& from, const Path& path, Packet packet);
  // While a process does not take its packets, the senders pause.
  bool IsCongested() const { return outbox_.size() > 64; }
  bool has_unsent() const { return !outbox_.empty(); }
  void Flush();
  // A packet for a QP of this process, with the card at which it has arrived.
  std::optional<std::pair<Card*, Packet>> Take();

 private:
  Card* CardBehind(uint64_t link_address);

  std::filesystem::path fabric_;
  int socket_;
  std::map<std::filesystem::path, Card> cards_;
  std::deque<std::pair<Card*, Packet>> inbox_;
  std::deque<std::pair<pid_t, Packet>> outbox_;
};

}  // namespace freeflow::model
