// Address handles and multicast groups. The router never hears of an address handle.
#include "ffl/runtime/diagnostics.h"
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

template <typename Message, typename Kernels>
Message MembershipOf(const Command& command) {
  const auto request = command.Request<Kernels>();
  Message message{QpHandle{request.qp_handle}, {}};
  std::ranges::copy(request.gid, message.group.bytes.begin());
  return message;
}

}  // namespace

int CreateAddressHandle(const Command& command) {
  Context& context = command.context;
  const auto request = command.Request<ib_uverbs_create_ah>();
  const ib_uverbs_global_route& route = request.attr.grh;
  auto ah = std::make_unique<AddressHandle>(AddressHandle{{.flow_label = route.flow_label,
                                                           .source_index = route.sgid_index,
                                                           .hop_limit = route.hop_limit,
                                                           .traffic_class = route.traffic_class,
                                                           .service_level = request.attr.sl,
                                                           .is_global = request.attr.is_global,
                                                           .port = request.attr.port_num,
                                                           .lid = request.attr.dlid},
                                                          PdHandle{request.pd_handle}});
  std::ranges::copy(route.dgid, ah->path.destination.bytes.begin());
  if (!ah->path.IsValid()) {
    Explain("an address needs a GID or a LID, port_num 1, and an sgid_index from 0 to 7");
    return EINVAL;
  }
  const std::scoped_lock lock(context.mutex);
  const std::optional<uint32_t> handle = address_handles.Add(ah.get(), request.user_handle);
  if (!handle) {
    Warn("the process has as many address handles as max_ah allows; destroy some");
    return ENOMEM;
  }
  ++context.addresses_in_pd[ah->pd];
  context.addresses[*handle] = std::move(ah);
  // With no number, the provider would look for the peer's Ethernet address.
  return command.Respond(ib_uverbs_create_ah_resp{*handle}, rxe_create_ah_resp{.ah_num = 1});
}

int DestroyAddressHandle(const Command& command) {
  Context& context = command.context;
  const uint32_t handle = command.Request<ib_uverbs_destroy_ah>().ah_handle;
  const std::scoped_lock lock(context.mutex);
  const auto destroyed = context.addresses.extract(handle);
  if (destroyed.empty()) return ENOENT;
  address_handles.Remove(handle);
  const PdHandle pd = destroyed.mapped()->pd;
  if (--context.addresses_in_pd[pd] == 0) context.addresses_in_pd.erase(pd);
  return 0;
}

int AttachToGroup(const Command& command) {
  const auto request = MembershipOf<abi::JoinGroup, ib_uverbs_attach_mcast>(command);
  return command.context.link.Call(request).error;
}

int DetachFromGroup(const Command& command) {
  const auto request = MembershipOf<abi::LeaveGroup, ib_uverbs_detach_mcast>(command);
  return command.context.CallToDestroy(request).error;
}

}  // namespace freeflow::ffl
