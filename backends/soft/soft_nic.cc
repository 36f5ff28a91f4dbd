#include "backends/soft/soft_nic.h"

#include <algorithm>
#include <cassert>

#include "backends/soft/control.h"
#include "backends/soft/port_state.h"
#include "backends/soft/requester.h"
#include "backends/soft/responder.h"
#include "backends/soft/wire_requester.h"
#include "core/nic/looped_datagrams.h"

namespace freeflow::soft {
namespace {

constexpr size_t kRunsPerPoll = 64;

class SoftNic final : public NetworkNic {
 public:
  SoftNic(Fabric& fabric, uint32_t port, const nic::Address& address)
      : port_{fabric,
              port,
              {.address = address,
               .max_queue_depth = 32768,
               .max_sges = kMaxSges,
               .max_inline_bytes = 1024,
               .max_message_bytes = kMaxMessageBytes,
               .max_reads_in_flight = 128,
               .asks_for_receives = true,
               .binds_unconnected = true,
               .takes_chunks = true,
               .takes_relayed_memory = true}} {}

  const nic::Capabilities& capabilities() const override { return port_.capabilities; }
  void Start(nic::Listener& listener) override { port_.listener = &listener; }

  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
    port_.controls.push_back({ticket, request});
  }

  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
    soft::PostSends(port_, Get(qpn), requests);
  }

  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
    QueuePair& qp = Get(qpn);
    for (const nic::ReceiveRequest& request : requests) qp.receives.Push(request);
    if (qp.state == QpState::kError) port_.MakeRunnable(qp);
    if (std::exchange(qp.starved, false)) TellPeerOfReceive(qp);
  }

  void PostSharedReceives(PhysicalSrq number,
                          std::span<const nic::ReceiveRequest> requests) override {
    SharedQueue& srq = *port_.FindSrq(number);
    for (const nic::ReceiveRequest& request : requests) srq.receives.Push(request);
    for (const PhysicalQpn qpn : srq.starved) TellPeerOfReceive(Get(qpn));
    srq.starved.clear();
  }

  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
    const std::optional<uint32_t> port = port_.PortAt(to);
    if (port == port_.port) {
      looped_.Push(datagram);
    } else if (port) {
      port_.fabric.Send(*port, {.kind = Mail::Kind::kDatagram,
                                .from = port_.port,
                                .datagram = {datagram.begin(), datagram.end()}});
    } else {
      PostWireDatagram(port_, to, datagram);
    }
  }

  bool HasRoomForDatagrams() const override { return WiresHaveRoom(port_); }

  void Attach(const nic::Address& peer, Stream* stream) override {
    AttachStream(port_, peer, stream);
  }

  void OnReady(const nic::Address& peer) override {
    const auto found = port_.wires.find(peer);
    if (found == port_.wires.end() || found->second.channel.stream == nullptr) return;
    found->second.channel.readable = true;
    found->second.channel.full = false;
    Activate(port_, found->second);
  }

  Time Poll(Time now) override {
    port_.now = now;
    if (port_.fabric.HasMail(port_.port)) OpenMail();
    if (!port_.relayed_qps.empty()) ResumeRelayed();
    if (!port_.active_wires.empty()) ReadWires(port_);
    if (now >= port_.next_silence_check) CheckSilentWires(port_);
    while (!port_.timers.empty() && port_.timers.begin()->first <= now) {
      OnRetryTimer(port_, Get(port_.timers.begin()->second));
    }
    if (!port_.runnable.empty()) RunQueuePairs();
    for (const Control& control : port_.controls) RunControl(port_, control);
    port_.controls.clear();
    // First, since a program should not wait for its completions while a stream is written.
    TellListener();
    const Time wires_next = port_.active_wires.empty() ? kNever : WriteWires(port_);

    if (!port_.runnable.empty() || !port_.controls.empty() || !port_.completions.empty() ||
        !port_.failures.empty() || !looped_.empty()) {
      return now;
    }
    return std::min({wires_next, port_.next_silence_check,
                     port_.timers.empty() ? kNever : port_.timers.begin()->first});
  }

 private:
  QueuePair& Get(PhysicalQpn qpn) {
    QueuePair* qp = port_.FindQp(qpn);
    assert(qp != nullptr);
    return *qp;
  }

  void TellPeerOfReceive(const QueuePair& qp) {
    const Mail mail{Mail::Kind::kReceivePosted, qp.settings.peer_qpn, nullptr};
    if (qp.peer_port == port_.port) {
      Open(mail);
    } else if (qp.peer_port) {
      port_.fabric.Send(*qp.peer_port, mail);
    } else if (Wire* wire = qp.remote.wire; wire != nullptr && wire->channel.stream != nullptr) {
      wire->channel.Put({.kind = Frame::Kind::kReceivePosted, .to = mail.qpn, .from = qp.qpn});
      Activate(port_, *wire);
    }
  }

  void Open(const Mail& mail) {
    switch (mail.kind) {
      case Mail::Kind::kRequest:
        RespondToParcel(port_, *mail.parcel);
        port_.fabric.Send(mail.parcel->home,
                          {Mail::Kind::kResult, mail.parcel->sender.qpn, mail.parcel});
        break;
      case Mail::Kind::kResult:
        OnParcelBack(port_, Get(mail.qpn));
        ReleaseHeldControls(port_, Get(mail.qpn));
        break;
      case Mail::Kind::kReceivePosted:
        if (QueuePair* qp = port_.FindQp(mail.qpn)) OnPeerPostedReceive(port_, *qp);
        break;
      case Mail::Kind::kDatagram:
        port_.listener->OnDatagram(port_.fabric.AddressAt(mail.from), mail.datagram);
        break;
    }
  }

  void OpenMail() {
    port_.fabric.Collect(port_.port, mail_);
    for (const Mail& mail : mail_) Open(mail);
    mail_.clear();
  }

  void ResumeRelayed() {
    for (const PhysicalQpn qpn : std::exchange(port_.relayed_qps, {})) {
      QueuePair* qp = port_.FindQp(qpn);
      if (qp == nullptr) continue;
      if (qp->staged_response && !IsInFlight(qp->staged_response)) TellPeerOfReceive(*qp);
      port_.MakeRunnable(*qp);
      ReleaseHeldControls(port_, *qp);
    }
  }

  // In turn: a QP with more to do goes to the back.
  void RunQueuePairs() {
    const size_t most = std::min(port_.runnable.size(), kRunsPerPoll);
    size_t count = 0;
    for (uint64_t bytes = 0; count < most && bytes < kSliceBytes; ++count) {
      QueuePair* qp = port_.FindQp(port_.runnable[count]);
      if (qp == nullptr) continue;
      qp->runnable = false;
      bytes += Run(port_, *qp);
    }
    port_.runnable.erase(port_.runnable.begin(),
                         port_.runnable.begin() + static_cast<ptrdiff_t>(count));
  }

  // The listener may post, which adds to the lists that it is being told from.
  void TellListener() {
    looped_.Deliver(port_.capabilities.address, *port_.listener);
    if (!port_.completions.empty()) {
      completions_.swap(port_.completions);
      port_.listener->OnCompletions(completions_);
      completions_.clear();
    }
    if (!port_.failures.empty()) {
      for (const auto& [tag, cause] : std::exchange(port_.failures, {})) {
        port_.listener->OnQpFailed(tag, cause);
      }
    }
    for (const auto& [ticket, result] : port_.results) {
      port_.listener->OnControlDone(ticket, result);
    }
    port_.results.clear();
  }

  PortState port_;
  std::vector<Mail> mail_;
  nic::LoopedDatagrams looped_;
  std::vector<nic::Completion> completions_;
};

}  // namespace

std::unique_ptr<nic::Nic> MakeNic(Fabric& fabric, uint32_t port) {
  return std::make_unique<SoftNic>(fabric, port, Fabric::AddressOf(port));
}

std::unique_ptr<NetworkNic> MakeNetworkNic(Fabric& fabric, uint32_t port,
                                           const nic::Address& address) {
  fabric.SetAddress(port, address);
  return std::make_unique<SoftNic>(fabric, port, address);
}

}  // namespace freeflow::soft
