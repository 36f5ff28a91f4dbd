// The router's work for small requests, for callgrind to count. The program posts `batch` of them
// at a time, and asks for a completion of each.
#pragma once

#include <valgrind/callgrind.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "tests/sim/scenario.h"

namespace freeflow::test {

// Prints how many requests it made or, with a batch of 0, how many idle polls. A NIC that takes
// `nic_time` for them gets a second poll after that. Returns an exit status.
inline int CountWrites(Cluster& cluster, uint64_t batch, uint64_t rounds, Duration nic_time = {}) {
  Party party(cluster, 0, 1);
  party.ConnectTo(party);
  if (batch > Program::kCapacity.sends || party.WriteTo(party.region) != Status::kSuccess) return 1;
  Shard& shard = party.node().shard();
  const auto poll = [&] {
    CALLGRIND_TOGGLE_COLLECT;
    shard.Poll(cluster.now());
    CALLGRIND_TOGGLE_COLLECT;
  };
  for (uint64_t round = 0; round < rounds; ++round) {
    for (uint64_t i = 0; i < batch; ++i) {
      party.PostSend(party.qp,
                     {.opcode = Opcode::kWrite,
                      .flags = send_flag::kSignalled,
                      .remote_address = party.region.address,
                      .rkey = party.region.key},
                     {party.region.Entry(0, 64)});
    }
    poll();
    if (nic_time != Duration()) {
      std::this_thread::sleep_for(nic_time);
      poll();
    }
    for (uint64_t i = 0; i < batch; ++i) {
      if (party.cq.Poll().value_or(abi::WorkCompletion{.status = 1}).status != 0) return 1;
    }
  }
  std::cout << rounds * std::max<uint64_t>(batch, 1) << '\n';
  return 0;
}

}  // namespace freeflow::test
