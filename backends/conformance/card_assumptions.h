// What the router takes for granted of a card, and what only the card itself can show: a model does
// whatever its author believed. `freeflow doctor --nic` reports each test by its name.
#pragma once

#include "backends/conformance/contract.h"

namespace freeflow::test {

class CardAssumption : public NicContract {};

}  // namespace freeflow::test
