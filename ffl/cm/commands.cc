#include "ffl/cm/commands.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "ffl/cm/events.h"
#include "ffl/cm/kernel_forms.h"
#include "ffl/router/refusals.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

struct Command {
  CmLink& link;
  ChannelHandle channel;
  std::span<const std::byte> request;
  size_t response_bytes;

  // Fields that an older librdmacm does not send read as zero.
  template <typename T>
  T Request() const {
    T value{};
    std::memcpy(&value, request.data(), std::min(sizeof value, request.size()));
    return value;
  }

  template <typename T>
  int Respond(uint64_t at, const T& value) const {
    std::memcpy(PointerTo<void>(at), &value, std::min(sizeof value, response_bytes));
    return 0;
  }

  abi::Reply Call(const abi::Request& message) const {
    abi::Reply reply = link.router.Call(message);
    if (reply.error == EIO) return {.error = ENODEV};
    if (reply.error != 0) return reply;
    if (const auto id = link.ids.find(reply.cm.id); id != link.ids.end())
      id->second.view = reply.cm.view;
    if (const auto drained = link.descriptors.find(reply.cm.drained);
        drained != link.descriptors.end()) {
      char byte = 0;
      Syscall(SYS_recvfrom, drained->second, &byte, 1, MSG_DONTWAIT);
    }
    return reply;
  }
};

int CreateId(const Command& command, const rdma_ucm_create_id& request) {
  const cm::PortSpace space{request.ps};
  const QpType type = cm::TypeIn(space, QpType{request.qp_type});
  const abi::Reply reply = command.Call(abi::CmCreate{command.channel, space, type, 0});
  if (reply.error != 0) return reply.error;
  command.link.ids[reply.cm.id] = {request.uid, command.channel, type, space};
  return command.Respond(request.response, rdma_ucm_create_id_resp{Raw(reply.cm.id)});
}

int DestroyId(const Command& command, CmId& id, const rdma_ucm_destroy_id& request) {
  const CmHandle handle{request.id};
  const int error = command.Call(abi::CmDestroy{handle}).error;
  if (error != 0 && error != ENODEV) return error;
  command.Respond(request.response, rdma_ucm_destroy_id_resp{id.events_reported});
  command.link.ids.erase(handle);
  std::erase_if(command.link.memberships,
                [&](const auto& membership) { return membership.second.id == handle; });
  return 0;
}

// librdmacm has two forms of three commands. It uses the second while it believes in AF_IB, which
// other threads see it do during its probe for that (ucma_set_af_ib_support).
template <typename Request>
int Bind(const Command& command, CmId& /*id*/, const Request& request) {
  const std::optional<cm::Endpoint> source = FromKernel(request.addr);
  return source ? command.Call(abi::CmBind{CmHandle{request.id}, *source}).error : EAFNOSUPPORT;
}

template <typename Request>
int ResolveAddress(const Command& command, CmId& /*id*/, const Request& request) {
  const std::optional<cm::Endpoint> destination = FromKernel(request.dst_addr);
  if (!destination) return EINVAL;
  const cm::Endpoint any{destination->address.IsIpv4() ? Gid::FromIpv4(0) : Gid{}};
  return command
      .Call(abi::CmResolveAddress{CmHandle{request.id}, FromKernel(request.src_addr).value_or(any),
                                  *destination, request.timeout_ms})
      .error;
}

int ResolveRoute(const Command& command, CmId& /*id*/, const rdma_ucm_resolve_route& request) {
  return command.Call(abi::CmResolveRoute{CmHandle{request.id}}).error;
}

int QueryRoute(const Command& command, CmId& id, const rdma_ucm_query& request) {
  return command.Respond(request.response, RouteOf(id, command.link.guid));
}

int Query(const Command& command, CmId& id, const rdma_ucm_query& request) {
  if (request.option == RDMA_USER_CM_QUERY_PATH)
    return command.Respond(request.response, PathRecordOf(id));
  if (request.option > RDMA_USER_CM_QUERY_GID) return ENOSYS;
  return command.Respond(request.response, AddressesOf(id, command.link.guid,
                                                       request.option == RDMA_USER_CM_QUERY_GID));
}

int Listen(const Command& command, CmId& /*id*/, const rdma_ucm_listen& request) {
  return command.Call(abi::CmListen{CmHandle{request.id}, request.backlog}).error;
}

int Connect(const Command& command, CmId& id, const rdma_ucm_connect& request) {
  if (request.conn_param.valid == 0) return EINVAL;
  const cm::Offer offer = FromKernel(request.conn_param);
  if (const int error = command.Call(abi::CmConnect{CmHandle{request.id}, offer}).error)
    return error;
  id.terms = {std::nullopt, offer.responder_resources, offer.initiator_depth, offer.retry_count};
  return 0;
}

