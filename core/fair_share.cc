#include "core/fair_share.h"

#include <algorithm>

namespace freeflow {

FairShare::Share& FairShare::ChildOf(Share& parent, uint64_t id) {
  std::unique_ptr<Share>& child = parent.children[id];
  if (!child) {
    child = std::make_unique<Share>();
    child->parent = &parent;
    child->id = id;
  }
  return *child;
}

void FairShare::Enqueue(Share& share) {
  Share& parent = *share.parent;
  // Time spent idle earns no credit.
  share.clock = std::max(share.clock, parent.serving_clock);
  share.queued = true;
  parent.ready.push_back({share.clock, &share, share.id});
  std::push_heap(parent.ready.begin(), parent.ready.end());
}

void FairShare::AddFlow(FlowId flow, TenantId tenant, ContainerId container) {
  if (flows_.size() <= Raw(flow)) flows_.resize(Raw(flow) + 1);
  flows_[Raw(flow)] = &ChildOf(ChildOf(ChildOf(root_, Raw(tenant)), Raw(container)), Raw(flow));
}

void FairShare::RemoveFlow(FlowId flow) {
  for (Share* share = flows_[Raw(flow)]; share != &root_;) {
    Share* parent = share->parent;
    if (share->queued && share->ready.empty()) {
      share->queued = false;
      std::erase_if(parent->ready, [share](const Place& place) { return place.share == share; });
      std::make_heap(parent->ready.begin(), parent->ready.end());
    }
    if (share->children.empty()) parent->children.erase(uint64_t{share->id});
    share = parent;
  }
}

void FairShare::MarkReady(FlowId flow) {
  for (Share* share = flows_[Raw(flow)]; share != &root_ && !share->queued; share = share->parent) {
    Enqueue(*share);
  }
}

std::optional<Turn> FairShare::BeginTurn(Time /*now*/) {
  if (root_.ready.empty()) return std::nullopt;
  Share* share = &root_;
  while (!share->ready.empty()) {
    std::pop_heap(share->ready.begin(), share->ready.end());
    Share* child = share->ready.back().share;
    share->ready.pop_back();
    share->serving_clock = child->clock;
    child->queued = false;
    share = child;
  }
  return Turn{FlowId{static_cast<uint32_t>(share->id)}, kAllowance};
}

void FairShare::EndTurn(FlowId flow, Work done, bool still_ready) {
  const uint64_t cost = done.bytes + done.requests * kRequestCostBytes;
  for (Share* share = flows_[Raw(flow)]; share != &root_; share = share->parent) {
    share->clock += cost;
    if (still_ready || !share->ready.empty()) Enqueue(*share);
  }
}

FlowId FairShare::GuessNext(FlowId current) const {
  const std::vector<Place>& siblings = flows_[Raw(current)]->parent->ready;
  if (siblings.empty()) return current;
  __builtin_prefetch(siblings.front().share);
  return FlowId{static_cast<uint32_t>(siblings.front().id)};
}

Time FairShare::NextTurnAt(Time now) const { return root_.ready.empty() ? kNever : now; }

}  // namespace freeflow
