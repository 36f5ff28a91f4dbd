// /dev/infiniband/uverbs0 and the like, one for each rail, which exist only inside this library.
#pragma once

#include <rdma/ib_user_verbs.h>

#include <cstddef>
#include <optional>
#include <span>

#include "core/types/ids.h"

namespace freeflow::ffl {

// None unless the path is that of one of the container's devices.
std::optional<RailId> RailOfPath(const char* path);

// Returns the descriptor, or minus the error.
int OpenDevice(RailId rail, int flags);
// Returns an errno value, or 0.
int WriteToDevice(int fd, std::span<const std::byte> command);
int RegisterDmaBuf(int fd, const ib_uverbs_reg_mr& request, int dma_buf,
                   ib_uverbs_reg_mr_resp& response);
// The same for ibv_rereg_mr(). The region gets a new handle.
int ReregisterMemory(int fd, RegionHandle region, int flags, const ib_uverbs_reg_mr& changes,
                     ib_uverbs_reg_mr_resp& response);
// The program is about to close, or replace, a descriptor of a device or a channel.
void ReleaseDescriptor(int fd);

void DisownDevicesInChild();

}  // namespace freeflow::ffl
