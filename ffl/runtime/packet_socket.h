// SOCK_SEQPACKET sockets that carry descriptors. Each function returns an errno value, or 0.
#pragma once

#include <sys/uio.h>

#include <span>
#include <vector>

#include "ffl/runtime/descriptors.h"

namespace freeflow::ffl {

int ConnectIn(const char* folder, const char* name, PrivateFd& socket);
// With at most abi::kMaxFiles descriptors.
int SendPacket(int socket, std::span<iovec> parts, std::span<const int> descriptors = {});
// The caller owns the descriptors. EIO if the other end has hung up.
int ReceivePacket(int socket, iovec data, std::vector<int>& descriptors);

}  // namespace freeflow::ffl
