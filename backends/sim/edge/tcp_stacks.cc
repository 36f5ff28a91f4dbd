#include "backends/sim/edge/tcp_stacks.h"

#include <ns3/boolean.h>
#include <ns3/config.h>
#include <ns3/double.h>
#include <ns3/internet-stack-helper.h>
#include <ns3/ipv4-static-routing-helper.h>
#include <ns3/net-device-queue-interface.h>
#include <ns3/simulator.h>
#include <ns3/tcp-socket-factory.h>
#include <ns3/traffic-control-helper.h>
#include <ns3/uinteger.h>
#include <ns3/virtual-net-device.h>

#include <algorithm>
#include <map>

namespace freeflow::roce {
namespace {

using ns3::Ptr;
using ns3::Socket;

// ns-3 gives clients the ports above these.
constexpr uint16_t kFirstServerPort = 10000;
constexpr uint16_t kServerPorts = 39000;
constexpr uint32_t kSegmentsAtNic = 4;
constexpr uint16_t kIpv4Type = 0x0800;
constexpr std::byte kEcnBits{3};

void Configure(const TcpSettings& settings) {
  using ns3::Config::SetDefault;
  const ns3::TimeValue min_rto(ns3::TimeStep(settings.min_rto.count()));
  const auto variant =
      std::ranges::find(kTcpVariants, settings.congestion_control, &TcpVariant::name);
  SetDefault("ns3::TcpL4Protocol::SocketType",
             ns3::TypeIdValue(ns3::TypeId::LookupByName(variant->ns3_type)));
  SetDefault("ns3::TcpSocket::SegmentSize", ns3::UintegerValue(settings.mss));
  for (const char* name : {"ns3::TcpSocket::SndBufSize", "ns3::TcpSocket::RcvBufSize"})
    SetDefault(name, ns3::UintegerValue(settings.buffer_bytes));
  for (const char* name : {"ns3::TcpSocketBase::MinRto", "ns3::TcpSocket::ConnTimeout",
                           "ns3::RttEstimator::InitialEstimation"})
    SetDefault(name, min_rto);
  SetDefault("ns3::TcpSocket::DelAckTimeout", ns3::TimeValue(min_rto.Get() / 4));
  SetDefault("ns3::TcpSocketBase::MaxSegLifetime", ns3::DoubleValue(SecondsIn(settings.min_rto)));
  // The option counts milliseconds, in which every round trip here is 0.
  SetDefault("ns3::TcpSocketBase::Timestamp", ns3::BooleanValue(false));
}

// What the device knows of a connection.
struct Service {
  Lane lane = 0;
  bool is_cut = false;
};

class Stream final : public TcpStream {
 public:
  Stream(Clock& clock, const Ptr<Socket>& client, const Ptr<Socket>& listening, Service& service,
         Listener listener)
      : clock_(clock),
        client_(client),
        listening_(listening),
        service_(service),
        listener_(std::move(listener)) {
    listening_->Listen();
    listening_->SetAcceptCallback({}, MakeCallback(&Stream::OnAccepted, this));
    client_->SetConnectCallback(MakeCallback(&Stream::OnConnected, this),
                                MakeCallback(&Stream::OnFailed, this));
    client_->SetCloseCallbacks(MakeCallback(&Stream::OnFailed, this),
                               MakeCallback(&Stream::OnFailed, this));
    client_->SetSendCallback(MakeCallback(&Stream::OnRoom, this));
  }

  ~Stream() override {
    service_.is_cut = unreceived_ != 0;
    for (const Ptr<Socket>& socket : {client_, server_, listening_}) {
      if (!socket) continue;
      socket->SetAcceptCallback({}, {});
      socket->SetConnectCallback({}, {});
      socket->SetCloseCallbacks({}, {});
      socket->SetSendCallback({});
      socket->SetRecvCallback({});
      socket->Close();
    }
  }

  void Write(uint64_t bytes) override {
    unsent_ += bytes;
    unreceived_ += bytes;
    OnRoom(client_, 0);
  }

 private:
  // NOLINTBEGIN(performance-unnecessary-value-param): ns-3 fixes these signatures
  void OnConnected(Ptr<Socket> socket) {
    is_connected_ = true;
    OnRoom(socket, 0);
  }
  void OnRoom(Ptr<Socket> socket, uint32_t /*room*/) {
    const auto bytes = static_cast<uint32_t>(std::min<uint64_t>(unsent_, socket->GetTxAvailable()));
    if (is_connected_ && bytes != 0 && socket->Send(ns3::Create<ns3::Packet>(bytes)) > 0)
      unsent_ -= bytes;
  }
  void OnAccepted(Ptr<Socket> socket, const ns3::Address& /*from*/) {
    server_ = socket;
    server_->SetRecvCallback(MakeCallback(&Stream::OnReadable, this));
  }
  void OnReadable(Ptr<Socket> socket) {
    const Ptr<ns3::Packet> data = socket->Recv();
    if (!data) return;
    unreceived_ -= data->GetSize();
    clock_.CatchUp();
    listener_.received(data->GetSize());
  }
  void OnFailed(Ptr<Socket> /*socket*/) {
    clock_.CatchUp();
    listener_.failed();
  }
  // NOLINTEND(performance-unnecessary-value-param)

  Clock& clock_;
  Ptr<Socket> client_;
  Ptr<Socket> listening_;
  Ptr<Socket> server_;
  Service& service_;
  Listener listener_;
  bool is_connected_ = false;
  uint64_t unsent_ = 0;
  uint64_t unreceived_ = 0;
};

class Stacks final : public TcpStacks, private IpStacks {
 public:
  Stacks(Network& network, const TcpSettings& settings) : network_(network), mss_(settings.mss) {
    network.clock.JoinNs3();
    Configure(settings);
    network.ip = this;
  }

