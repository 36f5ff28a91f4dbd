// How the library gets a descriptor for a SysV segment, which only a privileged process can open.
//
// It connects to a SOCK_SEQPACKET socket and sends one SegmentRequest, with a descriptor of its IPC
// namespace. The answer is a SegmentReply, with the segment's descriptor unless it has an error.
#pragma once

#include <cstdint>

namespace freeflow::abi {

// In the container's folder under `freeflow run`, and beside that folder in an engine's container.
inline constexpr const char* kSegmentSocketName = "segments";

struct SegmentRequest {
  int32_t id;
  uint32_t writable;
};

struct SegmentReply {
  int32_t error;  // an errno value
};

}  // namespace freeflow::abi
