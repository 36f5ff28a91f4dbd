// /dev/infiniband/rdma_cm, which exists only inside this library. Each time that it is opened gives
// an event channel: a socket that is readable while events wait (core/abi/cm_control.h).
#pragma once

#include <cstddef>
#include <span>

namespace freeflow::ffl {

bool IsCmPath(const char* path);

// Returns the descriptor, or minus the error.
int OpenCmChannel(int flags);
// Returns an errno value, or 0.
int WriteToCmChannel(int fd, std::span<const std::byte> command);
// The program is about to close, or replace, the descriptor.
void ReleaseCmChannel(int fd);

void DisownCmChannelsInChild();

}  // namespace freeflow::ffl
