#include "core/shares/contender.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/sched/tenant_division.h"

namespace freeflow::shares {
namespace {

using Indices = std::vector<size_t>;

// One that has all it wants is offered this much more, to show when it wants more.
constexpr double kRoomToGrow = 1.2;

template <typename KeyOf>
std::vector<Indices> GroupBy(const Indices& indices, KeyOf key_of) {
  std::map<decltype(key_of(0)), Indices> groups;
  for (const size_t i : indices) groups[key_of(i)].push_back(i);
  std::vector<Indices> all;
  all.reserve(groups.size());
  for (auto& [key, group] : groups) all.push_back(std::move(group));
  return all;
}

Indices AllOf(size_t count) {
  Indices all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

double SumOf(std::span<const double> values, const Indices& indices) {
  double sum = 0;
  for (const size_t i : indices) sum += values[i];
  return sum;
}

double LimitOf(uint64_t bits) { return bits == 0 ? HUGE_VAL : static_cast<double>(bits); }

// What is left of `limit` goes to all alike, so that any can speed up at once.
std::vector<double> DivideWithLeftover(double limit, std::span<const Claimant> claimants) {
  std::vector<double> parts = Divide(limit, claimants);
  const double left = limit - std::reduce(parts.begin(), parts.end());
  for (double& part : parts) part += left / static_cast<double>(parts.size());
  return parts;
}

}  // namespace

std::vector<double> DivideByTerms(double whole, std::span<Contender* const> contenders,
                                  std::span<const double> most) {
  std::vector<Sharer> sharers;
  for (const Contender* one : contenders) {
    const peer::Claim& claim = one->claim;
    sharers.push_back(
        {claim.tenant,
         {static_cast<double>(claim.weight), static_cast<double>(claim.guaranteed_bits)},
         {one->node, claim.container},
         {static_cast<double>(claim.container_weight),
          static_cast<double>(claim.container_guaranteed_bits)},
         most[sharers.size()]});
  }
  return DivideAmongTenants(whole, sharers);
}

void DivideIngress(std::span<Contender* const> contenders) {
  const auto claim = [&](size_t i) -> const peer::Claim& { return contenders[i]->claim; };
  std::vector<double> wanted;
  for (const Contender* one : contenders)
    wanted.push_back(one->claim.hindrance == Hindrance::kIngress ? HUGE_VAL
                                                                 : kRoomToGrow * one->rate());
  for (const Indices& tenant :
       GroupBy(AllOf(contenders.size()), [&](size_t i) { return claim(i).tenant; })) {
    const std::vector<Indices> receivers =
        GroupBy(tenant, [&](size_t i) { return claim(i).ingress.container; });
    std::vector<double> limits;
    std::vector<Claimant> claimants;
    for (const Indices& receiver : receivers) {
      limits.push_back(LimitOf(claim(receiver.front()).ingress.container_bits));
      claimants.push_back({.most = std::min(limits.back(), SumOf(wanted, receiver))});
    }
    if (const uint64_t bits = claim(tenant.front()).ingress.tenant_bits) {
      std::ranges::transform(DivideWithLeftover(LimitOf(bits), claimants), limits, limits.begin(),
                             [](double part, double limit) { return std::min(part, limit); });
    }
    for (size_t r = 0; r < receivers.size(); ++r) {
      if (limits[r] == HUGE_VAL) continue;
      claimants.clear();
      for (const size_t i : receivers[r])
        claimants.push_back(
            {.weight = static_cast<double>(claim(i).container_weight), .most = wanted[i]});
      for (size_t k = 0; const double part : DivideWithLeftover(limits[r], claimants))
        contenders[receivers[r][k++]]->ingress_cap = part;
    }
  }
}

}  // namespace freeflow::shares
