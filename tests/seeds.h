// A seeded test prints the seed that fails. FREEFLOW_SEED=N runs that seed alone.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>

namespace freeflow::test {

// True if it ran them all.
inline bool ForEachSeed(uint64_t count, const std::function<void(uint64_t)>& run) {
  const char* only = std::getenv("FREEFLOW_SEED");
  const uint64_t first = only == nullptr ? 1 : std::stoull(only);
  for (uint64_t seed = first; seed <= (only == nullptr ? count : first); ++seed) {
    SCOPED_TRACE("FREEFLOW_SEED=" + std::to_string(seed));
    run(seed);
    if (testing::Test::HasFailure()) return false;
  }
  return only == nullptr;
}

}  // namespace freeflow::test
