#include "ffl/uverbs/uverbs.h"

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

struct Handler {
  uint32_t number;
  int (*run)(const Command&);
  abi::Verb verb;
};

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

// What is not here answers EOPNOTSUPP.
constexpr std::array kHandlers = std::to_array<Handler>({
    {IB_USER_VERBS_CMD_GET_CONTEXT, GetContext, "ibv_open_device"},
    {IB_USER_VERBS_CMD_QUERY_DEVICE, QueryDevice, "ibv_query_device"},
    {kExtended | IB_USER_VERBS_EX_CMD_QUERY_DEVICE, QueryDeviceExtended, "ibv_query_device"},
    {IB_USER_VERBS_CMD_QUERY_PORT, QueryPort, "ibv_query_port"},
    {IB_USER_VERBS_CMD_ALLOC_PD, AllocatePd, "ibv_alloc_pd"},
    {IB_USER_VERBS_CMD_DEALLOC_PD, DeallocatePd, "ibv_dealloc_pd"},
    {IB_USER_VERBS_CMD_REG_MR, RegisterMemory, "ibv_reg_mr"},
    {IB_USER_VERBS_CMD_DEREG_MR, DeregisterMemory, "ibv_dereg_mr"},
    {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, CreateChannel, "ibv_create_comp_channel"},
    {IB_USER_VERBS_CMD_CREATE_CQ, CreateCq, "ibv_create_cq"},
    {kExtended | IB_USER_VERBS_EX_CMD_CREATE_CQ, CreateCqExtended, "ibv_create_cq"},
    {IB_USER_VERBS_CMD_DESTROY_CQ, DestroyCq, "ibv_destroy_cq"},
    {IB_USER_VERBS_CMD_CREATE_QP, CreateQp, "ibv_create_qp"},
    {kExtended | IB_USER_VERBS_EX_CMD_CREATE_QP, CreateQpExtended, "ibv_create_qp"},
    {IB_USER_VERBS_CMD_MODIFY_QP, ModifyQp, "ibv_modify_qp"},
    {IB_USER_VERBS_CMD_QUERY_QP, QueryQp, "ibv_query_qp"},
    {IB_USER_VERBS_CMD_DESTROY_QP, DestroyQp, "ibv_destroy_qp"},
    {IB_USER_VERBS_CMD_RESIZE_CQ, ResizeCq, "ibv_resize_cq"},
    {IB_USER_VERBS_CMD_ALLOC_MW, AllocateWindow, "ibv_alloc_mw"},
    {IB_USER_VERBS_CMD_DEALLOC_MW, DeallocateWindow, "ibv_dealloc_mw"},
    {IB_USER_VERBS_CMD_CREATE_SRQ, CreateSrq, "ibv_create_srq"},
    {IB_USER_VERBS_CMD_MODIFY_SRQ, ModifySrq, "ibv_modify_srq"},
    {IB_USER_VERBS_CMD_QUERY_SRQ, QuerySrq, "ibv_query_srq"},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, DestroySrq, "ibv_destroy_srq"},
    {IB_USER_VERBS_CMD_CREATE_AH, CreateAddressHandle, "ibv_create_ah"},
    {IB_USER_VERBS_CMD_DESTROY_AH, DestroyAddressHandle, "ibv_destroy_ah"},
    {IB_USER_VERBS_CMD_ATTACH_MCAST, AttachToGroup, "ibv_attach_mcast"},
    {IB_USER_VERBS_CMD_DETACH_MCAST, DetachFromGroup, "ibv_detach_mcast"},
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
    ReportRefusal({}, EOPNOTSUPP);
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
  return RunInside(context, handler->verb, [&] { return handler->run(command); });
}

}  // namespace freeflow::ffl
