// The QP state machine: which transitions exist, and which attributes each needs and allows.
#pragma once

#include <cstdint>
#include <optional>

#include "core/abi/control.h"
#include "core/host/refusal.h"

namespace freeflow {

// Applies the attributes that `mask` picks from `change`: all of them, or none with a refusal.
Verdict ModifyAttributes(QpType type, abi::QpAttributes& attributes, uint32_t mask,
                         const abi::QpAttributes& change, const abi::Limits& limits);

}  // namespace freeflow
