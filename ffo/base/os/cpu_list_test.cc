#include "ffo/base/os/cpu_list.h"

#include <gtest/gtest.h>

#include <thread>

namespace freeflow::os {
namespace {

TEST(CpuList, HasRangesAndSinglesInTheOrderWritten) {
  EXPECT_EQ(ReadCpuList("8,0-2,30-31\n"), (std::vector<unsigned>{8, 0, 1, 2, 30, 31}));
}

TEST(CpuList, IsRefusedWholeIfAnyPartIsBad) {
  for (const char* list : {"", "1,", ",1", "1-", "-1", "3-2", "1,1", "0-3,2", "1024", "1;2", "a"})
    EXPECT_EQ(ReadCpuList(list), std::nullopt) << list;
}

TEST(CpuList, AThreadKeepsToThoseThatItMayUse) {
  std::jthread([] {
    KeepToCpus(std::to_string(sched_getcpu()) + ",1023");
    KeepToCpus("1023");
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    EXPECT_EQ(CPU_COUNT(&cpus), 1);
  });
}

}  // namespace

}  // namespace freeflow::os
