// A ConnectX that costs nothing: it moves no byte, completes each signalled send at once, hands out
// its lowest free QP number, and notes what it is asked. It stands in for libibverbs and libmlx5.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "backends/verbs/config.h"

namespace freeflow::test {

struct NullDevice {
  // What the fields hold that mlx5 leaves unwritten in a completion.
  static constexpr uint32_t kPoison = 0xdeadbeef;

  // For backends/verbs to open it by.
  static verbs::Config Config();

  std::mutex mutex;
  std::set<uint32_t> qp_numbers;
  std::map<uint32_t, uint32_t> creation_flags;  // of mlx5dv_create_qp()
  std::map<uint32_t, ibv_ah_attr> paths;
  std::map<uint32_t, uint32_t> rate_limits;
  std::vector<unsigned> region_access;
  uint64_t doorbells = 0;
  ibv_event_type next_event = IBV_EVENT_COMM_EST;
};

extern NullDevice null_device;

}  // namespace freeflow::test
