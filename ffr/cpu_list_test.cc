#include "ffr/os/cpu_list.h"

#include <gtest/gtest.h>

#include <thread>

namespace freeflow::os {
namespace {

TEST(CpuList, HasRangesAndSingles) {
  const cpu_set_t cpus = ParseCpuList("0-2,8,30-31,99999");
  EXPECT_EQ(CPU_COUNT(&cpus), 6);
  for (const int cpu : {0, 2, 8, 31}) EXPECT_TRUE(CPU_ISSET(cpu, &cpus));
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
