// Starts from what a sound peer would send, since random bytes would not get far.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <string>

namespace freeflow::test {

// Changes a few bytes, and now and then the length.
inline void Patch(std::string& bytes, FuzzedDataProvider& input) {
  for (int count = input.ConsumeIntegralInRange(0, 6); count > 0 && !bytes.empty(); --count)
    bytes[input.ConsumeIntegralInRange<size_t>(0, bytes.size() - 1)] =
        input.ConsumeIntegral<char>();
  if (input.ConsumeIntegral<uint8_t>() == 1)
    bytes.resize(input.ConsumeIntegralInRange<size_t>(0, bytes.size() + 8));
}

}  // namespace freeflow::test