int Accept(const Command& command, CmId& id, const rdma_ucm_accept& request) {
  const CmHandle handle{request.id};
  if (request.conn_param.valid == 0) return command.Call(abi::CmEstablish{handle}).error;
  cm::Offer offer = FromKernel(request.conn_param);
  if (offer.qkey == 0) offer.qkey = kDatagramQkey;
  if (const int error = command.Call(abi::CmAccept{handle, offer}).error) return error;
  id.cookie = request.uid;
  id.terms->responder_resources = offer.responder_resources;
  id.terms->initiator_depth = offer.initiator_depth;
  return 0;
}

int Reject(const Command& command, CmId& /*id*/, const rdma_ucm_reject& request) {
  abi::CmReject rejection{
      CmHandle{request.id}, request.reason, {.data_bytes = request.private_data_len}};
  std::copy_n(request.private_data, rejection.offer.data.size(), rejection.offer.data.begin());
  return command.Call(rejection).error;
}

int Disconnect(const Command& command, CmId& /*id*/, const rdma_ucm_disconnect& request) {
  return command.Call(abi::CmDisconnect{CmHandle{request.id}}).error;
}

int InitQpAttributes(const Command& command, CmId& id, const rdma_ucm_init_qp_attr& request) {
  const std::optional<ib_uverbs_qp_attr> attributes = QpAttributesOf(id, request.qp_state);
  return attributes ? command.Respond(request.response, *attributes) : EINVAL;
}

// The device never raises the event that a program would pass on with this.
int Notify(const Command& /*command*/, CmId& id, const rdma_ucm_notify& /*request*/) {
  return id.terms ? 0 : EINVAL;
}

int SetOption(const Command& command, CmId& id, const rdma_ucm_set_option& request) {
  if (request.level != RDMA_OPTION_ID || request.optname > RDMA_OPTION_ID_ACK_TIMEOUT)
    return ENOSYS;
  const bool is_switch =
      request.optname == RDMA_OPTION_ID_REUSEADDR || request.optname == RDMA_OPTION_ID_AFONLY;
  if (request.optlen != (is_switch ? sizeof(int) : 1)) return EINVAL;
  if (is_switch) {
    using enum abi::CmSetOption::Option;
    return command
        .Call(
            abi::CmSetOption{CmHandle{request.id},
                             request.optname == RDMA_OPTION_ID_AFONLY ? kOneFamily : kReuseAddress,
                             *PointerTo<const int>(request.optval) != 0})
        .error;
  }
  const uint8_t value = *PointerTo<const uint8_t>(request.optval);
  if (request.optname == RDMA_OPTION_ID_TOS) {
    id.traffic_class = value;
  } else if (id.IsDatagram()) {
    return EINVAL;
  } else {
    id.ack_timeout = value;
  }
  return 0;
}

template <typename Request>
int Join(const Command& command, CmId& /*id*/, const Request& request) {
  const std::optional<cm::Endpoint> group = FromKernel(request.addr);
  if (!group) return EINVAL;
  const abi::CmJoin join{CmHandle{request.id}, ++command.link.last_handle, group->address};
  if (const int error = command.Call(join).error) return error;
  command.link.memberships[join.membership] = {request.uid, join.id};
  return command.Respond(request.response, rdma_ucm_create_id_resp{join.membership});
}

int Leave(const Command& command, const rdma_ucm_destroy_id& request) {
  const auto left = command.link.memberships.extract(request.id);
  if (left.empty()) return ENOENT;
  command.Call(abi::CmLeave{left.mapped().id, request.id});
  return command.Respond(request.response, rdma_ucm_destroy_id_resp{left.mapped().events_reported});
}

// It is written to the new channel.
int Migrate(const Command& command, CmId& id, const rdma_ucm_migrate_id& request) {
  const auto from = command.link.descriptors.find(id.channel);
  if (from == command.link.descriptors.end() || from->second != static_cast<int>(request.fd))
    return EINVAL;
  if (const int error = command.Call(abi::CmMigrate{CmHandle{request.id}, command.channel}).error)
    return error;
  id.channel = command.channel;
  return command.Respond(request.response, rdma_ucm_migrate_resp{id.events_reported});
}

int GetEvent(const Command& command, const rdma_ucm_get_event& request) {
  const abi::Reply reply = command.Call(abi::CmTakeEvent{command.channel});
  if (reply.error == 0)
    return command.Respond(request.response,
                           ReportCmEvent(command.link, command.channel, reply.cm));
  const std::optional<rdma_ucm_event_resp> removal =
      reply.error == ENODEV ? ReportRemoval(command.link, command.channel) : std::nullopt;
  return removal ? command.Respond(request.response, *removal) : reply.error;
}

