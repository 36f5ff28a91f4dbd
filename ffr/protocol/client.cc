#include "ffr/protocol/client.h"

#include <poll.h>
#include <sys/socket.h>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::admin {

Result<Client> Client::Connect(const HostFolder& folder) {
  Result<os::UniqueFd> socket = os::Connect(folder.router().socket);
  if (!socket) return socket.error();
  RETURN_IF_ERROR(os::CheckOwner(socket->get(), folder.router().socket));
  Client client(std::move(*socket));
  client.SetTimeout(std::chrono::seconds(15));
  return client;
}

void Client::SetTimeout(std::chrono::seconds time_limit) {
  const timeval timeout{.tv_sec = time_limit.count()};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

bool Client::MeansNoRouter(const Failure& failure) {
  return failure.code == ENOENT || failure.code == ECONNREFUSED;
}

Result<> Client::SendFields(nlohmann::json request, std::span<const int> descriptors) {
  request["version"] = kProtocolVersion;
  const std::string text = Dump(request);
  if (!os::SendPacket(socket_.get(), std::as_bytes(std::span(text)), descriptors)) {
    return os::SystemFailure("cannot reach the router");
  }
  return {};
}

Result<Client::Reply> Client::CallWith(nlohmann::json request, std::span<const int> descriptors) {
  // A router that hangs up at once may have said why.
  const Result<> sent = SendFields(std::move(request), descriptors);
  if (!sent && sent.error().code != EPIPE && sent.error().code != ECONNRESET) return sent.error();
  for (;;) {
    Result<Reply> reply = Receive();
    if (!reply || !reply->fields.contains("event")) return reply;
    events_.push_back(std::move(reply->fields));
  }
}

Result<nlohmann::json> Client::TakeEvent() {
  if (has_event()) {
    nlohmann::json event = std::move(events_.front());
    events_.pop_front();
    return event;
  }
  pollfd waiting{socket_.get(), POLLIN, 0};
  if (poll(&waiting, 1, 0) <= 0) return nlohmann::json();
  Result<Reply> reply = Receive();
  if (!reply) return reply.error();
  return reply->fields.contains("event") ? std::move(reply->fields) : nlohmann::json();
}

Result<Client::Reply> Client::Receive() {
  std::vector<std::byte> buffer(kMaxPacketBytes);
  os::Packet packet = os::ReceivePacket(socket_.get(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) {
    return Failure{"the router does not answer; see whether its process is stopped", ETIMEDOUT};
  }
  const auto* begin = reinterpret_cast<const char*>(packet.bytes.data());
  nlohmann::json fields = nlohmann::json::parse(begin, begin + packet.bytes.size(), nullptr, false);
  if (!fields.is_object() || packet.descriptors_cut) {
    return Failure{"the router closed the connection; its log may say why", ECONNRESET};
  }
  if (fields.contains("error")) return Failure{fields["error"].get<std::string>()};
  return Reply{std::move(fields), std::move(packet.descriptors)};
}

Result<nlohmann::json> Client::ListWith(nlohmann::json request, const char* list) {
  nlohmann::json all;
  do {
    Result<Reply> reply = CallWith(request, {});
    if (!reply) return reply.error();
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
