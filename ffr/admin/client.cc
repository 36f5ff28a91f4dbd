#include "ffr/admin/client.h"

#include <sys/socket.h>

#include "ffr/admin/protocol.h"
#include "ffr/os/packet_socket.h"

namespace freeflow::admin {
namespace {

constexpr timeval kReplyTimeout{.tv_sec = 15};

}  // namespace

os::Result<Client> Client::Connect(const HostFolder& folder) {
  os::Result<os::UniqueFd> socket = os::Connect(folder.socket());
  if (!socket) return socket.failure();
  // In a shared folder, someone else could have put a socket of their own there first.
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket->get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  if (peer.uid != geteuid() && peer.uid != 0 && geteuid() != 0) {
    return os::Failure{"the router in " + folder.path().string() +
                       " is another user's; set FREEFLOW_DIR to a folder of your own"};
  }
  setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &kReplyTimeout, sizeof kReplyTimeout);
  return Client(std::move(*socket));
}

bool Client::MeansNoRouter(const os::Failure& failure) {
  return failure.error == ENOENT || failure.error == ECONNREFUSED;
}

os::Result<Client::Reply> Client::Call(nlohmann::json request, std::span<const int> descriptors) {
  request["version"] = kProtocolVersion;
  const std::string text = request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (!os::SendPacket(socket_.get(), std::as_bytes(std::span(text)), descriptors)) {
    return os::SystemFailure("cannot reach the router");
  }
  std::vector<std::byte> buffer(kMaxPacketBytes);
  os::Packet packet = os::ReceivePacket(socket_.get(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) {
    return os::Failure{"the router does not answer; see whether its process is stopped", ETIMEDOUT};
  }
  const auto* begin = reinterpret_cast<const char*>(packet.bytes.data());
  nlohmann::json fields = nlohmann::json::parse(begin, begin + packet.bytes.size(), nullptr, false);
  if (!fields.is_object() || packet.descriptors_cut) {
    return os::Failure{"the router closed the connection; its log may say why", ECONNRESET};
  }
  if (fields.contains("error")) return os::Failure{fields["error"].get<std::string>()};
  return Reply{std::move(fields), std::move(packet.descriptors)};
}

os::Result<nlohmann::json> Client::Status() {
  nlohmann::json containers = nlohmann::json::array();
  for (;;) {
    const std::string after = containers.empty() ? "" : containers.back().value("name", "");
    os::Result<Reply> reply = Call({{"op", "status"}, {"after", after}});
    if (!reply) return reply.failure();
    nlohmann::json& status = reply->fields;
    for (nlohmann::json& container : status["containers"])
      containers.push_back(std::move(container));
    if (status.value("more", false)) continue;
    status["containers"] = std::move(containers);
    status.erase("more");
    status.erase("version");
    return std::move(status);
  }
}

}  // namespace freeflow::admin
