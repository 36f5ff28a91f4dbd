// What a container pays for a byte that the router copies.
//
// Memory that is not in the cache takes several times as long to copy, and so does the way to
// another host. But a container with few turns also finds the cache a little colder, through no
// fault of its own. So all whose time is near the shard's usual one pay that.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/sched/scheduling_policy.h"

namespace freeflow {

class CopyPrice {
 public:
  // In ns a byte, as are the samples.
  static constexpr float kFirstGuess = 1.0F / 32;
  static constexpr float kNear = 0.08F;

  float ns_per_byte() const { return price_; }

  // One sample counts for little, since the router may have lost its core meanwhile. All the
  // containers of a shard share `usual`.
  void OnSample(float sample, float& usual) {
    sample = std::clamp(sample, kLeastNsPerByte, std::min(2 * own_, 1.0F));
    own_ += (sample - own_) / 16;
    usual += (own_ - usual) / 64;
    price_ = std::abs(own_ - usual) < kNear * usual ? usual : own_;
  }

 private:
  float price_ = kFirstGuess;
  float own_ = kFirstGuess;
};

}  // namespace freeflow
