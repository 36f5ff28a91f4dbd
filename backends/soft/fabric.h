// Joins the soft NICs of one router's shards. It is the only state that their threads share.
//
// The responder's shard makes every copy, so a NIC's regions and receive queues are touched by its
// own thread alone. The requester checks its own keys first and lends the buffers in a Parcel.
// Whatever would end that loan (deregistration, reset, error, destruction) waits for its return.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/soft/transfer.h"

namespace freeflow::soft {

struct Mail {
  enum class Kind : uint8_t {
    kRequest,
    kResult,
    kReceivePosted,  // `qpn` need not wait out its timer
    kDatagram,
  };
  Kind kind;
  PhysicalQpn qpn;  // at the port that gets the mail
  std::shared_ptr<Parcel> parcel;
  uint32_t from = 0;  // the port that sent the datagram
  std::vector<std::byte> datagram;
};

class Fabric {
 public:
  // One port for each entry. An entry wakes that port's thread, and is called from any thread.
  explicit Fabric(std::vector<std::function<void()>> wakers);

  // What a port has until it is given an address on a network, which must be before any is polled.
  static nic::Address AddressOf(uint32_t port);
  void SetAddress(uint32_t port, const nic::Address& address) { ports_[port]->address = address; }
  const nic::Address& AddressAt(uint32_t port) const { return ports_[port]->address; }
  std::optional<uint32_t> PortAt(const nic::Address& address) const;

  // A port with this much unread mail gets no more datagrams.
  static constexpr size_t kMaxUnreadDatagrams = 16384;

  void Send(uint32_t port, Mail mail);
  void Wake(uint32_t port) const { ports_[port]->wake(); }
  bool HasMail(uint32_t port) const {
    return ports_[port]->has_mail.load(std::memory_order_relaxed);
  }
  // Swaps the port's mail into `mail`, which is empty.
  void Collect(uint32_t port, std::vector<Mail>& mail);

 private:
  struct Port {
    nic::Address address;
    std::function<void()> wake;
    std::atomic<bool> has_mail{false};
    std::mutex mutex;
    std::vector<Mail> mail;
  };

  std::vector<std::unique_ptr<Port>> ports_;
};

}  // namespace freeflow::soft
