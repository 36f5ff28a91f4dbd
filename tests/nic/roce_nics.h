// Two hosts on the simulated fabric, for a test that has a clock of its own.
#pragma once

#include <algorithm>
#include <memory>

#include "backends/sim/sim_nic.h"

namespace freeflow::test {

class RoceNics {
 public:
  // Two switches lie between them. The first host has two links, and the rest is slower.
  explicit RoceNics(uint32_t seed, double loss = 0, roce::Settings settings = {})
      : network({{false, false, true, true},
                 {{0, 2, 100'000'000'000, kDelay},
                  {0, 2, 100'000'000'000, kDelay},
                  {2, 3, 25'000'000'000, kDelay, loss},
                  {3, 1, 40'000'000'000, kDelay}}},
                ForTests(std::move(settings)), seed) {}

  // Its Poll() brings the fabric's clock up to the caller's.
  std::unique_ptr<nic::Nic> MakeNic(uint32_t host, std::function<void()> wake) {
    return std::make_unique<Driven>(network, roce::MakeNic(network, host, {std::move(wake)}));
  }

  roce::Network network;

 private:
  static constexpr Duration kDelay = std::chrono::microseconds(1);

  static roce::Settings ForTests(roce::Settings settings) {
    settings.mtu = 1024;
    settings.carries_bytes = true;
    settings.control_delay = std::chrono::microseconds(100);
    settings.buffer_bytes = 2'000'000;
    return settings;
  }

  class Driven final : public nic::Nic {
   public:
    Driven(roce::Network& network, std::unique_ptr<nic::Nic> inner)
        : network_(network), inner_(std::move(inner)) {}

    const nic::Capabilities& capabilities() const override { return inner_->capabilities(); }
    void Start(nic::Listener& listener) override { inner_->Start(listener); }
    void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
      inner_->Submit(ticket, request);
    }
    void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
      inner_->PostSends(qpn, requests);
    }
    void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
      inner_->PostReceives(qpn, requests);
    }
    void PostSharedReceives(PhysicalSrq srq,
                            std::span<const nic::ReceiveRequest> requests) override {
      inner_->PostSharedReceives(srq, requests);
    }
    void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
      inner_->PostDatagram(to, datagram);
    }
    bool HasRoomForDatagrams() const override { return inner_->HasRoomForDatagrams(); }

    // The clock does not tell when its next event is, so this looks less often as the fabric stays
    // quiet.
    Time Poll(Time now) override {
      network_.clock.RunUntil(now);
      const uint64_t sent = network_.counters.sent_bytes;
      if (std::exchange(sent_, sent) != sent) last_send_ = now;
      const Time next = inner_->Poll(now);
      const Duration step = std::clamp<Duration>((now - last_send_) / 4, kDelay, 100 * kDelay);
      return network_.clock.idle() ? next : std::min(next, now + step);
    }

   private:
    roce::Network& network_;
    std::unique_ptr<nic::Nic> inner_;
    uint64_t sent_ = 0;
    Time last_send_{};
  };
};

}  // namespace freeflow::test
