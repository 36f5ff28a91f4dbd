// The program in a simulated container. It does what the library does for a real one: control
// requests one at a time, and the doorbell.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "sim/engine/host.h"

namespace freeflow::sim {

// Zeroed, and aligned for a ring.
SharedMemory NewMemory(size_t size);

class Program {
 public:
  using Then = std::function<void(const abi::Reply&)>;

  static constexpr PdHandle kPd{1};
  static constexpr ChannelHandle kChannel{1};

  // The container is on that host already.
  Program(SimulatedHost& host, ContainerId container);

  // `then` is a chore of the host's.
  void Call(const abi::Request& request, SharedMemory memory, Then then);

  // For one region, one CQ and one QP.
  uint32_t TakeHandle();
  void ReturnHandle(uint32_t handle) { free_handles_.push_back(handle); }

  abi::DoorbellPage& page() const { return *reinterpret_cast<abi::DoorbellPage*>(page_.data); }
  void Ring() { host_.shard().Ring(context_); }

 private:
  struct Pending {
    abi::Request request;
    SharedMemory memory;
    Then then;
  };

  void MakeFirstCall();

  SimulatedHost& host_;
  ContextId context_;
  SharedMemory page_ = NewMemory(sizeof(abi::DoorbellPage));
  std::deque<Pending> calls_;
  uint32_t last_handle_ = 0;
  std::vector<uint32_t> free_handles_;
};

}  // namespace freeflow::sim
