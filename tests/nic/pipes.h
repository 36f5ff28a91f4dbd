// Streams between soft NICs in one thread. From a seed, they take and give bytes in odd amounts,
// and break in the middle of anything.
#pragma once

#include <memory>

#include "backends/soft/soft_nic.h"

namespace freeflow::test {

class Pipes {
 public:
  struct Faults {
    bool odd_amounts = false;
    uint32_t breaks_once_in = 0;  // polls that find bytes on their way
  };

  Pipes(uint64_t seed, Faults faults);
  ~Pipes();

  // Joined to all that were made before it. Polling it moves its streams too. `wake` is called
  // when there is something for it to poll. This outlives it.
  std::unique_ptr<nic::Nic> MakeNic(const std::function<void()>& wake = [] {});

  // Nothing moves while it is cut. Mending it makes new streams.
  void SetCut(bool cut);
  // As if the NIC that was made first had written them to the second.
  void Inject(std::span<const std::byte> bytes);

  bool has_work() const;
  uint64_t bytes_written() const;
  uint64_t breaks() const;
  uint64_t rejections() const;

 private:
  struct State;
  class End;
  class PipedNic;

  std::unique_ptr<State> state_;
};

}  // namespace freeflow::test
