#include "core/datapath/windows.h"

#include <utility>

#include "core/device/keys.h"

namespace freeflow {
namespace {

bool AllowsBind(const Window& window, const abi::BindOperands& bind) {
  if (window.creation.type == WindowType::kType1) return (bind.access & ~access_flag::kAll) == 0;
  return window.region == nullptr && bind.length != 0 &&
         (bind.access & ~(access_flag::kAll | access_flag::kZeroBased)) == 0;
}

bool AllowsBind(const Region& region, uint64_t address, const abi::BindOperands& bind) {
  const uint32_t rights = RegionRightsFor(bind.access);
  return (region.creation.access & rights) == rights && Covers(region, address, bind.length);
}

}  // namespace

Status BeginWindowChange(QueuePair& qp, const Unchecked<abi::SendWqe>& unchecked,
                         nic::SendRequest& request) {
  const abi::SendWqe& entry = unchecked.value;
  const Window* window = FindWindow(*qp.context, qp.pd, entry.rkey);
  Region* region = nullptr;
  Binding binding;
  if (entry.opcode == Opcode::kLocalInvalidate) {
    if (window == nullptr || window->creation.type != WindowType::kType2 ||
        window->key != entry.rkey || window->region == nullptr) {
      return Status::kLocalQpOperation;
    }
    if (window->binding.binder != qp.qpn) return Status::kWindowBind;
  } else {
    const auto bind = CopyOut<abi::BindOperands>(qp.send.ring.Payload(request.id)).value;
    if (window == nullptr || !AllowsBind(*window, bind)) return Status::kWindowBind;
    if (bind.length != 0) {
      region = FindRegion(*qp.context, qp.pd, bind.region);
      if (region == nullptr || !AllowsBind(*region, entry.remote_address, bind)) {
        return Status::kWindowBind;
      }
      ++region->windows;
    }
    request.window_bytes = bind.length;
    request.window_region = region == nullptr ? nic::kNoKey : region->lkey;
    request.window_access = bind.access;
    binding = {entry.remote_address, bind.length, bind.access, qp.qpn};
  }
  request.flags &= ~send_flag::kInline;
  request.sge_count = 0;
  request.length = 0;
  request.rkey = WithTagOf(window->stem, entry.rkey);
  qp.send.window_change = {request.id, window->creation.window, entry.rkey, region, binding};
  return Status::kSuccess;
}

void FinishWindowChange(QueuePair& qp) {
  WindowChange& change = *qp.send.window_change;
  const auto found = qp.context->windows.find(change.window);
  if (found != qp.context->windows.end() && StemOf(found->second.key) == StemOf(change.key)) {
    Window& window = found->second;
    Unbind(window);
    window.key = change.key;
    window.binding = change.binding;
    window.region = std::exchange(change.region, nullptr);
  }
  AbandonWindowChange(qp);
}

void AbandonWindowChange(QueuePair& qp) {
  const std::optional<WindowChange> change = std::exchange(qp.send.window_change, std::nullopt);
  if (change && change->region != nullptr) --change->region->windows;
}

VirtualKey OnRemoteInvalidation(Context& context, PhysicalKey key) {
  const auto found = context.window_by_stem.find(StemOf(key));
  if (found == context.window_by_stem.end()) return {};
  Unbind(*found->second);
  return WithTagOf(found->second->key, key);
}

void Unbind(Window& window) {
  if (Region* region = std::exchange(window.region, nullptr)) --region->windows;
}

}  // namespace freeflow
