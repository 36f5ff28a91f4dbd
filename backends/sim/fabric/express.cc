#include "backends/sim/fabric/express.h"

#include "backends/sim/fabric/network.h"

namespace freeflow::roce {

void Express::Send(Packet& packet) {
  if (std::exchange(routes_version_, network_.routes.version()) != routes_version_)
    path_ = network_.PathOf(packet.from, packet.to, packet.entropy);
  network_.counters.sent_bytes += packet.wire_bytes;
  if (path_.empty()) return network_.Drop(packet, DropCause::kNoRoute);
  Picos at = network_.clock.now();
  for (Port* port : path_) {
    if (!port->Overtake(packet, at)) return;
  }
  last_arrival_ = std::max(last_arrival_, at);
  path_.back()->peer().Expect(packet, last_arrival_);
}

}  // namespace freeflow::roce
