#include "core/policy/lease.h"

#include <gtest/gtest.h>

namespace freeflow {
namespace {

TEST(Lease, KeepsItsAccountAliveUntilItHasGivenBack) {
  auto account = std::make_shared<Account>();
  const std::weak_ptr<Account> watched = account;
  auto first = std::make_unique<Lease>();
  auto second = std::make_unique<Lease>();
  ASSERT_TRUE(first->Take(account, Resource::kQps, 2, 5));
  ASSERT_TRUE(second->Take(account, Resource::kQps, 3, 5));
  account.reset();
  first.reset();
  ASSERT_FALSE(watched.expired());
  EXPECT_EQ((*watched.lock())[Resource::kQps], 3U);
  second.reset();
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace freeflow
