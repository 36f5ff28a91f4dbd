// /dev/infiniband/uverbs0, which exists only inside this library.
#pragma once

#include <cstddef>
#include <span>

namespace freeflow::ffl {

bool IsDevicePath(const char* path);

// Returns the descriptor, or minus the error.
int OpenDevice(int flags);
// Returns an errno value, or 0.
int WriteToDevice(int fd, std::span<const std::byte> command);
// The program is about to close, or replace, a descriptor of a device or a channel.
void ReleaseDescriptor(int fd);

void DisownDevicesInChild();

}  // namespace freeflow::ffl
