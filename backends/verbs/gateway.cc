#include "backends/verbs/gateway.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

namespace freeflow::verbs {
namespace {

using Kind = cm::Message::Kind;

constexpr int kResolveMilliseconds = 5000;
constexpr int kBacklog = 128;
constexpr int kEventsAtOnce = 16;
// With those that wait for a disconnection to be confirmed.
constexpr size_t kMaxCalls = 65536;

sockaddr_storage SocketAddress(const cm::Endpoint& endpoint) {
  sockaddr_storage address{};
  const auto& bytes = endpoint.address.bytes;
  if (endpoint.address.IsIpv4()) {
    sockaddr_in ipv4{AF_INET, htons(endpoint.port)};
    std::memcpy(&ipv4.sin_addr, &bytes[12], sizeof ipv4.sin_addr);
    std::memcpy(&address, &ipv4, sizeof ipv4);
  } else {
    sockaddr_in6 ipv6{AF_INET6, htons(endpoint.port)};
    std::ranges::copy(bytes, ipv6.sin6_addr.s6_addr);
    std::memcpy(&address, &ipv6, sizeof ipv6);
  }
  return address;
}

sockaddr* Generic(sockaddr_storage& address) { return reinterpret_cast<sockaddr*>(&address); }

cm::Endpoint PeerOf(const rdma_addr& ends) {
  if (ends.dst_addr.sa_family == AF_INET)
    return {Gid::FromIpv4(ntohl(ends.dst_sin.sin_addr.s_addr)), ntohs(ends.dst_sin.sin_port)};
  return {{std::to_array(ends.dst_sin6.sin6_addr.s6_addr)}, ntohs(ends.dst_sin6.sin6_port)};
}

rdma_conn_param ParametersOf(const cm::Offer& offer) {
  return {.private_data = offer.data.data(),
          .private_data_len = offer.data_bytes,
          .responder_resources = offer.responder_resources,
          .initiator_depth = offer.initiator_depth,
          .flow_control = offer.flow_control,
          .retry_count = offer.retry_count,
          .rnr_retry_count = offer.rnr_retry,
          .srq = offer.srq,
          .qp_num = offer.qpn};
}

// An event has the two limits on reads swapped, into its receiver's terms.
cm::Offer OfferOf(const rdma_conn_param& heard) {
  cm::Offer offer{.qpn = heard.qp_num,
                  .responder_resources = heard.initiator_depth,
                  .initiator_depth = heard.responder_resources,
                  .flow_control = heard.flow_control,
                  .retry_count = heard.retry_count,
                  .rnr_retry = heard.rnr_retry_count,
                  .srq = heard.srq,
                  .data_bytes = std::min(heard.private_data_len, cm::kAcceptBytes)};
  std::copy_n(static_cast<const uint8_t*>(heard.private_data), offer.data_bytes,
              offer.data.begin());
  return offer;
}

std::optional<cm::OutsideEnd> EndOf(rdma_cm_id* id) {
  ibv_qp_attr starting{.qp_state = IBV_QPS_INIT};
  ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR};
  ibv_qp_attr sending{.qp_state = IBV_QPS_RTS};
  int mask = 0;
  for (ibv_qp_attr* attributes : {&starting, &receiving, &sending}) {
    if (rdma_init_qp_attr(id, attributes, &mask) != 0) return std::nullopt;
  }
  return cm::OutsideEnd{FromVerbs(id->route.addr.addr.ibaddr.dgid),
                        receiving.ah_attr.dlid,
                        static_cast<uint8_t>(receiving.path_mtu),
                        PhysicalQpn{receiving.dest_qp_num},
                        receiving.rq_psn,
                        sending.sq_psn,
                        {starting.pkey_index, receiving.ah_attr.sl}};
}

cm::Message FailureMessage(int error) {
  return {.kind = Kind::kEnd, .status = error > 0 ? -error : -EHOSTUNREACH};
}

}  // namespace

std::unique_ptr<Gateway> Gateway::Open(const Config& config, Workers& workers) {
  rdma_event_channel* channel = rdma_create_event_channel();
  if (channel == nullptr) return nullptr;
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  return std::unique_ptr<Gateway>(new Gateway(config, workers, channel));
}

Gateway::~Gateway() {
  for (const auto& [id, call] : calls_) rdma_destroy_id(id);
  for (const auto& [port, id] : listeners_) rdma_destroy_id(id);
}

// An InfiniBand port's GID is no IP address, so there the kernel chooses by its routes.
sockaddr_storage Gateway::OwnAddress(uint16_t port) const {
  const nic::Address& own = config_.capabilities.address;
  return SocketAddress({own.lid == 0 ? own.gid : Gid{}, port});
}

bool Gateway::IsOnOwnPort(const rdma_cm_id& id) const {
  return id.verbs != nullptr && config_.device == id.verbs->device->name &&
         id.port_num == config_.port;
}

bool Gateway::Listen(uint16_t port) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) return false;
  sockaddr_storage address = OwnAddress(port);
  if (rdma_bind_addr(id, Generic(address)) != 0 || rdma_listen(id, kBacklog) != 0) {
    rdma_destroy_id(id);
    return false;
  }
  listeners_[port] = id;
  return true;
}

// At once, since the port may be wanted again. A listener has nothing on the wire to wait for.
void Gateway::StopListening(uint16_t port) { rdma_destroy_id(listeners_.extract(port).mapped()); }

