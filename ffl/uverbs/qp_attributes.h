// QP attributes, between the kernel's structures and the control protocol's.
#pragma once

#include <rdma/ib_user_verbs.h>

#include "core/abi/control.h"

namespace freeflow::ffl {

abi::QpAttributes FromKernel(const ib_uverbs_modify_qp& request);
void ToKernel(const abi::QpAttributes& attributes, ib_uverbs_query_qp_resp& response);

}  // namespace freeflow::ffl
