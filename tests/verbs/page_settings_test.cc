// What a program has asked of its pages holds during and after their registration.
#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include <deque>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

class PageSettings : public MemoryFixture {
 protected:
  static bool HasFlag(std::span<std::byte> pages, const std::string& flag) {
    return SmapsField(&pages.back(), "VmFlags:").find(' ' + flag) != std::string::npos;
  }

  // Has FreeFlow take the pages that are not registered out of its file.
  void PushIdlePagesOut() { device_b_.Register(Mapped(size_t{40} << 20).bytes); }

  Mapped memory_{300 * kPage};
};

TEST_F(PageSettings, AdviceStaysWhetherItCameBeforeOrDuringRegistration) {
  for (const bool comes_first : {true, false}) {
    const std::vector<std::pair<int, std::string>> all = {
        {MADV_DONTFORK, "dc"},   {MADV_DONTDUMP, "dd"}, {MADV_WIPEONFORK, "wf"},
        {MADV_HUGEPAGE, "hg"},   {MADV_RANDOM, "rr"},   {MADV_NOHUGEPAGE, "nh"},
        {MADV_SEQUENTIAL, "sr"},
    };
    std::deque<Mapped> advised;
    for (const auto& [advice, flag] : all) {
      const auto pages = advised.emplace_back(300 * kPage).bytes;
      Owned<ibv_mr> region = comes_first ? nullptr : device_b_.Register(pages);
      ASSERT_EQ(madvise(pages.data(), pages.size(), advice), 0) << flag;
      if (comes_first) region = device_b_.Register(pages);
      // The kernel shows that one only for private memory. Its effect has a test below.
      EXPECT_TRUE(advice == MADV_WIPEONFORK || HasFlag(pages, flag)) << flag;
      region.reset();
      EXPECT_TRUE(HasFlag(pages, flag)) << flag;
    }
    PushIdlePagesOut();
    for (size_t i = 0; i < all.size(); ++i) {
      for (size_t j = 0; j < all.size(); ++j)
        EXPECT_EQ(HasFlag(advised[i].bytes, all[j].second), i == j) << all[j].second;
    }
  }
}

TEST_F(PageSettings, AdviceStaysWhenRegisteredPagesAreDropped) {
  ASSERT_EQ(madvise(memory_.bytes.data(), memory_.bytes.size(), MADV_DONTDUMP), 0);
  const Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  ASSERT_EQ(madvise(memory_.bytes.data(), memory_.bytes.size(), MADV_DONTNEED), 0);
  EXPECT_TRUE(HasFlag(memory_.bytes, "dd"));
}

TEST_F(PageSettings, LockedPagesStayLockedAndCannotBeDropped) {
  FillPattern(memory_.bytes, 1);
  ASSERT_EQ(syscall(SYS_mlock, memory_.bytes.data(), memory_.bytes.size()), 0);
  Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  for (int stage = 0; stage < 2; ++stage, region.reset(), PushIdlePagesOut()) {
    EXPECT_TRUE(HasFlag(memory_.bytes, "lo"));
    EXPECT_EQ(madvise(memory_.bytes.data(), kPage, MADV_DONTNEED), -1);
    EXPECT_TRUE(HasPattern(memory_.bytes, 1));
  }
}

TEST_F(PageSettings, ANumaPolicyStays) {
  const uint64_t node_0 = 1;
  if (syscall(SYS_mbind, memory_.bytes.data(), memory_.bytes.size(), MPOL_BIND, &node_0, 2, 0) != 0)
    GTEST_SKIP() << "no NUMA policies here";
  Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  for (int stage = 0; stage < 2; ++stage, region.reset(), PushIdlePagesOut()) {
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0, &memory_.bytes.back(), MPOL_F_ADDR);
    EXPECT_EQ(policy, MPOL_BIND);
  }
}

TEST_F(PageSettings, AChildLacksOrHasZerosForThePagesThatItWasToldToDuringAndAfterRegistration) {
  const auto absent = memory_.bytes.subspan(kPage, kPage);
  const auto wiped = memory_.bytes.subspan(2 * kPage, kPage);
  const auto wiped_later = memory_.bytes.subspan(3 * kPage, kPage);
  const auto kept = memory_.bytes.subspan(4 * kPage);
  for (const auto pages : {absent, wiped, wiped_later, kept}) FillPattern(pages, 1);
  ASSERT_EQ(madvise(absent.data(), kPage, MADV_DONTFORK), 0);
  ASSERT_EQ(madvise(wiped.data(), kPage, MADV_WIPEONFORK), 0);
  Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  ASSERT_EQ(madvise(wiped_later.data(), kPage, MADV_WIPEONFORK), 0);
  for (int stage = 0; stage < 2; ++stage, region.reset()) {
    EXPECT_TRUE(InChild([&] {
      return msync(absent.data(), kPage, MS_ASYNC) == -1 && AllAre(wiped, 0) &&
             AllAre(wiped_later, 0) && HasPattern(kept, 1);
    }));
    for (const auto pages : {absent, wiped, wiped_later}) EXPECT_TRUE(HasPattern(pages, 1));
  }
}

TEST_F(PageSettings, AdviceForSharedMemoryIsStillRefused) {
  FillPattern(memory_.bytes, 1);
  const Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  EXPECT_EQ(madvise(memory_.bytes.data(), kPage, MADV_REMOVE), -1);
  EXPECT_TRUE(HasPattern(memory_.bytes, 1));
}

}  // namespace
}  // namespace freeflow::test