void Gateway::Start(const cm::Message& request) {
  const Call call{request.call, /*started_here=*/true, request.offer};
  rdma_cm_id* id = nullptr;
  if (calls_.size() >= kMaxCalls || rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0)
    return Report(call, FailureMessage(ENOMEM));
  calls_[id] = call;
  ids_[{call.number, true}] = id;
  sockaddr_storage from = OwnAddress(0);
  sockaddr_storage to = SocketAddress(request.to);
  if (rdma_resolve_addr(id, config_.capabilities.address.lid == 0 ? Generic(from) : nullptr,
                        Generic(to), kResolveMilliseconds) != 0) {
    Report(call, FailureMessage(errno));
    Forget(id);
  }
}

void Gateway::Tell(const cm::Message& message) {
  if (message.kind == Kind::kRequest) return Start(message);
  const auto found = ids_.find({message.call, !message.to_caller});
  if (found == ids_.end() || message.kind == Kind::kPending) return;
  rdma_cm_id* id = found->second;
  // Its caller would not ask again, so a full backlog is a rejection too.
  if (message.kind == Kind::kEnd || message.kind == Kind::kBusy) return End(id, message);
  Call& call = calls_.at(id);
  rdma_conn_param parameters = ParametersOf(message.offer);
  call.confirmed = message.kind == Kind::kReady;
  if ((call.confirmed ? rdma_establish(id) : rdma_accept(id, &parameters)) == 0) return;
  Report(call, FailureMessage(errno));
  Forget(id);
}

void Gateway::End(rdma_cm_id* id, const cm::Message& end) {
  Call& call = calls_.at(id);
  // The kernel repeats its disconnection only while the ID lives. An event always follows.
  if (call.confirmed && rdma_disconnect(id) == 0) {
    call.ended = true;
    ids_.erase({call.number, call.started_here});
    return;
  }
  rdma_reject(id, end.offer.data.data(), end.offer.data_bytes);
  Forget(id);
}

void Gateway::TakeEvents() {
  rdma_cm_event* event = nullptr;
  for (int i = 0; i < kEventsAtOnce && rdma_get_cm_event(channel_.get(), &event) == 0; ++i) {
    rdma_cm_id* id = event->id;
    const auto call = calls_.find(id);
    const bool goes_on = event->event == RDMA_CM_EVENT_CONNECT_REQUEST
                             ? OnRequest(*event)
                             : call == calls_.end() || OnEvent(*event, call->second);
    rdma_ack_cm_event(event);
    if (!goes_on) Forget(id);
  }
}

bool Gateway::OnRequest(const rdma_cm_event& event) {
  const std::optional<cm::OutsideEnd> end = EndOf(event.id);
  if (!end || !IsOnOwnPort(*event.id) || calls_.size() >= kMaxCalls) return false;
  const Call& call = calls_[event.id] = {++last_number_, /*started_here=*/false};
  ids_[{call.number, false}] = event.id;
  Report(call, {.kind = Kind::kRequest,
                .offer = OfferOf(event.param.conn),
                .space = cm::PortSpace::kTcp,
                .type = QpType::kRc,
                .from = PeerOf(event.id->route.addr),
                .to = {.port = ntohs(rdma_get_src_port(event.listen_id))},
                .outside = end});
  return true;
}

bool Gateway::OnEvent(const rdma_cm_event& event, Call& call) {
  cm::Message end = FailureMessage(std::abs(event.status));
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (IsOnOwnPort(*event.id) && rdma_resolve_route(event.id, kResolveMilliseconds) == 0)
        return true;
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      rdma_conn_param parameters = ParametersOf(call.offer);
      if (rdma_connect(event.id, &parameters) == 0) return true;
      end = FailureMessage(errno);
      break;
    }
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      if (const std::optional<cm::OutsideEnd> outside = EndOf(event.id)) {
        Report(call,
               {.kind = Kind::kAccept, .offer = OfferOf(event.param.conn), .outside = outside});
        return true;
      }
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      call.confirmed = true;
      Report(call, {.kind = Kind::kReady});
      return true;
    case RDMA_CM_EVENT_REJECTED:
      end = {.kind = Kind::kEnd, .offer = OfferOf(event.param.conn), .status = event.status};
      break;
    case RDMA_CM_EVENT_DISCONNECTED:
      rdma_disconnect(event.id);  // the answer that the peer waits for
      break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return true;
    default:
      break;
  }
  Report(call, end);
  return false;
}

void Gateway::Report(const Call& call, cm::Message message) {
  if (call.ended) return;
  message.call = call.number;
  message.to_caller = call.started_here;
  news_.push_back(message);
}

// Destroying an ID can wait for the network.
void Gateway::Forget(rdma_cm_id* id) {
  const auto call = calls_.extract(id);
  if (!call.empty() && !call.mapped().ended)
    ids_.erase({call.mapped().number, call.mapped().started_here});
  workers_.Run([id, channel = channel_]() -> Workers::Sequel {
    rdma_destroy_id(id);
    return [] {};
  });
}

void Gateway::DeliverNews(nic::Listener& listener) {
  for (const cm::Message& message : std::exchange(news_, {})) listener.OnOutsideMessage(message);
}

}  // namespace freeflow::verbs