template <typename Request>
int Run(const Command& command, int (*handler)(const Command&, const Request&)) {
  return handler(command, command.Request<Request>());
}

template <typename Request>
int Run(const Command& command, int (*handler)(const Command&, CmId&, const Request&)) {
  const auto request = command.Request<Request>();
  const auto id = command.link.ids.find(CmHandle{request.id});
  return id == command.link.ids.end() ? ENOENT : handler(command, id->second, request);
}

template <auto kHandler>
int Handle(const Command& command) {
  return Run(command, kHandler);
}

struct Handler {
  uint32_t number;
  int (*run)(const Command&);
  abi::Verb verb;
};

constexpr std::array kHandlers = std::to_array<Handler>({
    {RDMA_USER_CM_CMD_CREATE_ID, Handle<CreateId>, "rdma_create_id"},
    {RDMA_USER_CM_CMD_DESTROY_ID, Handle<DestroyId>, "rdma_destroy_id"},
    {RDMA_USER_CM_CMD_BIND_IP, Handle<Bind<rdma_ucm_bind_ip>>, "rdma_bind_addr"},
    {RDMA_USER_CM_CMD_BIND, Handle<Bind<rdma_ucm_bind>>, "rdma_bind_addr"},
    {RDMA_USER_CM_CMD_RESOLVE_IP, Handle<ResolveAddress<rdma_ucm_resolve_ip>>, "rdma_resolve_addr"},
    {RDMA_USER_CM_CMD_RESOLVE_ADDR, Handle<ResolveAddress<rdma_ucm_resolve_addr>>,
     "rdma_resolve_addr"},
    {RDMA_USER_CM_CMD_QUERY, Handle<Query>},
    {RDMA_USER_CM_CMD_RESOLVE_ROUTE, Handle<ResolveRoute>, "rdma_resolve_route"},
    {RDMA_USER_CM_CMD_QUERY_ROUTE, Handle<QueryRoute>},
    {RDMA_USER_CM_CMD_CONNECT, Handle<Connect>, "rdma_connect"},
    {RDMA_USER_CM_CMD_LISTEN, Handle<Listen>, "rdma_listen"},
    {RDMA_USER_CM_CMD_ACCEPT, Handle<Accept>, "rdma_accept"},
    {RDMA_USER_CM_CMD_REJECT, Handle<Reject>, "rdma_reject"},
    {RDMA_USER_CM_CMD_DISCONNECT, Handle<Disconnect>, "rdma_disconnect"},
    {RDMA_USER_CM_CMD_INIT_QP_ATTR, Handle<InitQpAttributes>},
    {RDMA_USER_CM_CMD_GET_EVENT, Handle<GetEvent>},
    {RDMA_USER_CM_CMD_SET_OPTION, Handle<SetOption>, "rdma_set_option"},
    {RDMA_USER_CM_CMD_NOTIFY, Handle<Notify>},
    {RDMA_USER_CM_CMD_JOIN_IP_MCAST, Handle<Join<rdma_ucm_join_ip_mcast>>, "rdma_join_multicast"},
    {RDMA_USER_CM_CMD_JOIN_MCAST, Handle<Join<rdma_ucm_join_mcast>>, "rdma_join_multicast"},
    {RDMA_USER_CM_CMD_LEAVE_MCAST, Handle<Leave>, "rdma_leave_multicast"},
    {RDMA_USER_CM_CMD_MIGRATE_ID, Handle<Migrate>, "rdma_migrate_id"},
});

std::optional<rdma_ucm_cmd_hdr> HeaderOf(std::span<const std::byte> command) {
  rdma_ucm_cmd_hdr header{};
  if (command.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, command.data(), sizeof header);
  return header;
}

}  // namespace

bool AsksForCmEvent(std::span<const std::byte> command) {
  const std::optional<rdma_ucm_cmd_hdr> header = HeaderOf(command);
  return header && header->cmd == RDMA_USER_CM_CMD_GET_EVENT;
}

int RunCmCommand(CmLink& link, ChannelHandle channel, std::span<const std::byte> bytes) {
  const std::optional<rdma_ucm_cmd_hdr> header = HeaderOf(bytes);
  if (!header) return EINVAL;
  const auto* handler = std::ranges::find(kHandlers, header->cmd, &Handler::number);
  if (handler == kHandlers.end()) {
    Explain("RDMA-CM does not offer that command; see docs/rdma-cm.md");
    return ENOSYS;
  }
  const Command command{link, channel, bytes.subspan(sizeof *header), header->out};
  // librdmacm sends those without a name for its own ends, and some in order to see them fail.
  if (handler->verb.index == 0) return handler->run(command);
  return RunVerb(handler->verb, [&] { return handler->run(command); });
}

}  // namespace freeflow::ffl
