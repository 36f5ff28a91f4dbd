#include "core/sched/fair_share.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/sched/share.h"

namespace freeflow {
namespace {

using Clock = Share::Clock;

constexpr Work kAllowance{.bytes = uint64_t{256} * 1024, .requests = 32};
// Fine enough for one byte at the greatest weight.
constexpr double kClockPerByte = 1 << 24;
// A share of high priority goes first until it is this far ahead of its siblings.
constexpr double kHeadStartBytes = 2 << 20;
constexpr Clock kBeforeAllOthers = Clock{1} << 120;
// A ring that runs dry for a moment costs its share nothing. Longer idleness earns no more.
constexpr Duration kClaimsLast = std::chrono::milliseconds(5);

Clock ClockOf(const Share& share, double bytes) {
  return static_cast<int64_t>(std::min(bytes * share.clock_per_byte, 0x1p62));
}

// How far an urgent child may take the share into debt, so that it never waits for a tick.
Duration OverdraftOf(const Share& share) {
  return share.HasUrgentChild() ? Limiter::kTick + share.limiter.UsualDebt(nic::kChunkBytes)
                                : Duration{};
}

void Reprice(Share& share, const Prices& above) {
  share.prices = above.Under(share.limiter);
  for (Share* child : share.children) {
    if (!child->flow) Reprice(*child, share.prices);
  }
}

void Adopt(Share& parent, Share& child) {
  child.parent = &parent;
  child.clock = parent.serving;
  child.clock_per_byte = kClockPerByte / Terms{}.ScaledWeight();
  parent.children.insert(&child);
  parent.contested = parent.children.size() > 1;
}

void Disown(Share& child) {
  Share& parent = *child.parent;
  parent.children.erase(&child);
  parent.contested = parent.children.size() > 1;
}

// Its place in the order of a parent that has several children.
Clock RankOf(Share& share) {
  const Share& parent = *share.parent;
  if (share.ready_place == kNotInHeap) {
    share.clock =
        std::max(share.clock, parent.serving - ClockOf(share, parent.prices.BytesIn(kClaimsLast)));
  }
  if (!share.urgent) return share.clock;
  const Clock rank = share.clock - ClockOf(share, kHeadStartBytes);
  share.urgent = rank < parent.serving;
  return share.urgent ? rank - kBeforeAllOthers : rank;
}

// The child with an overdue guarantee, if that comes before the first in the fair order.
[[gnu::noinline]] Share* ChooseByGuarantee(const Share& parent, Time now) {
  const auto& [due, child] = parent.guaranteed.first();
  if (due > now) return nullptr;
  const bool can_wait = due > now - Limiter::kBurst / 2 || parent.limiter.OpensAt() > now;
  return parent.HasUrgentChild() && can_wait ? nullptr : child;
}

Share& Choose(Share& parent, Time now) {
  const auto& [rank, first] = parent.ready.first();
  if (!parent.ready.has_several()) {
    if (parent.contested) parent.serving = std::max(parent.serving, first->clock);
    return *first;
  }
  if (Share* owed = parent.guaranteed.empty() ? nullptr : ChooseByGuarantee(parent, now)) {
    owed->by_guarantee = true;
    return *owed;
  }
  parent.serving = std::max(parent.serving, rank);
  return *first;
}

void Advance(Share& share, const Work& done) {
  const Share& parent = *share.parent;
  const Clock later = share.clock + ClockOf(share, parent.prices.CostOf(done));
  // What a guarantee gives beyond the fair share is not held against it for long.
  share.clock = share.by_guarantee ? std::clamp(parent.serving + ClockOf(share, kHeadStartBytes),
                                                share.clock, later)
                                   : later;
}

[[gnu::noinline]] void Spend(Share& share, const Work& done, Time now) {
  share.limiter.Spend(done, now);
  if (!share.guarantee.limits()) return;
  share.guarantee.Spend(done.bytes, now, Limiter::kBurst);
  // Nor is a fair share beyond the guarantee.
  if (!std::exchange(share.by_guarantee, false))
    share.guarantee.ForgiveAfter(now + Limiter::kBurst);
}

class FairShare final : public SchedulingPolicy {
 public:
  FairShare() { Reprice(link_, Prices(0)); }

  Reach reach() const override { return Reach::kNetwork; }

