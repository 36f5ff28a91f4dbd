// Divides the host's limit among the shards, by what each has lately wanted.
#pragma once

#include <span>
#include <vector>

#include "ffr/container/containers.h"
#include "ffr/loop/ticker.h"

namespace freeflow::router {

// Max-min fair parts that add up to `whole`, unless that would make one of them 0. Even a shard
// that wants nothing gets a little, to show that it wants more.
std::vector<uint64_t> DivideLimit(uint64_t whole, std::span<const uint64_t> wanted);

class HostLimit {
 public:
  HostLimit(EventLoop& loop, Shards& shards, const Containers& containers)
      : shards_(shards), containers_(containers), ticker_(loop, [this] { Review(); }) {}

  bool works() const { return ticker_.works(); }
  void Set(const Limit& limit);

 private:
  struct Sample {
    Limit part;
    Limit sent;  // in all
    Duration throttled{};
  };

  void Review();

  Shards& shards_;
  const Containers& containers_;
  Ticker ticker_;
  Limit limit_;
  std::vector<Sample> samples_;  // by shard
  Time sampled_at_{};
};

}  // namespace freeflow::router
