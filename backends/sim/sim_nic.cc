#include "backends/sim/sim_nic.h"

#include <algorithm>
#include <bit>

#include "backends/sim/control.h"
#include "backends/sim/requester.h"
#include "backends/sim/responder.h"
#include "backends/sim/transmitter.h"

namespace freeflow::roce {

NicState::NicState(Network& network, Node host, NicHooks hooks)
    : network(network),
      settings(network.settings),
      host(host),
      hooks(std::move(hooks)),
      pacer(network.clock, [this] { RunPacer(*this); }),
      timeout(network.clock, [this] { RunTimeouts(*this); }) {
  for (Port* port : network.PortsOf(host)) uplinks.push_back({port});
}

namespace {

class SimNic final : public nic::Nic, private Device {
 public:
  SimNic(Network& network, Node host, NicHooks hooks) : state_(network, host, std::move(hooks)) {
    const uint32_t mtu = network.settings.mtu;
    capabilities_ = {.address = AddressAt(host),
                     .max_queue_depth = 32768,
                     .max_sges = kMaxSges,
                     .max_inline_bytes = 1024,
                     .max_message_bytes = 1U << 31,
                     .max_reads_in_flight = kMaxFetches};
    const uint32_t header_bytes =
        network.settings.framing.packet_bytes + network.settings.scheme->header_bytes;
    for (const Uplink& uplink : state_.uplinks) {
      capabilities_.line_bits += uplink.port->link().bits * mtu / (mtu + header_bytes);
      uplink.port->Attach(this);
    }
  }

  ~SimNic() override {
    for (const Uplink& uplink : state_.uplinks) uplink.port->Attach(nullptr);
  }

