// The router's side of QPs whose libraries have the card's queues (core/abi/card.h). It gives each
// library orders that follow from the QP's state, and mirrors the library's progress in the QP's
// rings. A library that lies or does not answer spoils only its own connection.
#pragma once

#include "core/datapath/send_path.h"
#include "core/device/connection_control.h"
#include "core/device/registry.h"

namespace freeflow {

class LentLinks {
 public:
  LentLinks(Runtime& runtime, Registry& registry, SendPath& sends, ConnectionControl& control)
      : runtime_(runtime), registry_(registry), sends_(sends), control_(control) {}

  // The NIC has created the QP with its link at that place, or with none if it is 0.
  static void Begin(QueuePair& qp, uint32_t place);
  void End(QueuePair& qp);

  // The rest is for lent QPs. This is true if the library has seen a request fail.
  bool TakeReport(QueuePair& qp);
  void GiveOrders(QueuePair& qp);
  void OnReset(QueuePair& qp);

  // Follows the windows that peers have invalidated.
  static void TakeInvalidations(Context& context);

 private:
  void ReviewCut(QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  SendPath& sends_;
  ConnectionControl& control_;
  Deadlines<FlowId> cuts_{runtime_.timers(), [this](FlowId flow) {
                            QueuePair& qp = *registry_.QpOf(flow);
                            qp.lent->cut_at = kNever;
                            control_.FailQp(qp, AsyncEvent::kQpFatal);
                          }};
};

}  // namespace freeflow
