// The control requests. A worker makes the call, and the shard's thread keeps the result.
#pragma once

#include "backends/verbs/device_state.h"

namespace freeflow::verbs {

void Submit(DeviceState& device, nic::Ticket ticket, const nic::ControlRequest& request);

// For qp_control.cc.
struct Answer {
  DeviceState& device;
  nic::Ticket ticket;

  void operator()(const nic::ControlResult& result) const {
    device.listener->OnControlDone(ticket, result);
  }

  // Runs `make` on a worker, and then `keep` with what it made, unless that is null.
  template <typename Make, typename Keep>
  void Create(Make make, Keep keep, const std::function<void()>& undo = [] {}) const {
    device.workers.Run([=, *this]() -> Workers::Sequel {
      errno = 0;
      auto* made = make();
      if (made != nullptr) return [=, *this] { (*this)(keep(made)); };
      return [undo, *this, error = LastError()] {
        undo();
        (*this)({.error = error});
      };
    });
  }

  // `destroy` returns an errno value, or 0. What the device refuses is tried again later.
  void Destroy(std::function<int()> destroy) const;
};

void Apply(const Answer& answer, const nic::CreateQp& request);
void Apply(const Answer& answer, const nic::ModifyQp& request);
void Apply(const Answer& answer, const nic::DestroyQp& request);

}  // namespace freeflow::verbs
