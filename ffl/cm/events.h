// Turns the router's RDMA-CM events into the kernel's, and notes in each ID what they tell it.
#pragma once

#include "ffl/cm/kernel_forms.h"

namespace freeflow::ffl {

rdma_ucm_event_resp ReportCmEvent(CmLink& link, ChannelHandle channel, const abi::CmReply& reply);

// With the router gone, each ID hears once that its device has. None when all of the channel's
// have.
std::optional<rdma_ucm_event_resp> ReportRemoval(CmLink& link, ChannelHandle channel);

}  // namespace freeflow::ffl
