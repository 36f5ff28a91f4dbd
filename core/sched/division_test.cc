#include "core/sched/division.h"

#include <gtest/gtest.h>

#include "core/sched/tenant_division.h"

namespace freeflow {
namespace {

using Parts = std::vector<double>;

Parts Rounded(Parts parts) {
  for (double& part : parts) part = std::round(1000 * part) / 1000;
  return parts;
}

TEST(Division, GoesByWeightAndPassesOnWhatIsNotWanted) {
  const std::vector<Claimant> claimants = {{.weight = 3}, {}, {.weight = 4, .most = 20}};
  EXPECT_EQ(Rounded(Divide(100, claimants)), (Parts{60, 20, 20}));
}

TEST(Division, LeavesOverWhatNobodyWants) {
  const std::vector<Claimant> claimants = {{.most = 10}, {.least = 50, .most = 20}};
  EXPECT_EQ(Rounded(Divide(100, claimants)), (Parts{10, 20}));
}

TEST(Division, AGuaranteeCountsOnlyAboveTheFairShare) {
  const std::vector<Claimant> claimants = {{.least = 60}, {.least = 10}, {}};
  EXPECT_EQ(Rounded(Divide(100, claimants)), (Parts{60, 20, 20}));
}

TEST(Division, GuaranteesThatExceedTheWholeFallInProportion) {
  const std::vector<Claimant> claimants = {{.least = 150}, {.weight = 100, .least = 50}};
  EXPECT_EQ(Rounded(Divide(100, claimants)), (Parts{75, 25}));
}

Sharer Of(uint32_t tenant, uint32_t container, Claimant of_container = {}) {
  return {TenantId{tenant}, {}, {NodeId{}, ContainerId{container}}, of_container};
}

TEST(TenantDivision, MoreContainersOrPeersWinATenantNothing) {
  const std::array sharers = {Of(1, 1), Of(2, 2, {.weight = 4}), Of(2, 3), Of(2, 3)};
  EXPECT_EQ(Rounded(DivideAmongTenants(100, sharers)), (Parts{50, 40, 5, 5}));
}

TEST(TenantDivision, AContainersGuaranteeHoldsAgainstOtherTenants) {
  const std::array sharers = {Of(1, 1), Of(2, 2, {.least = 80})};
  EXPECT_EQ(Rounded(DivideAmongTenants(100, sharers)), (Parts{20, 80}));
}

}  // namespace
}  // namespace freeflow
