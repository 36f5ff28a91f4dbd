// Between the frames about shares of bottlenecks and the core's messages.
#pragma once

#include "core/host/peer_message.h"
#include "ffr/peers/wire.pb.h"

namespace freeflow::router {

void PutShare(const IngressLimit& from, wire::IngressLimit& to);
void PutShare(const peer::Claim& from, wire::Claim& to);
void PutShare(const peer::Allowance& from, wire::Allowance& to);

IngressLimit GetShare(const wire::IngressLimit& from);
peer::Claim GetShare(const wire::Claim& from);
peer::Allowance GetShare(const wire::Allowance& from);

}  // namespace freeflow::router