  const nic::Capabilities& capabilities() const override { return capabilities_; }
  void Start(nic::Listener& listener) override { listener_ = &listener; }

  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
    controls_.push_back({TimeOf(state_.now() + state_.settings.control_delay), ticket, request});
  }

  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
    QueuePair& qp = *state_.FindQp(qpn);
    for (const nic::SendRequest& request : requests) PostSend(state_, qp, request);
    Settle(state_, qp);
  }

  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
    QueuePair& qp = *state_.FindQp(qpn);
    for (const nic::ReceiveRequest& request : requests) qp.responder.receives.Push(request);
    if (qp.state == QpState::kError) FlushReceives(state_, qp);
  }

  void PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) override {
    SharedQueue& queue = **state_.srqs.Find(Raw(srq));
    for (const nic::ReceiveRequest& request : requests) queue.receives.Push(request);
  }

  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
    const std::optional<Node> host = HostAt(state_, to);
    if (host && state_.waiting_datagrams < kMostDatagrams) SendDatagram(state_, *host, datagram);
  }
  bool HasRoomForDatagrams() const override { return state_.waiting_datagrams < kRoomForDatagrams; }

  Time Poll(Time now) override {
    Report();
    for (size_t left = controls_.size(); left != 0 && controls_.front().due <= now; --left) {
      const Control control = controls_.front();
      controls_.pop_front();
      const nic::ControlResult result = RunControl(state_, control.request);
      Report();
      listener_->OnControlDone(control.ticket, result);
    }
    if (!state_.completions.empty()) return now;
    return controls_.empty() ? kNever : controls_.front().due;
  }

 private:
  // One send to a multicast group can go far past HasRoomForDatagrams().
  static constexpr uint32_t kMostDatagrams = 4096;

  struct Control {
    Time due;
    nic::Ticket ticket;
    nic::ControlRequest request;
  };

  nic::Address AddressAt(Node host) const {
    return {.gid = Gid::FromIpv4(AddressOf(host)),
            .mtu = static_cast<uint8_t>(
                std::bit_width(std::clamp(state_.settings.mtu, 256U, 4096U)) - 8)};
  }

  void Report() {
    while (!state_.completions.empty()) {
      reported_.swap(state_.completions);
      listener_->OnCompletions(reported_);
      reported_.clear();
    }
    for (const auto& [tag, cause] : std::exchange(state_.failures, {}))
      listener_->OnQpFailed(tag, cause);
    while (!state_.datagrams.empty()) {
      Packet& packet = state_.datagrams.Pop();
      listener_->OnDatagram(AddressAt(packet.from), packet.payload);
      state_.network.packets.Return(packet);
    }
    if (std::exchange(reported_up_, up_) != up_) listener_->OnPortChanged(up_);
  }

  void Receive(Packet& packet, Port& /*port*/) override {
    Network& network = state_.network;
    if (packet.to != state_.host) return network.Drop(packet, DropCause::kNoRoute);
    network.counters.delivered_bytes += packet.wire_bytes;
    network.counters.data_packets += packet.IsData() || packet.kind >= Packet::Kind::kDatagram;
    if (packet.kind == Packet::Kind::kDatagram) {
      state_.datagrams.Push(packet);
      return state_.hooks.wake();
    }
    if (packet.kind == Packet::Kind::kIp) {
      network.ip->OnReceived(packet);
    } else if (QueuePair* qp = state_.FindQp(packet.to_qpn);
               qp != nullptr && qp->IsConnected() && qp->header.to == packet.from &&
               qp->header.to_qpn == packet.from_qpn && qp->header.type == packet.type) {
      if (packet.IsData()) return OnData(*qp, packet);
      OnControl(*qp, packet);
    }
    network.packets.Return(packet);
  }

  void OnControl(QueuePair& qp, const Packet& packet) {
    const Picos next_send_at = qp.throttle->next_send_at();
    if (packet.is_echo) qp.throttle->OnEcho(packet);
    if (packet.kind == Packet::Kind::kCnp) qp.throttle->OnCnp();
    if (packet.kind < Packet::Kind::kEcho) OnAnswer(state_, qp, packet);
    if (qp.throttle->next_send_at() < next_send_at) Offer(state_, qp);
  }

  // The packet goes back as its own echo or CNP, if it needs one.
  void OnData(QueuePair& qp, Packet& packet) {
    packet.kind == Packet::Kind::kRequest ? OnRequest(state_, qp, packet)
                                          : OnAnswer(state_, qp, packet);
    const bool reports_mark = packet.marked && qp.throttle->ReportsMark();
    if (!state_.echoes_packets && !reports_mark) return state_.network.packets.Return(packet);
    PacketHeader reply = qp.header;
    if (state_.echoes_packets) {
      reply.kind =
          std::exchange(qp.responder.owes_ack, false) ? Packet::Kind::kAck : Packet::Kind::kEcho;
      reply.wire_bytes = state_.ControlBytes(state_.settings.scheme->header_bytes);
      reply.is_echo = true;
      reply.echoes_mark = reports_mark;
      reply.psn = qp.responder.expected_psn;
      reply.length = packet.length;
      reply.sequence = packet.sequence;
      reply.sent_at = packet.sent_at;
    } else {
      reply.kind = Packet::Kind::kCnp;
      reply.wire_bytes = state_.settings.framing.packet_bytes + kCnpBytes;
    }
    static_cast<PacketHeader&>(packet) = reply;
    SendControl(state_, qp, packet);
  }

  void SendIp(Packet& packet) override { SendPlain(state_, packet); }

  void Serve(Port& port) override { ServeUplink(state_, state_.uplinks[port.number()]); }

  void OnLinkChanged(Port& /*port*/) override {
    up_ = std::ranges::any_of(state_.uplinks, [](const Uplink& one) { return one.port->up(); });
    state_.hooks.wake();
  }

  NicState state_;
  nic::Capabilities capabilities_;
  nic::Listener* listener_ = nullptr;
  std::deque<Control> controls_;
  std::vector<nic::Completion> reported_;
  bool up_ = true;
  bool reported_up_ = true;
};

}  // namespace

std::unique_ptr<nic::Nic> MakeNic(Network& network, Node host, NicHooks hooks) {
  return std::make_unique<SimNic>(network, host, std::move(hooks));
}

}  // namespace freeflow::roce
