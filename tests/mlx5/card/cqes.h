// Writes the CQEs that the provider reads (its cq.c). Every field that is not set is poisoned.
#pragma once

#include "tests/mlx5/card/objects.h"

namespace freeflow::model {

inline constexpr size_t kMaxScatteredToCqe = 32;

// A syndrome of 0 is success.
void CompleteSend(Qp& qp, const Send& send, uint8_t syndrome);
void FailReceive(Qp& qp, const Receive& receive, uint8_t syndrome);
// The provider copies `scattered` from the CQE to the receive's addresses, as they stand.
void CompleteReceive(Qp& qp, const Receive& receive, const Header& message, uint32_t length,
                     std::span<const std::byte> scattered = {});

// `doorbell` is what mlx5_arm_cq() writes to the doorbell page.
void Arm(Context& context, uint64_t doorbell);

// Moves the QP to Error, and flushes it.
void FailQp(Qp& qp);
// Of a QP in Error, what has been posted since.
void Flush(Qp& qp);

}  // namespace freeflow::model
