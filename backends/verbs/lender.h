// What a family of devices provides in order to lend queues (core/abi/card.h). There is one Lender
// for each borrowing context.
#pragma once

#include <memory>
#include <optional>

#include "backends/verbs/device/owned.h"
#include "core/nic/nic.h"

namespace freeflow::verbs {

class Lender {
 public:
  // For a worker. Null if it fails.
  using Opener = std::unique_ptr<Lender> (*)(ibv_context* context);

  // Holds what a lent QP needs. Drop it on a worker, once the QP has been destroyed.
  class Queues {
   public:
    virtual ~Queues() = default;
    // As often as the caller likes, if it destroys each QP before the next. Null if it fails.
    virtual ibv_qp* Create(ibv_qp_init_attr_ex attributes) = 0;
    // For the QP that stays. Returns the place of its abi::CardLink.
    virtual uint32_t Publish(ibv_qp& qp) = 0;
  };

  virtual ~Lender() = default;

  virtual const nic::Loan& loan() const = 0;
  // For a worker. Null if there is no room.
  virtual std::unique_ptr<Queues> Prepare(ibv_pd* pd, const nic::CreateQp& request) = 0;

  // For the shard's thread: when the loan's `arming` is readable, and when `events()` is.
  virtual void ArmWantedCqs() = 0;
  virtual int events() const = 0;
  virtual std::optional<CqHandle> TakeEvent() = 0;
};

}  // namespace freeflow::verbs
