#include "ffr/balance/balancer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>

#include "core/sched/share.h"

namespace freeflow::router::balance {
namespace {

constexpr std::chrono::seconds kReviewInterval{1};
constexpr Duration kTimeBetweenMoves = std::chrono::minutes(1);  // of one container
// Middleware such as UCX keeps a UD QP that it hardly uses once it is connected.
constexpr Duration kDatagramsCountFor = std::chrono::seconds(10);

}  // namespace

void Balancer::Start() {
  if (parts_.shards.size() == 1) return;
  busy_.resize(parts_.shards.size());
  TakeLoads();
  ticker_.StartOnce(kReviewInterval);
}

std::vector<double> Balancer::TakeLoads() {
  const Time now = Now();
  const std::chrono::duration<double> span = now - std::exchange(sampled_at_, now);
  std::vector<double> loads;
  for (const auto& runner : parts_.shards.all()) {
    const Duration busy = runner->pacer().busy();
    loads.push_back((busy - std::exchange(busy_[runner->index()], busy)) / span);
  }
  return loads;
}

// Containers that have an address in common, directly or through others.
std::vector<Balancer::Group> Balancer::FindGroups() const {
  std::map<Placement::Key, Group> holders;
  std::map<ContainerId, std::vector<Placement::Key>> ungrouped;
  for (const auto& [id, container] : parts_.containers.all()) {
    ungrouped[id] = Placement::KeysOf(container.Resident());
    for (const Placement::Key& key : ungrouped[id]) holders[key].push_back(id);
  }
  std::vector<Group> groups;
  while (!ungrouped.empty()) {
    Group& group = groups.emplace_back();
    for (Group found{ungrouped.begin()->first}; !found.empty();) {
      const auto member = ungrouped.extract(found.back());
      found.pop_back();
      if (!member) continue;
      group.push_back(member.key());
      for (const Placement::Key& key : member.mapped())
        std::ranges::copy(std::exchange(holders[key], {}), std::back_inserter(found));
    }
  }
  return groups;
}

// Roughly the shard's time, in nanoseconds.
double Balancer::WorkOf(const Containers::Container& container) const {
  const Traffic traffic = container.Report().traffic;
  const bool copies = container.runner.shard().capabilities().line_bits == 0;
  return Prices::kRouterNsPerRequest * static_cast<double>(traffic.requests) +
         (copies ? kLeastNsPerByte * static_cast<double>(traffic.bytes_in() + traffic.bytes_out())
                 : 0);
}

// Nobody has asked for this migration, so it must cost no more than a pause.
Result<> Balancer::CheckHarmless(const Group& group) const {
  for (const ContainerId id : group) {
    const Containers::Container& container = parts_.containers.all().at(id);
    const ContainerSpec& spec = container.spec;
    if (container.runner.shard().UsesUnreliableQps(id, Now() - kDatagramsCountFor))
      return Failure{"it could lose UD or UC messages"};
    if (grants_.OfContainer(spec.tenant, spec.name).outside != OutsideAccess{})
      return Failure{"hosts outside could not use its rkeys any more"};
    if (grants_.HasQuota(spec.tenant))
      return Failure{"its objects would count twice against its tenant's quota meanwhile"};
  }
  return {};
}

Result<> Balancer::CheckUnchanged(const Group& group) const {
  if (std::ranges::count(FindGroups(), group) == 0)
    return Failure{"a container with its addresses has started or ended"};
  return CheckHarmless(group);
}

// The first review that finds a shard saturated only notes each container's work so far.
void Balancer::Review() {
  ticker_.StartOnce(kReviewInterval);
  const std::vector<double> busy = TakeLoads();
  std::map<ContainerId, double> before = std::exchange(work_, {});
  if (is_moving_ || std::ranges::none_of(busy, IsSaturated)) return;
  for (const auto& [id, container] : parts_.containers.all()) work_[id] = WorkOf(container);
  std::erase_if(tried_at_, [this](const auto& entry) {
    return entry.second + kTimeBetweenMoves < sampled_at_;
  });
  const std::vector<Group> groups = FindGroups();
  std::vector<GroupLoad> loads(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const ContainerId id : groups[i]) {
      const Containers::Container& container = parts_.containers.all().at(id);
      loads[i].shard = container.runner.index();
      loads[i].work += work_[id] - before.try_emplace(id, work_[id]).first->second;
      loads[i].can_move = loads[i].can_move && container.holds_addresses &&
                          !tried_at_.contains(id) && !container.admission.is_closed &&
                          !container.admission.awaits_retry;
    }
  }
  while (const std::optional<Choice> choice = ChooseMove(busy, loads)) {
    if (CheckHarmless(groups[choice->group])) return Move(groups[choice->group], choice->shard);
    loads[choice->group].can_move = false;
  }
}

void Balancer::Move(const Group& group, uint32_t to) {
  for (const ContainerId id : group) tried_at_[id] = sampled_at_;
  const auto on_end =
      [this, to, name = parts_.containers.Find(group.front())->spec.name](const Result<>& moved) {
        is_moving_ = false;
        spdlog::info("container {} {} shard {}{}", name, moved ? "has moved to" : "did not move to",
                     to, moved ? "" : ": " + moved.error().message);
      };
  is_moving_ = true;
  move_.emplace(
      parts_, group,
      ShardMove::Handlers{std::bind_front(&Balancer::CheckUnchanged, this, group), on_end});
  move_->Start(to);
}

}  // namespace freeflow::router::balance
