// The interface of a congestion control scheme, and the schemes by name.
// docs/simulator-model.md shows how to add one.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "backends/sim/packet.h"
#include "backends/sim/settings.h"

namespace freeflow::roce {

// Each connected QP has one, for the data that it sends and for the data that it gets. This base is
// `pfc-only`: it never slows.
class CongestionControl {
 public:
  struct Path {
    double line_bits;
    Picos round_trip;  // with no queue
  };

  virtual ~CongestionControl() = default;

  // When the next packet may leave. The NIC asks again after each packet and each notice.
  virtual Picos NextSendAt() const { return {}; }
  // It may ask switches to mark the packet or to record its hops, and add to its size.
  virtual void OnSend(Packet& /*packet*/, Picos /*now*/) {}
  // The size of the notice to send back for a packet that has come, or 0. A notice takes over the
  // packet's `hops` and `stamp`.
  virtual uint32_t NoticeFor(const Packet& /*packet*/, Picos /*now*/) { return 0; }
  virtual void OnNotice(const Packet& /*notice*/, Picos /*now*/) {}
};

struct Scheme {
  std::string_view name;
  std::unique_ptr<CongestionControl> (*make)(const Settings&, const CongestionControl::Path&);
  uint32_t header_bytes = 0;  // that it adds to each packet
};

std::span<const Scheme> Schemes();

}  // namespace freeflow::roce
