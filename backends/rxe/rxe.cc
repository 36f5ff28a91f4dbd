#include "backends/rxe/rxe.h"

#include "backends/verbs/backend.h"

namespace freeflow::rxe {
namespace {

// Older kernels give it vendor 0.
bool IsSoftRoce(const verbs::DeviceAttributes& device) {
  const uint32_t vendor = device.attributes.orig_attr.vendor_id;
  return vendor == 0xffffff || vendor == 0;
}

}  // namespace

verbs::Choice Choose(const verbs::HostAttributes& host, const verbs::Selector& selector) {
  verbs::Choice choice = verbs::ChooseAny(
      host, selector,
      {"SoftRoCE", IsSoftRoce,
       "make one as root with `modprobe rdma_rxe && rdma link add rxe0 type rxe netdev NETDEV`"});
  if (!choice.config) return choice;
  verbs::Config& config = *choice.config;
  // rxe_completer() takes 7 to mean "for ever", so a dead peer would never be noticed.
  config.max_retry_count = 6;
  // do_complete() in rxe_resp.c passes on the kernel's own value of this flag.
  config.invalidation_flag |= 1U << 2;
  config.capabilities.eager_inline_bytes = 64;
  return choice;
}

constexpr char kName[] = "rxe";
const backend::Backend kBackend = verbs::MakeBackend<kName, Choose>("rxe:DEV[:PORT[:GID_INDEX]]");

}  // namespace freeflow::rxe
