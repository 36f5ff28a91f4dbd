#include "backends/verbs/control.h"

#include <utility>

namespace freeflow::verbs {
namespace {

template <typename Table>
void DestroyFrom(const Answer& answer, Table& table, typename Table::key_type key) {
  auto entry = table.extract(key);
  answer.Destroy([object = entry.mapped().release()] { return Destroy{}(object); });
}

// Never 0, and never one that is in use.
template <typename Table>
typename Table::key_type NewNumber(DeviceState& device, const Table& table) {
  using Number = typename Table::key_type;
  do {
    ++device.last_number;
  } while (device.last_number == 0 || table.contains(Number{device.last_number}));
  return Number{device.last_number};
}

void Apply(const Answer& answer, const nic::CreatePd& request) {
  DeviceState& device = answer.device;
  Borrowing* borrowing = request.borrower ? &device.borrowers->Add(*request.borrower) : nullptr;
  answer.Create(
      [&device, borrowing] {
        const bool borrows = borrowing != nullptr && device.borrowers->Open(*borrowing);
        return ibv_alloc_pd((borrows ? borrowing->device->context : device.context).get());
      },
      [&device, borrowing, request](ibv_pd* pd) {
        const PhysicalPd number = NewNumber(device, device.pds);
        ProtectionDomain& domain = device.pds[number] = {Owned<ibv_pd>(pd), &device.cqs};
        if (pd->context != device.context.get()) {
          device.has_lent = true;
          device.borrowers->Watch(request.borrower->context);
          domain.cqs = &*borrowing->device->cqs;
          domain.lender = borrowing->lender.get();
        }
        return nic::ControlResult{.pd = number};
      });
}

void Apply(const Answer& answer, const nic::DestroyPd& request) {
  auto entry = answer.device.pds.extract(request.pd);
  answer.Destroy([pd = entry.mapped().pd.release()] { return ibv_dealloc_pd(pd); });
}

// The device reaches the router's mapping of the pages by the program's own addresses.
ibv_mr* Register(ibv_pd* pd, const nic::RegisterMemory& request, unsigned access) {
  const auto pin = [&] {
    if (const std::optional<nic::DmaBuf>& buffer = request.dma_buf) {
      return ibv_reg_dmabuf_mr(pd, buffer->offset, request.unmapped_bytes, request.address,
                               buffer->descriptor, static_cast<int>(access));
    }
    return ibv_reg_mr_iova2(pd, request.memory.data(), request.memory.size(), request.address,
                            access);
  };
  Owned<ibv_mr> region(pin());
  // While this one holds the key that means "none", another gets a different one.
  return region && region->lkey == Raw(nic::kNoKey) ? pin() : region.release();
}

void Apply(const Answer& answer, const nic::RegisterMemory& request) {
  DeviceState& device = answer.device;
  const unsigned access =
      request.access & ~(device.config.relaxed_ordering ? 0 : access_flag::kRelaxedOrdering);
  answer.Create(
      [=, pd = device.pds.at(request.pd).pd.get()] { return Register(pd, request, access); },
      [&device](ibv_mr* region) {
        device.regions[PhysicalKey{region->lkey}].reset(region);
        return nic::ControlResult{.lkey = PhysicalKey{region->lkey},
                                  .rkey = PhysicalKey{region->rkey}};
      });
}

void Apply(const Answer& answer, const nic::DeregisterMemory& request) {
  DestroyFrom(answer, answer.device.regions, request.lkey);
}

void Apply(const Answer& answer, const nic::CreateWindow& request) {
  DeviceState& device = answer.device;
  answer.Create(
      [request, pd = device.pds.at(request.pd).pd.get()] {
        return ibv_alloc_mw(pd, static_cast<ibv_mw_type>(request.type));
      },
      [&device](ibv_mw* window) {
        const PhysicalKey stem = StemOf(PhysicalKey{window->rkey});
        device.windows[stem].reset(window);
        return nic::ControlResult{.rkey = stem};
      });
}

void Apply(const Answer& answer, const nic::DestroyWindow& request) {
  DestroyFrom(answer, answer.device.windows, request.stem);
}

// All its receives could complete on one QP, so its QPs share one CQ for them.
void Apply(const Answer& answer, const nic::CreateSrq& request) {
  DeviceState& device = answer.device;
  const CqPool::Reservation room = device.Reserve(device.pds.at(request.pd), request.depth);
  answer.Create(
      [=, pd = device.pds.at(request.pd).pd.get()] {
        ibv_srq_init_attr creation{.attr = {request.depth, request.sges}};
        return room.cq->Make() == nullptr ? nullptr : ibv_create_srq(pd, &creation);
      },
      [&device, room](ibv_srq* srq) {
        const PhysicalSrq number = NewNumber(device, device.srqs);
        device.srqs[number] = {Owned<ibv_srq>(srq), room};
        return nic::ControlResult{.srq = number};
      },
      [room] { CqPool::Release(room); });
}

void Apply(const Answer& answer, const nic::DestroySrq& request) {
  auto entry = answer.device.srqs.extract(request.srq);
  CqPool::Release(entry.mapped().room);
  answer.Destroy([srq = entry.mapped().srq.release()] { return ibv_destroy_srq(srq); });
}

}  // namespace

// SoftRoCE, for one, keeps a QP until the windows that it has bound are gone.
void Answer::Destroy(std::function<int()> destroy) const {
  device.workers.Run([*this, destroy = std::move(destroy)]() -> Workers::Sequel {
    const bool refused = destroy() != 0;
    const std::scoped_lock lock(device.leftovers_mutex);
    device.leftovers.remove_if([](const auto& retry) { return retry() == 0; });
    if (refused) device.leftovers.push_back(destroy);
    return [*this] { (*this)({}); };
  });
}

void Submit(DeviceState& device, nic::Ticket ticket, const nic::ControlRequest& request) {
  std::visit([&](const auto& body) { Apply(Answer{device, ticket}, body); }, request);
}

}  // namespace freeflow::verbs