  void SetLink(const LinkTerms& terms, Time now) override {
    link_.terms.limit = terms.limit;
    SetBuckets(link_, now);
    Reprice(link_, Prices(terms.line_bits));
  }

  void SetTenant(TenantId tenant, const Terms& terms, Time now) override {
    SetTerms(link_, tenants_[tenant], terms, now);
  }

  void SetContainer(ContainerId container, TenantId tenant, const Terms& terms,
                    const Limit& of_each_flow, Time now) override {
    Share& share = containers_[container];
    const uint64_t guaranteed_before = share.terms.guaranteed_bits;
    SetTerms(tenants_.at(tenant), share, terms, now);
    if (terms.guaranteed_bits != guaranteed_before) SetBuckets(*share.parent, now);
    if (std::exchange(share.limit_of_flows, of_each_flow) == of_each_flow) return;
    for (Share* flow : share.children) {
      flow->terms.limit = of_each_flow;
      SetBuckets(*flow, now);
    }
  }

  void RemoveTenant(TenantId tenant) override { Disown(tenants_.extract(tenant).mapped()); }

  void RemoveContainer(ContainerId container, Time now) override {
    Share& share = containers_.at(container);
    Disown(share);
    if (share.terms.guaranteed_bits != 0) SetBuckets(*share.parent, now);
    containers_.erase(container);
  }

  void AddFlow(FlowId flow, ContainerId container) override {
    if (flows_.size() <= Raw(flow)) flows_.resize(Raw(flow) + 1);
    Share& share = *(flows_[Raw(flow)] = std::make_unique<Share>());
    share.flow = flow;
    Adopt(containers_.at(container), share);
    share.terms.limit = share.parent->limit_of_flows;
    share.limiter.Set(share.terms.limit, Time{});
    share.has_terms = share.limiter.limits();
  }

  void RemoveFlow(FlowId flow, Time now) override {
    const std::unique_ptr<Share> share = std::move(flows_[Raw(flow)]);
    share->flow_is_ready = false;
    PlaceWithAncestors(*share, now);
    Disown(*share);
  }

  void MarkReady(FlowId flow, Time now) override {
    Share& share = *flows_[Raw(flow)];
    share.flow_is_ready = true;
    PlaceWithAncestors(share, now);
  }

  std::optional<Turn> BeginTurn(Time now) override {
    while (!throttled_.empty() && throttled_.first().key <= now)
      PlaceWithAncestors(*throttled_.first().item, now);
    if (!IsOpen()) return std::nullopt;
    Work allowance = kAllowance;
    for (Share* share = &link_;; share = &Choose(*share, now)) {
      if (share->has_terms) share->limiter.Trim(allowance, now + OverdraftOf(*share));
      if (share->flow) return Turn{*share->flow, allowance};
    }
  }

  void CancelTurn(FlowId flow, bool still_ready, Time now) override {
    for (Share* share = flows_[Raw(flow)].get(); share != &link_; share = share->parent)
      share->by_guarantee = false;
    if (still_ready) return;
    flows_[Raw(flow)]->flow_is_ready = false;
    PlaceWithAncestors(*flows_[Raw(flow)], now);
  }

  void EndTurn(FlowId flow, Work done, bool still_ready, Time now) override {
    Share* share = flows_[Raw(flow)].get();
    share->flow_is_ready = still_ready;
    for (; share != &link_; share = share->parent) {
      if (share->parent->contested) Advance(*share, done);
      if (share->has_terms) Spend(*share, done, now);
      Place(*share, now);
    }
    if (!link_.has_terms) return;
    Spend(link_, done, now);
    Admit(link_, now);
  }

  bool MayBypass(FlowId flow) const override {
    const Share& share = *flows_[Raw(flow)];
    return !share.has_terms && !share.parent->has_terms && !share.parent->parent->has_terms &&
           !link_.has_terms;
  }

  FlowId GuessNext(FlowId current) const override {
    const auto& siblings = flows_[Raw(current)]->parent->ready;
    return siblings.has_several() ? *siblings.second().item->flow : current;
  }

  Time NextTurnAt(Time now) const override {
    if (IsOpen()) return now;
    return throttled_.empty() ? kNever : throttled_.first().key;
  }

  Balance BalanceOf(Spender spender, Time now) const override {
    const auto* flow = std::get_if<FlowId>(&spender);
    return (flow != nullptr ? *flows_[Raw(*flow)] : containers_.at(std::get<ContainerId>(spender)))
        .limiter.BalanceAt(now);
  }

