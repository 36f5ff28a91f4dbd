// Protection domains, memory regions and memory windows.
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {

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

int AddRegion(Context& context, const ib_uverbs_reg_mr& request, std::optional<int> dma_buf,
              ib_uverbs_reg_mr_resp& response) {
  constexpr uint32_t kHints =
      (IB_UVERBS_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE) & ~access_flag::kRelaxedOrdering;
  // NCCL tries the descriptor -1, and uses host buffers if this is the answer.
  if (dma_buf && !context.link.takes_dma_bufs()) return EOPNOTSUPP;
  if ((request.start - request.hca_va) % kPageSize != 0) return EINVAL;
  if (request.access_flags & IBV_ACCESS_ON_DEMAND) return EOPNOTSUPP;
  if (request.length > context.limits.registered_bytes) return EINVAL;

  const RegionHandle region{++context.last_handle};
  const abi::RegisterMemory creation{region, PdHandle{request.pd_handle}, request.hca_va,
                                     request.access_flags & ~kHints, 0};
  auto memory = std::make_unique<RegionMemory>();
  const abi::Reply reply =
      dma_buf ? memory->RegisterDmaBuf(context.link, creation, *dma_buf,
                                       {request.start, request.start + request.length})
              : memory->Register(context.link, creation, request.start, request.length);
  if (reply.error != 0) return reply.error;
  if (const std::optional<uint64_t> origin = memory->FindOrigin(); origin && context.direct) {
    context.direct->AddRegion(region,
                              {Raw(reply.key), creation.pd, creation.address, *origin,
                               request.length << 8 | (creation.access & access_flag::kAll)});
  }
  if (context.card) context.card->AddRegion(region, reply.key);

  const std::scoped_lock lock(context.mutex);
  context.regions[region] = std::move(memory);
  response = {.mr_handle = Raw(region), .lkey = Raw(reply.key), .rkey = Raw(reply.key)};
  return 0;
}

int DeregisterMemory(const Command& command) {
  Context& context = command.context;
  const RegionHandle region{command.Request<ib_uverbs_dereg_mr>().mr_handle};
  if (context.direct) context.direct->RemoveRegion(region);
  if (const int error = context.CallToDestroy(abi::DeregisterMemory{region}).error) return error;
  if (context.card) context.card->RemoveRegion(region);
  std::unique_lock lock(context.mutex);
  const auto released = context.regions.extract(region);
  lock.unlock();  // before any page moves back, which can take long
  return 0;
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
