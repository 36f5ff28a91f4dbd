#include "backends/verbs/qp_quarantine.h"

namespace freeflow::verbs {

void RetiredQpns::Add(uint32_t qpn, Time now) {
  const std::scoped_lock lock(mutex_);
  numbers_.insert(qpn);
  ends_.emplace_back(now + kTime, qpn);
}

bool RetiredQpns::Contains(uint32_t qpn, Time now) {
  const std::scoped_lock lock(mutex_);
  for (; !ends_.empty() && ends_.front().first <= now; ends_.pop_front())
    numbers_.erase(numbers_.find(ends_.front().second));
  return numbers_.contains(qpn);
}

int QpQuarantine::Destroy(ibv_qp* qp, Time now) {
  // First, since another shard may get the number as soon as it is free.
  retired_->Add(qp->qp_num, now);
  return ibv_destroy_qp(qp);
}

ibv_qp* QpQuarantine::CreateOutside(const Create& create, Time now) {
  const auto is_retired = [&](const Owned<ibv_qp>& qp) {
    return qp && retired_->Contains(qp->qp_num, now);
  };
  const std::scoped_lock lock(mutex_);
  while (!placeholders_.empty() && !is_retired(placeholders_.front())) placeholders_.pop_front();
  for (;;) {
    Owned<ibv_qp> qp(create());
    if (!is_retired(qp)) return qp.release();
    qp.reset();
    for (qp.reset(create_placeholder_()); is_retired(qp); qp.reset(create_placeholder_()))
      placeholders_.push_back(std::move(qp));
    if (!qp) return nullptr;
  }
}

}  // namespace freeflow::verbs
