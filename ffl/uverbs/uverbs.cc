#include "ffl/uverbs/uverbs.h"

#include <mutex>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

struct Handler {
  uint32_t number;
  int (*run)(const Command&);
};

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

// What is not here answers EOPNOTSUPP.
constexpr std::array kHandlers = std::to_array<Handler>({
    {IB_USER_VERBS_CMD_GET_CONTEXT, GetContext},
    {IB_USER_VERBS_CMD_QUERY_DEVICE, QueryDevice},
    {kExtended | IB_USER_VERBS_EX_CMD_QUERY_DEVICE, QueryDeviceExtended},
    {IB_USER_VERBS_CMD_QUERY_PORT, QueryPort},
    {IB_USER_VERBS_CMD_ALLOC_PD, AllocatePd},
    {IB_USER_VERBS_CMD_DEALLOC_PD, DeallocatePd},
    {IB_USER_VERBS_CMD_REG_MR, RegisterMemory},
    {IB_USER_VERBS_CMD_DEREG_MR, DeregisterMemory},
    {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, CreateChannel},
    {IB_USER_VERBS_CMD_CREATE_CQ, CreateCq},
    {kExtended | IB_USER_VERBS_EX_CMD_CREATE_CQ, CreateCqExtended},
    {IB_USER_VERBS_CMD_DESTROY_CQ, DestroyCq},
    {IB_USER_VERBS_CMD_CREATE_QP, CreateQp},
    {kExtended | IB_USER_VERBS_EX_CMD_CREATE_QP, CreateQpExtended},
    {IB_USER_VERBS_CMD_MODIFY_QP, ModifyQp},
    {IB_USER_VERBS_CMD_QUERY_QP, QueryQp},
    {IB_USER_VERBS_CMD_DESTROY_QP, DestroyQp},
    {IB_USER_VERBS_CMD_RESIZE_CQ, ResizeCq},
    {IB_USER_VERBS_CMD_ALLOC_MW, AllocateWindow},
    {IB_USER_VERBS_CMD_DEALLOC_MW, DeallocateWindow},
    {IB_USER_VERBS_CMD_CREATE_SRQ, CreateSrq},
    {IB_USER_VERBS_CMD_MODIFY_SRQ, ModifySrq},
    {IB_USER_VERBS_CMD_QUERY_SRQ, QuerySrq},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, DestroySrq},
    {IB_USER_VERBS_CMD_CREATE_AH, CreateAddressHandle},
    {IB_USER_VERBS_CMD_DESTROY_AH, DestroyAddressHandle},
    {IB_USER_VERBS_CMD_ATTACH_MCAST, AttachToGroup},
    {IB_USER_VERBS_CMD_DETACH_MCAST, DetachFromGroup},
});

template <typename T>
bool Peek(std::span<const std::byte> bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  return true;
}

}  // namespace

int Dispatch(Context& context, std::span<const std::byte> bytes) {
  ib_uverbs_cmd_hdr header{};
  if (!Peek(bytes, header)) return EINVAL;
  const auto* handler = std::ranges::find(kHandlers, header.command, &Handler::number);
  if (handler == kHandlers.end()) {
    Explain("the device does not offer that verb; see docs/compatibility.md");
    return EOPNOTSUPP;
  }

  Command command{context, bytes.subspan(sizeof header)};
  if (header.command & kExtended) {
    ib_uverbs_ex_cmd_hdr extension{};
    if (!Peek(command.request, extension)) return EINVAL;
    command.request = command.request.subspan(sizeof extension);
    command.response = {PointerTo<std::byte>(extension.response), size_t{header.out_words} * 8};
    command.provider_response = {command.response.data() + command.response.size(),
                                 size_t{extension.provider_out_words} * 8};
  } else if (header.out_words != 0) {
    uint64_t response = 0;
    if (!Peek(command.request, response)) return EINVAL;
    command.response = {PointerTo<std::byte>(response), size_t{header.out_words} * 4};
  }
  std::unique_lock inside(context.attachment.gate);
  const int error = handler->run(command);
  if (context.direct) {
    // A verb that has given up on a peer must not return before the pages have left that peer.
    inside.unlock();
    inside.lock();
  }
  return error;
}

}  // namespace freeflow::ffl
