// Random numbers from ns-3's generator. Each use has its own stream, so that a change in one leaves
// the others as they were.
#pragma once

#include <ns3/rng-stream.h>

#include <cstdint>

namespace freeflow::roce {

class Random {
 public:
  enum class Use : uint8_t { kMarks, kLoss, kRouter, kWorkload, kPaths };

  Random(uint32_t seed, Use use, uint32_t index = 0)
      : stream_(1, uint64_t{index} << 8 | static_cast<uint8_t>(use), seed) {}

  // Above 0 and below 1.
  double Fraction() { return stream_.RandU01(); }
  uint64_t Below(uint64_t bound) {
    return static_cast<uint64_t>(Fraction() * static_cast<double>(bound));
  }

 private:
  ns3::RngStream stream_;
};

// Each bit of the result depends on all of both.
inline uint32_t Mix(uint32_t a, uint32_t b) {
  uint64_t bits = (uint64_t{a} << 32 | b) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return static_cast<uint32_t>(bits >> 32);
}

}  // namespace freeflow::roce