  void SetBalance(Spender spender, const Balance& balance, Time now) override {
    const auto* flow = std::get_if<FlowId>(&spender);
    (flow != nullptr ? *flows_[Raw(*flow)] : containers_.at(std::get<ContainerId>(spender)))
        .limiter.SetBalance(balance, now);
  }

  bool HasReadyFlow(ContainerId container) const override {
    return containers_.at(container).ready_place != kNotInHeap;
  }

  Duration LinkThrottled(Time now) const override { return link_.throttled.Read(now); }
  Duration Throttled(TenantId tenant, Time now) const override {
    return tenants_.at(tenant).throttled.Read(now);
  }
  Duration Throttled(ContainerId container, Time now) const override {
    return containers_.at(container).throttled.Read(now);
  }

 private:
  bool IsOpen() const { return !link_.ready.empty() && link_.throttled_place == kNotInHeap; }

  void SetTerms(Share& parent, Share& share, const Terms& terms, Time now) {
    if (share.parent == nullptr) {
      Adopt(parent, share);
    } else if (share.terms == terms) {
      return;
    }
    const double weight = terms.ScaledWeight() * terms.part;
    // A lead or a claim was measured by the old weight.
    share.clock_per_byte = kClockPerByte / weight;
    if (share.terms.ScaledWeight() != terms.ScaledWeight()) share.clock = parent.serving;
    share.high_priority = terms.priority == nic::Priority::kHigh;
    share.terms = terms;
    SetBuckets(share, now);
    Reprice(share, parent.prices);
  }

  void SetBuckets(Share& share, Time now) {
    // A container's guarantee holds against other tenants too.
    double of_children = 0;
    if (share.parent == &link_) {
      for (const Share* child : share.children)
        of_children += static_cast<double>(child->terms.guaranteed_bits);
    }
    share.guarantee.SetRate(
        std::max(static_cast<double>(share.terms.guaranteed_bits), of_children) * share.terms.part /
            8,
        now);
    share.limiter.Set(share.terms.limit, now);
    share.has_terms = share.limiter.limits() || share.guarantee.limits();
    // Place() looks at neither heap for a share that has no terms.
    Admit(share, now);
    PlaceWithAncestors(share, now);
  }

  // Brings the heaps of throttled and of guaranteed shares up to date. True if the share may send.
  [[gnu::noinline]] bool Admit(Share& share, Time now) {
    const Time opens_at = share.limiter.OpensAt() - OverdraftOf(share);
    const bool throttled = share.HasWork() && opens_at > now;
    if (throttled != (share.throttled_place != kNotInHeap)) {
      Stopwatch& watch = share.flow ? share.parent->throttled : share.throttled;
      throttled ? watch.Start(now) : watch.Stop(now);
    }
    throttled ? throttled_.Set(share, Limiter::TickFrom(opens_at)) : throttled_.Remove(share);
    const bool may_send = share.HasWork() && !throttled;
    if (may_send && share.guarantee.limits()) {
      share.parent->guaranteed.Set(share, share.guarantee.paid_until());
    } else if (&share != &link_) {
      share.parent->guaranteed.Remove(share);
    }
    return may_send;
  }

  // Gives the share its place among its siblings, or takes it out.
  [[gnu::always_inline]] void Place(Share& share, Time now) {
    Share& parent = *share.parent;
    if (share.has_terms ? !Admit(share, now) : !share.HasWork()) return parent.ready.Remove(share);
    share.urgent = share.high_priority || share.HasUrgentChild();
    parent.ready.Set(share, parent.contested ? RankOf(share) : share.clock);
  }

  void PlaceWithAncestors(Share& lowest, Time now) {
    for (Share* share = &lowest; share != &link_; share = share->parent) Place(*share, now);
    if (link_.has_terms) Admit(link_, now);
  }

  Share link_;
  std::map<TenantId, Share> tenants_;
  std::map<ContainerId, Share> containers_;
  std::vector<std::unique_ptr<Share>> flows_;
  IndexedHeap<Time, Share, Share::ThrottledPlace> throttled_;  // by when each may send again
};

}  // namespace

std::unique_ptr<SchedulingPolicy> MakeFairShare() { return std::make_unique<FairShare>(); }

}  // namespace freeflow
