// A connection of two RC QPs. It posts its flows as messages.
#pragma once

#include <deque>
#include <string_view>

#include "sim/engine/carrier.h"
#include "sim/engine/cluster.h"
#include "sim/engine/queue_end.h"

namespace freeflow::sim {

class Conveyor final : public Carrier {
 public:
  // A region's address has its connection's index above this bit.
  static constexpr int kAddressBits = 41;

  // About how much memory one takes.
  static uint64_t CostOf(const Scenario& scenario, uint32_t connection);

  Conveyor(Cluster& cluster, uint32_t connection, Listener& listener);

  void Add(uint32_t flow) override;
  void OnCompletions(uint64_t cookie) override;
  void Close(std::string_view how) override;

 private:
  struct Message {
    uint32_t length;
    bool ends_flow;
  };

  QueueEnd::Shape ShapeOf(bool posts) const;
  QueueEnd::Done AfterBoth(void (Conveyor::*next)());
  void Connect();
  void Begin();
  void Destroy();
  void Post();
  void OnSent(const abi::WorkCompletion& completion);
  void OnReceived(const abi::WorkCompletion& completion);
  uint64_t OffsetOf(uint64_t message) const;

  const Scenario& scenario_;
  const uint32_t index_;
  const Connection& connection_ = scenario_.connections[index_];
  const Workload& workload_ = scenario_.workloads[connection_.workload];
  Listener& listener_;
  QueueEnd poster_;
  QueueEnd peer_;

  int busy_ends_ = 0;  // with calls under way
  bool open_ = false;
  bool destroying_ = false;
  std::string_view closed_;  // how, if it is

  std::deque<uint32_t> flows_;
  size_t flows_posted_ = 0;    // wholly
  uint64_t bytes_posted_ = 0;  // of the next
  std::vector<Message> messages_ =
      std::vector<Message>(workload_.depth);  // by number, round and round
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  uint64_t receives_posted_ = 0;
  uint64_t received_ = 0;
};

}  // namespace freeflow::sim
