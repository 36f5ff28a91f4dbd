// A program's own work for signalled 64 B writes, for callgrind to count: `posting BATCH` prints
// how many it made. It posts BATCH in one call, and polls once, when they have all completed.
#include <valgrind/callgrind.h>

#include <iostream>
#include <string>
#include <thread>

#include "tests/verbs/endpoint.h"

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  constexpr std::chrono::milliseconds kTimeToSettle{50};
  if (argc != 2) return 2;
  const int batch = std::stoi(argv[1]);
  const test::Device device;
  const test::Buffer buffer(device, 64);
  test::Endpoint sender(device);
  test::Endpoint receiver(device);
  Connect(sender, receiver);
  ibv_sge entry = buffer.All();
  std::vector<ibv_send_wr> requests(batch, test::Request(IBV_WR_RDMA_WRITE, *buffer.region));
  if (sender.Do(requests[0], {entry}) != IBV_WC_SUCCESS) return 1;
  std::this_thread::sleep_for(kTimeToSettle);
  for (ibv_send_wr& request : requests) {
    request.sg_list = &entry;
    request.num_sge = 1;
    request.next = &request == &requests.back() ? nullptr : &request + 1;
  }
  std::vector<ibv_wc> completions(batch);
  constexpr int kRounds = 100;
  for (int round = 0; round < kRounds; ++round) {
    ibv_send_wr* bad = nullptr;
    CALLGRIND_TOGGLE_COLLECT;
    const int error = ibv_post_send(sender.qp.get(), requests.data(), &bad);
    CALLGRIND_TOGGLE_COLLECT;
    std::this_thread::sleep_for(kTimeToSettle);
    CALLGRIND_TOGGLE_COLLECT;
    const int count = ibv_poll_cq(sender.cq.get(), batch, completions.data());
    CALLGRIND_TOGGLE_COLLECT;
    if (error != 0 || count != batch || completions.back().status != IBV_WC_SUCCESS) return 1;
  }
  std::cout << kRounds * batch << '\n';
}
