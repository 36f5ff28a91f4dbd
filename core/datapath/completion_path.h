// From the NIC's completions to a program's CQs.
#pragma once

#include <span>

#include "core/accounting/traffic_counters.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/doorbells.h"
#include "core/datapath/send_path.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"

namespace freeflow {

class CompletionPath {
 public:
  CompletionPath(Registry& registry, TrafficCounters& traffic, Doorbells& doorbells,
                 CompletionWriter& completions, SendPath& sends, ConnectionControl& control);

  void DeliverCompletions(std::span<const nic::Completion> completions);

 private:
  bool JoinChunks(QueuePair& qp, nic::Completion& completion);
  void DeliverReceive(QueuePair& qp, nic::Completion completion);
  void DeliverAnySend(QueuePair& qp, nic::Completion completion);

  Registry& registry_;
  TrafficCounters& traffic_;
  Doorbells& doorbells_;
  CompletionWriter& completions_;
  SendPath& sends_;
  ConnectionControl& control_;
};

}  // namespace freeflow
