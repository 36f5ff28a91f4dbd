#include "backends/verbs/qp_quarantine.h"

namespace freeflow::verbs {

int QpQuarantine::Destroy(ibv_qp* qp, Time now) {
  const std::scoped_lock lock(mutex_);
  Expire(now);
  const uint32_t qpn = qp->qp_num;
  if (const int error = ibv_destroy_qp(qp)) return error;
  numbers_[qpn] = nullptr;
  ends_.emplace_back(now + kTime, qpn);
  return 0;
}

ibv_qp* QpQuarantine::CreateOutside(const Create& create, Time now) {
  const std::scoped_lock lock(mutex_);
  Expire(now);
  for (;;) {
    Owned<ibv_qp> qp(create());
    if (!qp || !numbers_.contains(qp->qp_num)) return qp.release();
    qp.reset();
    for (qp.reset(create_placeholder_()); qp && numbers_.contains(qp->qp_num);
         qp.reset(create_placeholder_())) {
      const uint32_t qpn = qp->qp_num;
      numbers_[qpn] = std::move(qp);
    }
    if (!qp) return nullptr;
  }
}

void QpQuarantine::Expire(Time now) {
  for (; !ends_.empty() && ends_.front().first <= now; ends_.pop_front())
    numbers_.erase(ends_.front().second);
}

}  // namespace freeflow::verbs
