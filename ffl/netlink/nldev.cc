#include "ffl/netlink/nldev.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_cm.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "ffl/netlink/messages.h"
#include "ffl/runtime/container.h"
#include "ffl/runtime/packet_socket.h"

namespace freeflow::ffl {
namespace {

using Kind = abi::ObjectId::Kind;

struct Resource {
  Kind kind;
  const char* name;
  rdma_nldev_command command;
  rdma_nldev_attr table;
  rdma_nldev_attr entry;
  rdma_nldev_attr number;
};

// In the kernel's order.
constexpr std::array kResources = std::to_array<Resource>({
    {Kind::kPd, "pd", RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_ATTR_RES_PD,
     RDMA_NLDEV_ATTR_RES_PD_ENTRY, RDMA_NLDEV_ATTR_RES_PDN},
    {Kind::kCq, "cq", RDMA_NLDEV_CMD_RES_CQ_GET, RDMA_NLDEV_ATTR_RES_CQ,
     RDMA_NLDEV_ATTR_RES_CQ_ENTRY, RDMA_NLDEV_ATTR_RES_CQN},
    {Kind::kQp, "qp", RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP,
     RDMA_NLDEV_ATTR_RES_QP_ENTRY, RDMA_NLDEV_ATTR_RES_LQPN},
    {Kind::kCmId, "cm_id", RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_ATTR_RES_CM_ID,
     RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY, RDMA_NLDEV_ATTR_RES_CM_IDN},
    {Kind::kRegion, "mr", RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_ATTR_RES_MR,
     RDMA_NLDEV_ATTR_RES_MR_ENTRY, RDMA_NLDEV_ATTR_RES_MRN},
    {Kind::kContext, "ctx", RDMA_NLDEV_CMD_RES_CTX_GET, RDMA_NLDEV_ATTR_RES_CTX,
     RDMA_NLDEV_ATTR_RES_CTX_ENTRY, RDMA_NLDEV_ATTR_RES_CTXN},
    {Kind::kSrq, "srq", RDMA_NLDEV_CMD_RES_SRQ_GET, RDMA_NLDEV_ATTR_RES_SRQ,
     RDMA_NLDEV_ATTR_RES_SRQ_ENTRY, RDMA_NLDEV_ATTR_RES_SRQN},
});

// The first line of one of the device's files.
std::string Read(RailId rail, const char* name) {
  const std::string path = std::string(ContainerFolder()) + '/' + abi::kSysfsName +
                           "/class/infiniband/" + abi::DeviceName(rail) + '/' + name;
  std::array<char, 128> text{};
  const int64_t file = Syscall(SYS_open, path.c_str(), O_RDONLY | O_CLOEXEC);
  Syscall(SYS_read, file, text.data(), text.size() - 1);
  Syscall(SYS_close, file);
  return {text.data(), std::strcspn(text.data(), "\n")};
}

uint64_t ReadGuid(RailId rail, const char* name) {
  std::string text = Read(rail, name);
  std::erase(text, ':');
  return std::strtoull(text.c_str(), nullptr, 16);
}

uint8_t ReadState(RailId rail, const char* name) { return Read(rail, name).c_str()[0] - '0'; }

std::optional<uint32_t> FindNumber(std::string_view attributes, uint16_t type) {
  for (nlattr head{}; attributes.size() >= NLA_HDRLEN + sizeof(uint32_t);) {
    std::memcpy(&head, attributes.data(), sizeof head);
    uint32_t number = 0;
    std::memcpy(&number, attributes.data() + NLA_HDRLEN, sizeof number);
    if (head.nla_type == type) return number;
    if (head.nla_len < NLA_HDRLEN) break;
    attributes.remove_prefix(std::min<size_t>(NLA_ALIGN(head.nla_len), attributes.size()));
  }
  return std::nullopt;
}

// Returns an errno value, or 0.
int ListObjects(RailId rail, std::vector<abi::ObjectRecord>& objects) {
  PrivateFd router;
  if (const int error = ConnectIn(ContainerFolder(), abi::kSocketName, router)) return error;
  const auto list = std::make_unique<abi::ObjectList>();
  for (abi::ListObjects request{};; ++request.from.handle) {
    abi::RequestHeader header{abi::kProtocolVersion,
                              static_cast<uint16_t>(abi::Request(request).index())};
    std::array parts = {iovec{&header, sizeof header}, iovec{&request, sizeof request}};
    std::vector<int> none;
    int error = SendPacket(router.get(), parts);
    if (error == 0) error = ReceivePacket(router.get(), {list.get(), sizeof *list}, none);
    if (error != 0 || list->error != 0) return error != 0 ? error : list->error;
    for (const abi::ObjectRecord& record : std::span(list->records).first(list->count)) {
      if (record.rail == rail) objects.push_back(record);
    }
    if (list->count < list->records.size()) return 0;
    request.from = list->records.back().id;
  }
}

void PutName(Messages& out, RailId rail) {
  out.Put(RDMA_NLDEV_ATTR_DEV_INDEX, Raw(rail));
  out.Put(RDMA_NLDEV_ATTR_DEV_NAME, abi::DeviceName(rail));
}

void PutDevice(Messages& out, RailId rail) {
  PutName(out, rail);
  out.Put(RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t{abi::kPort});
  out.Put(RDMA_NLDEV_ATTR_FW_VERSION, Read(rail, "fw_ver"));
  out.Put(RDMA_NLDEV_ATTR_NODE_GUID, ReadGuid(rail, "node_guid"));
  out.Put(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, ReadGuid(rail, "sys_image_guid"));
  out.Put(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, ReadState(rail, "node_type"));
  out.Put(RDMA_NLDEV_ATTR_DEV_PROTOCOL, "roce");
}

void PutPort(Messages& out, RailId rail) {
  const std::string interface = Read(rail, "ports/1/gid_attrs/ndevs/0");
  PutName(out, rail);
  out.Put(RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t{abi::kPort});
  out.Put(RDMA_NLDEV_ATTR_PORT_STATE, ReadState(rail, "ports/1/state"));
  out.Put(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, ReadState(rail, "ports/1/phys_state"));
  out.Put(RDMA_NLDEV_ATTR_NDEV_INDEX, if_nametoindex(interface.c_str()));
  out.Put(RDMA_NLDEV_ATTR_NDEV_NAME, interface);
}

void PutSummary(Messages& out, const std::vector<abi::ObjectRecord>& objects) {
  for (const Resource& resource : kResources) {
    const uint64_t count = std::ranges::count_if(
        objects, [&](const abi::ObjectRecord& object) { return object.id.kind == resource.kind; });
    out.Nest(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, [&] {
      out.Put(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, resource.name);
      out.Put(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, count);
    });
  }
}

// `rdma` gives up on an entry that lacks one of these.
void PutObject(Messages& out, const Resource& resource, const abi::ObjectRecord& object,
               uint32_t number) {
  constexpr uint8_t kCmListens = 8;   // of `enum rdma_cm_state`
  constexpr uint8_t kCmConnects = 5;  // which stands for all other states here
  out.Put(resource.number, object.id.kind == Kind::kQp ? Raw(object.qpn) : number);
  out.Put(RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t{abi::kPort});
  switch (object.id.kind) {
    case Kind::kQp:
      if (object.type != QpType::kUd) out.Put(RDMA_NLDEV_ATTR_RES_RQPN, Raw(object.peer_qpn));
      out.Put(RDMA_NLDEV_ATTR_RES_SQ_PSN, static_cast<uint32_t>(object.size));
      out.Put(RDMA_NLDEV_ATTR_RES_TYPE, Raw(object.type));
      return out.Put(RDMA_NLDEV_ATTR_RES_STATE, Raw(object.state));
    case Kind::kCmId:
      out.Put(RDMA_NLDEV_ATTR_RES_PS, static_cast<uint32_t>(object.size));
      out.Put(RDMA_NLDEV_ATTR_RES_TYPE, Raw(object.type));
      return out.Put(RDMA_NLDEV_ATTR_RES_STATE,
                     object.is_listening != 0 ? kCmListens : kCmConnects);
    case Kind::kRegion:
      return out.Put(RDMA_NLDEV_ATTR_RES_MRLEN, object.size);
    case Kind::kCq:
      out.Put(RDMA_NLDEV_ATTR_RES_CQE, static_cast<uint32_t>(object.size));
      [[fallthrough]];
    case Kind::kPd:
      return out.Put(RDMA_NLDEV_ATTR_RES_USECNT, uint64_t{object.users});
    case Kind::kSrq:
      return out.Put(RDMA_NLDEV_ATTR_RES_TYPE, uint8_t{0});
    case Kind::kContext:
      return;
  }
}

// Returns an errno value, or 0.
int Describe(Messages& out, unsigned command, RailId rail) {
  if (command == RDMA_NLDEV_CMD_GET || command == RDMA_NLDEV_CMD_PORT_GET) {
    out.Add([&] { command == RDMA_NLDEV_CMD_GET ? PutDevice(out, rail) : PutPort(out, rail); });
    return 0;
  }
  const auto* resource = std::ranges::find(kResources, command, &Resource::command);
  if (command != RDMA_NLDEV_CMD_RES_GET && (resource == kResources.end() || !out.is_dump()))
    return EOPNOTSUPP;
  std::vector<abi::ObjectRecord> objects;
  if (const int error = ListObjects(rail, objects)) return error;
  const auto add = [&](uint16_t table, auto fill) {
    out.Add([&] {
      PutName(out, rail);
      out.Nest(table, fill);
    });
  };
  if (resource == kResources.end()) {
    add(RDMA_NLDEV_ATTR_RES_SUMMARY, [&] { PutSummary(out, objects); });
    return 0;
  }
  for (uint32_t number = 0; const abi::ObjectRecord& object : objects) {
    if (object.id.kind != resource->kind) continue;
    add(resource->table,
        [&] { out.Nest(resource->entry, [&] { PutObject(out, *resource, object, number++); }); });
  }
  return 0;
}

}  // namespace

std::deque<std::string> AnswerNetlinkRequest(std::string_view request, uint32_t port) {
  nlmsghdr header{};
  if (request.size() < sizeof header) return {};
  std::memcpy(&header, request.data(), sizeof header);
  Messages out(header, port);
  if (RDMA_NL_GET_CLIENT(header.nlmsg_type) != RDMA_NL_NLDEV) return out.Finish(EOPNOTSUPP);
  const unsigned command = RDMA_NL_GET_OP(header.nlmsg_type);
  if (command == RDMA_NLDEV_CMD_SYS_GET) {
    out.Add([&] { out.Put(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, uint8_t{0}); });  // exclusive
    return out.Finish(0);
  }
  const std::optional<uint32_t> named =
      FindNumber(request.substr(sizeof header), RDMA_NLDEV_ATTR_DEV_INDEX);
  if (named ? !HasDevice(RailId{*named}) : !out.is_dump())
    return out.Finish(named ? EINVAL : EOPNOTSUPP);
  int error = 0;
  for (uint32_t rail = 0; rail < kMaxRails && error == 0; ++rail) {
    if (named.value_or(rail) == rail && HasDevice(RailId{rail}))
      error = Describe(out, command, RailId{rail});
  }
  return out.Finish(error);
}

}  // namespace freeflow::ffl
