// The calls that lead upwards: the data path and RDMA-CM make them, and core/connection/ answers.
// They are all off the path of a successful request.
#pragma once

#include <optional>

#include "core/device/queue_pair.h"

namespace freeflow {

class ConnectionControl {
 public:
  // Something that the QP's next change of state may wait for has happened.
  virtual void Reconcile(QueuePair& qp) = 0;
  // Moves the QP to Error, with `event` if no completion tells the program.
  virtual void FailQp(QueuePair& qp, std::optional<AsyncEvent> event) = 0;
  // Looks for the peer's node, and offers it this end of the connection.
  virtual void OfferLink(QueuePair& qp) = 0;

 protected:
  ~ConnectionControl() = default;
};

}  // namespace freeflow
