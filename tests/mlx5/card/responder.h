// A QP's receiving side.
#pragma once

#include "tests/mlx5/card/wire.h"

namespace freeflow::model {

// Whether the packet's addresses, partition and transport are those of the QP.
bool Accepts(const Qp& qp, const Header& header);
void OnRequest(Wire& wire, Qp& qp, const Packet& request);

}  // namespace freeflow::model
