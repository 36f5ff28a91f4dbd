#include "backends/rxe/rxe.h"

namespace freeflow::rxe {
namespace {

// Older kernels give it vendor 0.
bool IsSoftRoce(const verbs::DeviceFacts& device) {
  const uint32_t vendor = device.attributes.orig_attr.vendor_id;
  return vendor == 0xffffff || vendor == 0;
}

}  // namespace

verbs::Choice Choose(const verbs::HostFacts& host, const verbs::Wish& wish) {
  verbs::Choice choice = verbs::ChooseAny(
      host, wish,
      {"SoftRoCE", IsSoftRoce,
       "make one as root with `modprobe rdma_rxe && rdma link add rxe0 type rxe netdev NETDEV`"});
  if (!choice.plan) return choice;
  verbs::Plan& plan = *choice.plan;
  // rxe_completer() takes 7 to mean "for ever", so a dead peer would never be noticed.
  plan.max_retry_count = 6;
  // do_complete() in rxe_resp.c passes on the kernel's own value of this flag.
  plan.invalidation_flag |= 1U << 2;
  plan.capabilities.eager_inline_bytes = 64;
  return choice;
}

}  // namespace freeflow::rxe
