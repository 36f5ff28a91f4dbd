#include "backends/verbs/cq_pool.h"

#include <algorithm>
#include <utility>

namespace freeflow::verbs {
namespace {

// Providers round a size up to a power of two, after adding one.
constexpr uint32_t kFirstEntries = 8191;

}  // namespace

ibv_cq* PooledCq::Make() {
  const std::scoped_lock lock(mutex_);
  if (!owned_) {
    owned_ = make_(channel_, entries_, this);
    made_ = owned_.get();
  }
  return owned_ ? owned_->get() : nullptr;
}

CqPool::Reservation CqPool::Reserve(uint32_t entries) {
  auto cq = std::ranges::find_if(
      cqs_, [&](const auto& candidate) { return candidate->room_ >= entries; });
  if (cq == cqs_.end()) {
    uint32_t size = cqs_.empty() ? kFirstEntries : 2 * cqs_.back()->entries_ + 1;
    while (size < entries) size = 2 * size + 1;
    cq = cqs_.insert(cq, std::make_unique<PooledCq>(
                             make_, channel_, std::max(entries, std::min(size, max_entries_))));
  }
  (*cq)->room_ -= entries;
  return {cq->get(), entries};
}

bool CqPool::Arm() {
  bool all_were = true;
  for (const std::unique_ptr<PooledCq>& cq : cqs_) {
    if (cq->get() == nullptr || std::exchange(cq->armed_, true)) continue;
    ibv_req_notify_cq(cq->get()->get(), 0);
    all_were = false;
  }
  return all_were;
}

void CqPool::TakeEvents() {
  // One at a time, since the channel stays readable if there are more.
  ibv_cq* cq = nullptr;
  void* owner = nullptr;
  if (ibv_get_cq_event(channel_, &cq, &owner) != 0) return;
  ibv_ack_cq_events(cq, 1);
  static_cast<PooledCq*>(owner)->armed_ = false;
}

}  // namespace freeflow::verbs
