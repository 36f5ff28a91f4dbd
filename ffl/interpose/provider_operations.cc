// Gives the rxe provider the operations behind ibv_rereg_mr() and ibv_reg_dmabuf_mr(), which it
// lacks. To replace those functions would miss programs that look them up with dlvsym(), as NCCL
// does.
//
// This follows libibverbs' interface for providers (its driver.h), which has no public header.
// Its table of operations is in alphabetical order.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "ffl/runtime/descriptors.h"
#include "ffl/uverbs/device_file.h"

namespace freeflow::ffl {
namespace {

// A provider's table has fewer entries than this.
using Operations = std::array<void*, 256>;
using SetOperations = void(verbs_context*, void* const*);

// From rdma-core 34, which brought dma-bufs, a region has its type behind its public part. Only an
// ordinary region's pages are given back to fork() when it goes.
struct ProvidersRegion {
  static constexpr int kOfDmaBuf = 3;

  ibv_mr region;
  int type;
  int access;
};

ibv_mr* RegisterForProvider(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                            int access) {
  // The provider frees it.
  auto* made = static_cast<ProvidersRegion*>(std::calloc(1, sizeof(ProvidersRegion)));
  if (made == nullptr) return nullptr;
  const ib_uverbs_reg_mr request{.start = offset,
                                 .length = length,
                                 .hca_va = iova,
                                 .pd_handle = pd->handle,
                                 .access_flags = static_cast<uint32_t>(access)};
  ib_uverbs_reg_mr_resp response{};
  if (const int error = RegisterDmaBuf(pd->context->cmd_fd, request, fd, response)) {
    std::free(made);
    errno = error;
    return nullptr;
  }
  *made = {{.handle = response.mr_handle, .lkey = response.lkey, .rkey = response.rkey},
           ProvidersRegion::kOfDmaBuf,
           access};
  return &made->region;
}

// libibverbs itself changes the region's other fields.
int ReregisterForProvider(ibv_mr* region, int flags, ibv_pd* pd, void* address, size_t length,
                          int access) {
  const auto start = reinterpret_cast<uint64_t>(address);
  const ib_uverbs_reg_mr changes{.start = start,
                                 .length = length,
                                 .hca_va = start,
                                 .pd_handle = (flags & IBV_REREG_MR_CHANGE_PD) ? pd->handle : 0,
                                 .access_flags = static_cast<uint32_t>(access)};
  ib_uverbs_reg_mr_resp response{};
  if (const int error = ReregisterMemory(region->context->cmd_fd, RegionHandle{region->handle},
                                         flags, changes, response))
    return errno = error;
  region->handle = response.mr_handle;
  region->lkey = response.lkey;
  region->rkey = response.rkey;
  return 0;
}

// The place of one that the provider has.
size_t IndexOf(void* const* operations, auto operation) {
  size_t index = 0;
  while (operations[index] != reinterpret_cast<void*>(operation)) ++index;
  return index;
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

// A provider calls this for each context. Its libibverbs may have been loaded with RTLD_LOCAL, so
// the next definition is found among the provider's own dependencies.
extern "C" void verbs_set_ops(verbs_context* context, void* const* operations) {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  const std::unique_ptr<void, int (*)(void*)> opened(
      dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* provider = opened ? opened.get() : RTLD_NEXT;
  auto* set = reinterpret_cast<ffl::SetOperations*>(dlsym(provider, "verbs_set_ops"));
  set(context, operations);
  // libibverbs itself calls it first, with the defaults.
  Dl_info library{};
  if (ffl::KindOf(context->context.cmd_fd) == ffl::DescriptorKind::kDevice &&
      dladdr(reinterpret_cast<void*>(set), &library) != 0 &&
      library.dli_fbase != caller.dli_fbase) {
    const ibv_context_ops& own = context->context.ops;
    ffl::Operations added{};
    added.at(ffl::IndexOf(operations, own.req_notify_cq) + 1) =
        reinterpret_cast<void*>(ffl::ReregisterForProvider);
    if (dlsym(provider, "ibv_reg_dmabuf_mr") != nullptr)
      added.at(ffl::IndexOf(operations, own._compat_reg_mr) - 1) =
          reinterpret_cast<void*>(ffl::RegisterForProvider);
    set(context, added.data());
  }
}
