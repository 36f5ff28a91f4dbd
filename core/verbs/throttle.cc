#include "core/verbs/throttle.h"

#include <algorithm>
#include <utility>

namespace freeflow {

VerbThrottle::VerbThrottle(Runtime& runtime, Registry& registry,
                           std::function<void(Context&, HeldRequest)> start)
    : runtime_(runtime), registry_(registry), start_(std::move(start)) {}

void VerbThrottle::Submit(Context& context, HeldRequest request) {
  const Container& container = *context.container;
  if (!container.control_bucket.limits() && container.tenant->grant.quota.control_rate == 0)
    return start_(context, std::move(request));
  context.held = std::move(request);
  held_.Add(context.held->due, context.id);
}

void VerbThrottle::Cancel(Context& context) {
  if (const auto held = std::exchange(context.held, std::nullopt))
    held_.Remove(held->due, context.id);
}

void VerbThrottle::SetRate(TokenBucket& bucket, uint64_t verbs_per_second) const {
  bucket = {};
  bucket.SetRate(static_cast<double>(verbs_per_second), runtime_.now());
}

// The tenant pays only once the container's turn has come, so a slow container delays no other.
void VerbThrottle::OnDue(Context& context) {
  HeldRequest& held = *context.held;
  if (held.turns_taken == 2) {
    runtime_.NoteWork();
    HeldRequest due = std::move(held);
    context.held.reset();
    return start_(context, std::move(due));
  }
  Container& container = *context.container;
  const Time now = runtime_.now();
  held.due = now;
  if (held.turns_taken++ == 0) {
    container.control_bucket.Spend(1, now, kControlBurst);
    held.due = std::max(now, container.control_bucket.paid_until());
  } else if (const uint64_t rate = container.tenant->grant.quota.control_rate) {
    const Duration price(Duration(std::chrono::seconds(1)).count() / rate);
    held.due =
        std::max(now, container.tenant->account->SpendControlVerb(price, now, kControlBurst));
  }
  held_.Add(held.due, context.id);
}

}  // namespace freeflow
