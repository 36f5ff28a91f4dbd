// Applies a congestion control scheme to one QP: it tells the scheme what happens, and works out
// from the scheme's rate and window when the next packet may leave.
#pragma once

#include <functional>
#include <memory>

#include "backends/sim/fabric/network.h"

namespace freeflow::roce {

class Throttle {
 public:
  // `on_timer` is called after the scheme's timer has run.
  Throttle(Network& network, const congestion::Path& path, std::function<void()> on_timer);

  Picos next_send_at() const { return next_send_at_; }

  // It adds the scheme's header, and what the ACK will echo.
  void OnSend(Packet& packet);
  void OnEcho(const Packet& echo);
  void OnCnp();
  void OnLoss(congestion::Loss loss);
  // At the receiver, for a marked packet.
  bool ReportsMark();

 private:
  void Follow();

  Picos next_send_at_{};
  Clock& clock_;
  const congestion::Scheme& scheme_;
  const congestion::Path path_;
  const std::unique_ptr<congestion::Control> control_;
  Picos paced_until_{};
  uint64_t sent_ = 0;  // payload
  uint64_t echoed_ = 0;
  std::function<void()> on_timer_;
  std::unique_ptr<Alarm> timer_;  // few schemes need one
};

}  // namespace freeflow::roce
