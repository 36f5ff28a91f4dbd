// The router's work for small requests on a verbs device that costs nothing, for callgrind to
// count: `verbs_path BATCH` prints how many requests it made. The program posts BATCH of them at a
// time, and asks for a completion of each.
#include <valgrind/callgrind.h>

#include <iostream>

#include "tests/sim/null_cluster.h"

int main(int argc, char** argv) {
  using freeflow::Opcode;
  namespace test = freeflow::test;
  if (argc != 2) return 2;
  const uint64_t batch = std::stoull(argv[1]);
  test::NullCluster cluster;
  test::Party party(cluster, 0, 1);
  party.ConnectTo(party);
  if (batch > test::Program::kCapacity.sends ||
      party.WriteTo(party.region) != freeflow::Status::kSuccess)
    return 1;
  freeflow::Shard& shard = party.node().shard();
  constexpr uint64_t kRounds = 1000;
  for (uint64_t round = 0; round < kRounds; ++round) {
    for (uint64_t i = 0; i < batch; ++i) {
      party.PostSend(party.qp,
                     {.opcode = Opcode::kWrite,
                      .flags = freeflow::send_flag::kSignalled,
                      .remote_address = party.region.address,
                      .rkey = party.region.key},
                     {party.region.Entry(0, 64)});
    }
    CALLGRIND_TOGGLE_COLLECT;
    shard.Poll(cluster.now());
    CALLGRIND_TOGGLE_COLLECT;
    for (uint64_t i = 0; i < batch; ++i) {
      if (party.cq.Poll().value_or(freeflow::abi::WorkCompletion{.status = 1}).status != 0)
        return 1;
    }
  }
  std::cout << kRounds * batch << '\n';
}
