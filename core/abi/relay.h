// The relay: how the router reaches memory that it cannot map. A thread of the library makes each
// access on its behalf, so a page fault there delays nobody else.
//
// The relay is a SOCK_SEQPACKET socket. The router sends a RelayRequest, followed in the same
// packet by the bytes of a write. The library answers with a RelayReply, followed by the bytes of a
// read or an atomic's old value if it has succeeded. One request is open at a time.
#pragma once

#include <cstdint>

namespace freeflow::abi {

inline constexpr uint32_t kMaxRelayBytes = 64 * 1024;

// The library's name for a relayed region.
enum class RelayedId : uint32_t {};

enum class RelayOperation : uint32_t { kRead, kWrite, kFetchAndAdd, kCompareAndSwap, kAtomicWrite };

struct RelayRequest {
  RelayOperation operation;
  RelayedId region;
  uint64_t offset;  // from the region's first byte
  uint64_t length;
  uint64_t compare_or_add;  // or the value of an atomic write
  uint64_t swap;
};

struct RelayReply {
  int32_t error;  // an errno value
};

}  // namespace freeflow::abi
