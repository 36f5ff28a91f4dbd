#include "tests/mlx5/card/wire.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <fstream>

namespace freeflow::model {
namespace {

sockaddr_un SocketOf(const std::filesystem::path& fabric, pid_t process) {
  sockaddr_un address{AF_UNIX};
  (fabric / "sockets" / std::to_string(process))
      .string()
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

Wire::Wire(std::filesystem::path fabric)
    : fabric_(std::move(fabric)),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  const sockaddr_un address = SocketOf(fabric_, getpid());
  unlink(address.sun_path);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) std::abort();
}

Card& Wire::CardAt(const std::filesystem::path& folder) {
  return cards_.try_emplace(folder, folder).first->second;
}

Card* Wire::CardBehind(uint64_t link_address) {
  std::error_code error;
  const auto folder = read_symlink(fabric_ / "links" / std::to_string(link_address), error);
  return error ? nullptr : &CardAt(folder);
}

std::optional<uint64_t> Wire::ResolveMac(const Gid& gid) const {
  std::array<char, INET6_ADDRSTRLEN> name{};
  inet_ntop(AF_INET6, gid.data(), name.data(), name.size());
  uint64_t mac = 0;
  return std::ifstream(fabric_ / "neighbours" / name.data()) >> mac ? std::optional(mac)
                                                                    : std::nullopt;
}

void Wire::Transmit(const Qp& from, const Path& path, Packet packet) {
  Card& card = *from.context->card;
  const Port& port = *card.FindPort(path.port);
  const auto gid = port.gids.find(path.gid_index);
  if (!port.active || (path.global && gid == port.gids.end())) return;
  Header& header = packet.header;
  header.qp_type = from.type;
  header.global = path.global;
  header.pkey = port.pkeys.at(from.run.attributes.pkey_index);
  header.from = {port.link_address, path.global ? gid->second : Gid{}};
  header.to = path.to;
  card.CountSent(packet.payload.size());
  Card* target = CardBehind(header.to.link_address);
  if (target == nullptr) return;
  if (const std::optional<pid_t> holder = target->HolderOf(header.to_qpn)) {
    outbox_.emplace_back(*holder, std::move(packet));
  } else {
    inbox_.emplace_back(target, std::move(packet));
  }
}

void Wire::Flush() {
  std::set<pid_t> full;
  std::erase_if(outbox_, [&](std::pair<pid_t, Packet>& item) {
    auto& [process, packet] = item;
    if (full.contains(process)) return false;
    sockaddr_un address = SocketOf(fabric_, process);
    std::array<iovec, 2> parts = {
        {{&packet.header, sizeof packet.header}, {packet.payload.data(), packet.payload.size()}}};
    const msghdr message{&address, sizeof address, parts.data(), parts.size()};
    if (sendmsg(socket_, &message, 0) >= 0 || errno != EAGAIN) return true;
    full.insert(process);
    return false;
  });
}

std::optional<std::pair<Card*, Packet>> Wire::Take() {
  static std::array<std::byte, kBurstBytes> payload;
  Header header;
  std::array<iovec, 2> parts = {{{&header, sizeof header}, {payload.data(), payload.size()}}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  if (const ssize_t size = recvmsg(socket_, &message, 0); size > 0) {
    inbox_.emplace_back(CardBehind(header.to.link_address),
                        Packet{header, {payload.data(), payload.data() + size - sizeof header}});
  }
  if (inbox_.empty()) return std::nullopt;
  std::pair<Card*, Packet> first = std::move(inbox_.front());
  inbox_.pop_front();
  return first;
}

}  // namespace freeflow::model
