// A NIC with the awkward habits of hardware, on a simulated clock: posts and completions take
// microseconds, control requests take milliseconds and finish out of order, and receives must be
// posted before their message comes. The soft NIC underneath supplies the transport.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>

#include "backends/soft/fabric.h"
#include "core/nic/nic.h"

namespace freeflow::test {

class FakeNic final : public nic::Nic, private nic::Listener {
 public:
  FakeNic(soft::Fabric& fabric, uint32_t port, uint64_t seed);

  const nic::Capabilities& capabilities() const override { return capabilities_; }
  void Start(nic::Listener& listener) override;
  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override;
  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override;
  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override;
  void PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) override;
  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override;
  bool HasRoomForDatagrams() const override { return posts_.size() < 4; }
  Time Poll(Time now) override;

  // Before it is started.
  nic::Capabilities& changeable_capabilities() { return capabilities_; }
  void RefuseNextControl(int error) { refusal_ = error; }
  // Every key and QP number that the core has handed to the data path.
  const std::set<uint32_t>& numbers_seen() const { return numbers_seen_; }
  // Of all kinds.
  int live_objects() const { return live_objects_; }

 private:
  using Line = std::deque<std::pair<Time, std::function<void()>>>;

  void OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) override;
  void OnCompletions(std::span<const nic::Completion> completions) override;
  void OnQpFailed(nic::QpTag tag, AsyncEvent cause) override;
  void OnReceiveNeeded(nic::QpTag /*tag*/) override {}
  void OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) override;

  template <typename Request>
  void NoteNumbers(uint32_t queue, std::span<const Request> requests);
  void Delay(Line& line, std::function<void()> action);
  void RunDue(Line& line) const;

  std::unique_ptr<nic::Nic> inner_;
  nic::Capabilities capabilities_;
  nic::Listener* listener_ = nullptr;
  std::mt19937_64 random_;
  Time now_{};
  Line posts_;
  Line reports_;
  std::multimap<Time, std::pair<nic::Ticket, nic::ControlRequest>> controls_;
  int refusal_ = 0;
  std::set<uint32_t> numbers_seen_;
  int live_objects_ = 0;
};

}  // namespace freeflow::test
