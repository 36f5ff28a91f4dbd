// A NIC whose port has a speed, on the simulated clock. As on hardware, it cannot move part of a
// message. The soft NIC underneath carries out each request once the line has had time for it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "backends/soft/soft_nic.h"
#include "tests/sim/cluster.h"

namespace freeflow::test {

class LineNic final : public nic::Nic {
 public:
  static constexpr uint64_t kLineBits = 100'000'000'000;

  enum class Order : uint8_t {
    kQpsInTurn,  // a packet each, which favours whoever has many QPs
    kAsPosted,   // which makes a small message wait behind all others
  };

  LineNic(soft::Fabric& fabric, uint32_t port, Order order)
      : inner_(soft::MakeNic(fabric, port)), capabilities_(inner_->capabilities()), order_(order) {
    capabilities_.takes_chunks = false;
    capabilities_.line_bits = kLineBits;
  }

  const nic::Capabilities& capabilities() const override { return capabilities_; }
  void Start(nic::Listener& listener) override { inner_->Start(listener); }

  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
    while (!turns_.empty() && (std::holds_alternative<nic::DestroyQp>(request) || Stops(request)))
      SendPacket();
    inner_->Submit(ticket, request);
  }

  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
    idle_ = idle_ || turns_.empty();
    const PhysicalQpn queue = order_ == Order::kQpsInTurn ? qpn : PhysicalQpn{};
    if (queues_[queue].empty()) turns_.push_back(queue);
    for (const nic::SendRequest& request : requests) {
      queues_[queue].push_back(
          {qpn, request, {request.sges, request.sges + request.sge_count}, request.length});
    }
  }

  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
    inner_->PostReceives(qpn, requests);
  }
  void PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) override {
    inner_->PostSharedReceives(srq, requests);
  }
  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
    inner_->PostDatagram(to, datagram);
  }

  Time Poll(Time now) override {
    if (std::exchange(idle_, false)) line_free_ = now;
    while (!turns_.empty() && line_free_ + NextPacketTime() <= now) {
      line_free_ += NextPacketTime();
      SendPacket();
    }
    const Time next = inner_->Poll(now);
    if (turns_.empty()) return next;
    return std::min(next, std::chrono::ceil<Duration>(line_free_ + NextPacketTime()));
  }

 private:
  using Picoseconds = std::chrono::duration<int64_t, std::pico>;
  static constexpr uint32_t kPacketBytes = 4096;

  struct Waiting {
    PhysicalQpn qpn;
    nic::SendRequest request;
    std::vector<nic::Sge> sges;
    uint32_t unsent_bytes;
  };

  static bool Stops(const nic::ControlRequest& request) {
    const auto* change = std::get_if<nic::ModifyQp>(&request);
    return change != nullptr &&
           (change->state == QpState::kReset || change->state == QpState::kError);
  }

  Picoseconds NextPacketTime() {
    const uint32_t bytes = std::min(queues_[turns_.front()].front().unsent_bytes, kPacketBytes);
    return Picoseconds(bytes * (8'000'000'000'000 / kLineBits));
  }

  void SendPacket() {
    std::deque<Waiting>& queue = queues_[turns_.front()];
    Waiting& first = queue.front();
    first.unsent_bytes -= std::min(first.unsent_bytes, kPacketBytes);
    if (first.unsent_bytes == 0) {
      first.request.sges = first.sges.data();
      inner_->PostSends(first.qpn, std::span(&first.request, 1));
      queue.pop_front();
    }
    if (!queue.empty()) turns_.push_back(turns_.front());
    turns_.pop_front();
  }

  std::unique_ptr<nic::Nic> inner_;
  nic::Capabilities capabilities_;
  Order order_;
  std::map<PhysicalQpn, std::deque<Waiting>> queues_;
  std::deque<PhysicalQpn> turns_;
  bool idle_ = false;  // since the last poll
  Picoseconds line_free_{};
};

inline Cluster::MakeNic LineNics(LineNic::Order order = LineNic::Order::kQpsInTurn) {
  return [order](soft::Fabric& fabric, uint32_t port) {
    return std::make_unique<LineNic>(fabric, port, order);
  };
}

}  // namespace freeflow::test
