// The program in a simulated container. It does what the library does for a real one: control
// requests one at a time, and the doorbell.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "sim/engine/host.h"
#include "sim/node/program_memory.h"

namespace freeflow::sim {

// Unless its bytes are real, it faults if anything touches it.
SharedMemory NewRegion(size_t size, bool real);

class Program {
 public:
  using Then = std::function<void(const abi::Reply&)>;

  struct Step {
    abi::Request request;
    SharedMemory memory;
  };

  static constexpr PdHandle kPd{1};
  static constexpr ChannelHandle kChannel{1};

  // The container is on that host already.
  Program(SimulatedHost& host, ContainerId container);

  // `then` is a task of the host's.
  void Call(const abi::Request& request, SharedMemory memory, Then then);

  // For one region, one CQ and one QP.
  uint32_t TakeHandle();
  void ReturnHandle(uint32_t handle) { free_handles_.push_back(handle); }

  abi::DoorbellPage& page() const { return *reinterpret_cast<abi::DoorbellPage*>(page_.data); }
  void RingDoorbell() { host_->shard().OnDoorbell(context()); }
  ContainerId container() const { return container_; }

  // For a migration, in this order. Calls wait from Hold() on, and `quiet` is a task for when the
  // last has been answered.
  void Hold(std::function<void()> quiet);
  void Freeze() { frozen_since_ = host_->now(); }
  void Settle(SimulatedHost& host, ContainerId container);
  // Returns the cookies that have waited.
  std::set<uint64_t> Thaw();
  // True while it is frozen. The owner of that cookie must then leave its rings alone.
  bool Defers(uint64_t cookie);
  Picos FrozenTime() const {
    return frozen_before_ + host_->now() - frozen_since_.value_or(host_->now());
  }

  uint32_t CountQps() const { return qp_rings_.size(); }
  // Of its rings, and of the regions that the NIC may write.
  uint64_t CountWritableBytes() const;
  // The requests that give its memory to another host.
  std::vector<Step> ListReturnSteps() const;

 private:
  struct Pending : Step {
    Then then;
  };

  ContextId context() const { return ContextId{Raw(container_)}; }
  void MakeFirstCall();
  void Remember(const Step& done);

  SimulatedHost* host_;
  ContainerId container_;
  SharedMemory page_ = NewMemory(sizeof(abi::DoorbellPage));
  std::map<RegionHandle, Step> regions_;  // as they are returned
  std::map<CqHandle, SharedMemory> cq_rings_;
  std::map<QpHandle, SharedMemory> qp_rings_;
  bool calling_ = false;
  bool held_ = false;
  std::optional<Picos> frozen_since_;
  Picos frozen_before_{};
  std::function<void()> on_quiet_;
  std::set<uint64_t> deferred_;
  std::deque<Pending> calls_;
  uint32_t last_handle_ = 0;
  std::vector<uint32_t> free_handles_;
};

}  // namespace freeflow::sim
