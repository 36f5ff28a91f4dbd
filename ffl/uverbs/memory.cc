// Protection domains, memory regions and memory windows.
#include <sys/mman.h>

#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

// The kernel takes an empty region unless it starts on a page boundary (ib_umem_get). Its keys
// must lead to none of the program's bytes, so they get one byte of a page that has no other use.
ib_uverbs_reg_mr StandInForEmpty(ib_uverbs_reg_mr request) {
  static const int64_t page = Syscall(SYS_mmap, nullptr, kPageSize, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  request.start = request.hca_va = page;
  request.length = 1;
  return request;
}

// Lets the direct paths use the region.
void ListRegion(Context& context, RegionHandle region, const RegionMemory& memory,
                const ib_uverbs_reg_mr& request, VirtualKey key) {
  if (const std::optional<uint64_t> origin = memory.FindOrigin(); origin && context.direct) {
    context.direct->AddRegion(region,
                              {Raw(key), PdHandle{request.pd_handle}, request.hca_va, *origin,
                               request.length << 8 | (request.access_flags & access_flag::kAll)});
  }
  if (context.card) context.card->AddRegion(region, key);
}

// `removal` is the request that deregisters it.
abi::Reply RemoveRegion(Context& context, RegionHandle region, const abi::Request& removal) {
  if (context.direct) context.direct->RemoveRegion(region);
  const abi::Reply reply = context.CallToDestroy(removal);
  if (reply.error != 0) return reply;
  if (context.card) context.card->RemoveRegion(region);
  std::unique_lock lock(context.mutex);
  const auto released = context.regions.extract(region);
  lock.unlock();  // before any page moves back, which can take long
  return reply;
}

int RemoveRegion(Context& context, RegionHandle region) {
  return RemoveRegion(context, region, abi::DeregisterMemory{region}).error;
}

// With a predecessor, the region takes its place and its keys.
int Register(Context& context, const ib_uverbs_reg_mr& asked, std::optional<int> dma_buf,
             std::optional<RegionHandle> predecessor, ib_uverbs_reg_mr_resp& response) {
  constexpr uint32_t kHints =
      (IB_UVERBS_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE) & ~access_flag::kRelaxedOrdering;
  const bool is_empty = asked.length == 0 && asked.start % kPageSize != 0 && !dma_buf;
  const ib_uverbs_reg_mr request = is_empty ? StandInForEmpty(asked) : asked;
  // NCCL tries the descriptor -1, and uses host buffers if this is the answer.
  if (dma_buf && !context.link.takes_dma_bufs()) return EOPNOTSUPP;
  if ((request.start - request.hca_va) % kPageSize != 0) return EINVAL;
  if (request.access_flags & IBV_ACCESS_ON_DEMAND) {
    Explain("the device has no on-demand paging; leave out IBV_ACCESS_ON_DEMAND");
    return EOPNOTSUPP;
  }
  if (request.length > context.limits.registered_bytes) return EINVAL;

  const RegionHandle region{++context.last_handle};
  const abi::RegisterMemory creation{region, PdHandle{request.pd_handle}, request.hca_va,
                                     request.access_flags & ~kHints, 0};
  auto memory = std::make_unique<RegionMemory>();
  abi::Reply reply = dma_buf
                         ? memory->RegisterDmaBuf(context.link, creation, *dma_buf,
                                                  {request.start, request.start + request.length})
                         : memory->Register(context.link, creation, request.start, request.length);
  if (reply.error != 0) return reply.error;
  if (!dma_buf)
    memory->request = {asked.start, asked.length, asked.hca_va, asked.pd_handle,
                       asked.access_flags};
  if (predecessor) {
    reply = RemoveRegion(context, *predecessor, abi::ReplaceRegion{*predecessor, region});
    if (reply.error != 0) {
      context.CallToDestroy(abi::DeregisterMemory{region});
      return reply.error;
    }
  }
  ListRegion(context, region, *memory, request, reply.key);

  const std::scoped_lock lock(context.mutex);
  context.regions[region] = std::move(memory);
  response = {.mr_handle = Raw(region), .lkey = Raw(reply.key), .rkey = Raw(reply.key)};
  return 0;
}

}  // namespace

int AllocatePd(const Command& command) {
  const PdHandle pd{++command.context.last_handle};
  if (const int error = command.context.link.Call(abi::CreatePd{pd}).error) return error;
  return command.Respond(ib_uverbs_alloc_pd_resp{.pd_handle = Raw(pd)});
}

int DeallocatePd(const Command& command) {
  const PdHandle pd{command.Request<ib_uverbs_dealloc_pd>().pd_handle};
  {
    const std::scoped_lock lock(command.context.mutex);
    if (command.context.addresses_in_pd.contains(pd)) {
      Explain("the PD still has address handles; destroy them first");
      return EBUSY;
    }
  }
  return command.context.CallToDestroy(abi::DestroyPd{pd}).error;
}

int RegisterMemory(const Command& command) {
  const auto request = command.Request<ib_uverbs_reg_mr>();
  ib_uverbs_reg_mr_resp response{};
  const int error = AddRegion(command.context, request, std::nullopt, response);
  return error != 0 ? error : command.Respond(response);
}

int AddRegion(Context& context, const ib_uverbs_reg_mr& asked, std::optional<int> dma_buf,
              ib_uverbs_reg_mr_resp& response) {
  return Register(context, asked, dma_buf, std::nullopt, response);
}

// The new region comes first, so a change that fails leaves the old one as it was, and pages that
// both have do not move.
int ReplaceRegion(Context& context, RegionHandle region, int flags, const ib_uverbs_reg_mr& changes,
                  ib_uverbs_reg_mr_resp& response) {
  const RegionMemory* old = FindIn(context, context.regions, Raw(region));
  if (old == nullptr) return ENOENT;
  if (!old->request) return EINVAL;
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  const ib_uverbs_reg_mr request{
      .start = moves ? changes.start : old->request->start,
      .length = moves ? changes.length : old->request->length,
      .hca_va = moves ? changes.hca_va : old->request->iova,
      .pd_handle = (flags & IBV_REREG_MR_CHANGE_PD) ? changes.pd_handle : old->request->pd,
      .access_flags =
          (flags & IBV_REREG_MR_CHANGE_ACCESS) ? changes.access_flags : old->request->access};
  return Register(context, request, std::nullopt, region, response);
}

int DeregisterMemory(const Command& command) {
  return RemoveRegion(command.context,
                      RegionHandle{command.Request<ib_uverbs_dereg_mr>().mr_handle});
}

int AllocateWindow(const Command& command) {
  const auto request = command.Request<ib_uverbs_alloc_mw>();
  const WindowHandle window{++command.context.last_handle};
  const abi::Reply reply = command.context.link.Call(
      abi::CreateWindow{window, PdHandle{request.pd_handle}, WindowType{request.mw_type}});
  if (reply.error != 0) return reply.error;
  return command.Respond(ib_uverbs_alloc_mw_resp{.mw_handle = Raw(window), .rkey = Raw(reply.key)});
}

int DeallocateWindow(const Command& command) {
  const WindowHandle window{command.Request<ib_uverbs_dealloc_mw>().mw_handle};
  return command.context.CallToDestroy(abi::DestroyWindow{window}).error;
}

}  // namespace freeflow::ffl
