#include "ffr/admin/client.h"

#include <poll.h>
#include <sys/socket.h>

#include "ffr/admin/protocol.h"
#include "ffr/os/packet_socket.h"

namespace freeflow::admin {

os::Result<Client> Client::Connect(const HostFolder& folder) {
  os::Result<os::UniqueFd> socket = os::Connect(folder.router().socket);
  if (!socket) return socket.failure();
  if (os::MaybeFailure failure = os::CheckOwner(socket->get(), folder.router().socket))
    return *failure;
  Client client(std::move(*socket));
  client.SetPatience(std::chrono::seconds(15));
  return client;
}

void Client::SetPatience(std::chrono::seconds patience) {
  const timeval timeout{.tv_sec = patience.count()};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

bool Client::MeansNoRouter(const os::Failure& failure) {
  return failure.error == ENOENT || failure.error == ECONNREFUSED;
}

os::MaybeFailure Client::Send(nlohmann::json request, std::span<const int> descriptors) {
  request["version"] = kProtocolVersion;
  const std::string text = request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (!os::SendPacket(socket_.get(), std::as_bytes(std::span(text)), descriptors)) {
    return os::SystemFailure("cannot reach the router");
  }
  return std::nullopt;
}

os::Result<Client::Reply> Client::Call(nlohmann::json request, std::span<const int> descriptors) {
  // A router that hangs up at once may have said why.
  if (os::MaybeFailure failure = Send(std::move(request), descriptors);
      failure && failure->error != EPIPE && failure->error != ECONNRESET)
    return *failure;
  for (;;) {
    os::Result<Reply> reply = Receive();
    if (!reply || !reply->fields.contains("event")) return reply;
    events_.push_back(std::move(reply->fields));
  }
}

os::Result<nlohmann::json> Client::TakeEvent() {
  if (has_event()) {
    nlohmann::json event = std::move(events_.front());
    events_.pop_front();
    return event;
  }
  pollfd waiting{socket_.get(), POLLIN, 0};
  if (poll(&waiting, 1, 0) <= 0) return nlohmann::json();
  os::Result<Reply> reply = Receive();
  if (!reply) return reply.failure();
  return reply->fields.contains("event") ? std::move(reply->fields) : nlohmann::json();
}

os::Result<Client::Reply> Client::Receive() {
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

os::Result<nlohmann::json> Client::List(nlohmann::json request, const char* list) {
  nlohmann::json all;
  do {
    os::Result<Reply> reply = Call(request);
    if (!reply) return reply.failure();
    request["from"] = reply->fields["next"];
    if (all.is_null()) {
      all = std::move(reply->fields);
      continue;
    }
    for (nlohmann::json& item : reply->fields[list]) all[list].push_back(std::move(item));
  } while (!request["from"].is_null());
  all.erase("next");
  all.erase("version");
  return all;
}

}  // namespace freeflow::admin
