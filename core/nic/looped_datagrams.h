// For a NIC: the datagrams that its port has sent to itself, until its next poll.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/nic/nic.h"

namespace freeflow::nic {

class LoopedDatagrams {
 public:
  bool empty() const { return count_ == 0; }

  void Push(std::span<const std::byte> datagram) {
    if (count_ == buffers_.size()) buffers_.emplace_back();
    buffers_[count_++].assign(datagram.begin(), datagram.end());
  }

  // Also those that the listener posts meanwhile.
  void Deliver(const Address& port, Listener& listener) {
    for (size_t i = 0; i < count_; ++i) listener.OnDatagram(port, buffers_[i]);
    count_ = 0;
  }

 private:
  std::vector<std::vector<std::byte>> buffers_;  // kept for the next ones
  size_t count_ = 0;
};

}  // namespace freeflow::nic
