// A NIC in user space: one copy between containers of one host, and a stream to each other host. It
// needs no root, module or hardware, and locks no memory. fabric.h says how the NICs of several
// shards work together, and frame.h how those of two hosts do.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/soft/fabric.h"
#include "backends/soft/stream.h"
#include "core/nic/nic.h"

namespace freeflow::soft {

// Call these on the shard's thread, between polls, and poll afterwards.
class NetworkNic : public nic::Nic {
 public:
  // From now on this stream leads to that NIC, or none does if it is null. The caller has made sure
  // of who is at its other end. Whatever was in the last stream is neither lost nor repeated,
  // except that datagrams are lost.
  virtual void Attach(const nic::Address& peer, Stream* stream) = 0;
  // That stream has bytes to read, or room to write.
  virtual void OnReady(const nic::Address& peer) = 0;
};

// The NIC at one port of `fabric`, which outlives it. Stop every port's thread before destroying
// any NIC that still has QPs.
std::unique_ptr<nic::Nic> MakeNic(Fabric& fabric, uint32_t port);

// The same for a NIC that other hosts know by `address`, which no NIC has had before.
std::unique_ptr<NetworkNic> MakeNetworkNic(Fabric& fabric, uint32_t port,
                                           const nic::Address& address);

}  // namespace freeflow::soft