  std::unique_ptr<TcpStream> Open(Node from, Node to, Lane lane,
                                  TcpStream::Listener listener) override {
    const auto socket_at = [this](Node host) {
      return Socket::CreateSocket(StackOf(host).device->GetNode(),
                                  ns3::TcpSocketFactory::GetTypeId());
    };
    const Ptr<Socket> client = socket_at(from);
    const Ptr<Socket> listening = socket_at(to);
    const auto port =
        static_cast<uint16_t>(kFirstServerPort + StackOf(to).streams++ % kServerPorts);
    const ns3::InetSocketAddress address(ns3::Ipv4Address(AddressOf(to)), port);
    if (client->Bind() != 0 || listening->Bind(address) != 0) return nullptr;
    auto stream = std::make_unique<Stream>(network_.clock, client, listening,
                                           services_[{to, port}] = {lane}, std::move(listener));
    client->Connect(address);
    return stream;
  }

 private:
  struct Stack {
    Ptr<ns3::VirtualNetDevice> device;
    Ptr<ns3::NetDeviceQueue> queue;
    uint32_t at_nic = 0;  // segments
    uint32_t streams = 0;
  };

  Stack& StackOf(Node host) {
    Stack& stack = stacks_[host];
    if (stack.device) return stack;
    const auto node = ns3::CreateObject<ns3::Node>();
    ns3::InternetStackHelper internet;
    internet.SetIpv6StackInstall(false);
    internet.SetRoutingHelper(ns3::Ipv4StaticRoutingHelper());
    internet.Install(node);

    stack.device = ns3::CreateObject<ns3::VirtualNetDevice>();
    stack.device->SetMtu(mss_ + kTcpIpHeaderBytes);
    stack.device->SetSendCallback(MakeCallback(&Stacks::Send, this));
    const auto queues = ns3::CreateObject<ns3::NetDeviceQueueInterface>();
    stack.device->AggregateObject(queues);
    stack.queue = queues->GetTxQueue(0);
    node->AddDevice(stack.device);

    const auto ip = node->GetObject<ns3::Ipv4>();
    const uint32_t interface = ip->AddInterface(stack.device);
    ip->AddAddress(interface, {ns3::Ipv4Address(AddressOf(host)), ns3::Ipv4Mask("/8")});
    ip->SetUp(interface);
    ns3::TrafficControlHelper::Default().Install(stack.device);
    node->Initialize();
    return stack;
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): ns-3 fixes the signature
  bool Send(Ptr<ns3::Packet> segment, const ns3::Address& /*from*/, const ns3::Address& /*to*/,
            uint16_t /*protocol*/) {
    network_.clock.CatchUp();
    Packet& packet = network_.packets.Take(
        {.wire_bytes = kEthernetBytes + segment->GetSize(), .kind = Packet::Kind::kIp});
    packet.payload.resize(segment->GetSize());
    segment->CopyData(reinterpret_cast<uint8_t*>(packet.payload.data()), segment->GetSize());
    const auto field = [&](size_t at, size_t bytes) {
      uint32_t value = 0;
      for (const std::byte byte : std::span(packet.payload).subspan(at, bytes))
        value = value << 8 | static_cast<uint8_t>(byte);
      return value;
    };
    packet.from = NodeAt(field(12, 4));
    packet.to = NodeAt(field(16, 4));
    const Service& service = field(20, 2) < field(22, 2) ? services_[{packet.from, field(20, 2)}]
                                                         : services_[{packet.to, field(22, 2)}];
    if (service.is_cut) {
      network_.packets.Return(packet);
      return true;
    }
    packet.entropy = Mix(Mix(network_.seed, field(20, 4)), Mix(packet.from, packet.to));
    packet.lane = service.lane;
    packet.markable = (packet.payload[1] & kEcnBits) != std::byte{};
    Stack& stack = stacks_[packet.from];
    if (++stack.at_nic == kSegmentsAtNic) stack.queue->Stop();
    network_.PortsOf(packet.from).front()->device().SendIp(packet);
    return true;
  }

  void OnSent(Node host) override {
    Stack& stack = stacks_[host];
    if (stack.at_nic-- == kSegmentsAtNic) stack.queue->Wake();
  }

  void OnReceived(Packet& packet) override {
    if (packet.marked) packet.payload[1] |= kEcnBits;
#ifndef __clang_analyzer__  // it cannot follow ns-3's reference counts
    const Ptr<ns3::VirtualNetDevice>& device = stacks_[packet.to].device;
    // A node takes packets only in events of its own.
    ns3::Simulator::ScheduleWithContext(
        device->GetNode()->GetId(), ns3::Time(), &ns3::VirtualNetDevice::Receive, device,
        ns3::Create<ns3::Packet>(reinterpret_cast<const uint8_t*>(packet.payload.data()),
                                 packet.payload.size()),
        kIpv4Type, device->GetAddress(), device->GetAddress(), ns3::NetDevice::PACKET_HOST);
#endif
  }

  Network& network_;
  const uint32_t mss_;
  std::map<Node, Stack> stacks_;
  std::map<std::pair<Node, uint16_t>, Service> services_;  // by the server's host and port
};

}  // namespace

std::unique_ptr<TcpStacks> TcpStacks::Make(Network& network, const TcpSettings& settings) {
  return std::make_unique<Stacks>(network, settings);
}

}  // namespace freeflow::roce
