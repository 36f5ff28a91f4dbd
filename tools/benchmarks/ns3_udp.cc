// The simulator's peer: stock ns-3 forwards UDP on the same fat tree, from as many senders at the
// same rate. It prints the packets that it delivers in a second of running, set-up left out.
//
// It is given its fastest settings: static routes that share no link, and no queueing discipline.
#include <ns3/internet-stack-helper.h>
#include <ns3/ipv4-address-helper.h>
#include <ns3/ipv4-static-routing-helper.h>
#include <ns3/point-to-point-helper.h>
#include <ns3/simulator.h>
#include <ns3/string.h>
#include <ns3/traffic-control-helper.h>
#include <ns3/udp-client-server-helper.h>
#include <ns3/uinteger.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>

#include "backends/sim/fabric/routes.h"
#include "sim/scenario/topologies.h"

namespace freeflow::udp_peer {
namespace {

constexpr uint32_t kHosts = 128;
constexpr uint32_t kSenders = 32;
constexpr uint32_t kPackets = 6000;  // of each: 2 ms

struct Fabric {
  roce::Topology topology = sim::FatTree(8, 4, {});
  roce::Routes routes{topology};
  ns3::NodeContainer nodes;
  std::vector<ns3::Ipv4InterfaceContainer> ends;    // by link
  std::set<std::pair<uint32_t, roce::Node>> taken;  // a link, and the end that sends
};

void Build(Fabric& fabric) {
  fabric.nodes.Create(fabric.topology.is_switch.size());
  ns3::InternetStackHelper stack;
  stack.SetIpv6StackInstall(false);
  stack.SetRoutingHelper(ns3::Ipv4StaticRoutingHelper());
  stack.Install(fabric.nodes);
  ns3::PointToPointHelper cables;
  cables.SetDeviceAttribute("DataRate", ns3::StringValue("100Gbps"));
  cables.SetDeviceAttribute("Mtu", ns3::UintegerValue(9000));
  cables.SetChannelAttribute("Delay", ns3::StringValue("1us"));
  ns3::Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.252");
  for (const roce::Link& link : fabric.topology.links) {
    const ns3::NetDeviceContainer devices =
        cables.Install(fabric.nodes.Get(link.a), fabric.nodes.Get(link.b));
    fabric.ends.push_back(addresses.Assign(devices));
    addresses.NewNetwork();
    ns3::TrafficControlHelper().Uninstall(devices);
  }
}

// Each link with the end that sends.
std::vector<std::pair<uint32_t, roce::Node>> FreePath(Fabric& fabric, roce::Node from,
                                                      roce::Node to) {
  for (uint32_t entropy = 0;; ++entropy) {
    std::vector<std::pair<uint32_t, roce::Node>> hops;
    roce::Node at = from;
    for (const uint32_t link : fabric.routes.Path(from, to, entropy)) {
      hops.emplace_back(link, at);
      at ^= fabric.topology.links[link].a ^ fabric.topology.links[link].b;
    }
    if (std::ranges::none_of(hops, [&](const auto& hop) { return fabric.taken.contains(hop); })) {
      fabric.taken.insert(hops.begin(), hops.end());
      return hops;
    }
  }
}

ns3::Ptr<ns3::UdpServer> AddFlow(Fabric& fabric, roce::Node from, roce::Node to) {
  const ns3::Ipv4Address target = fabric.ends[to].GetAddress(0);  // a host's link has its number
  for (const auto& [link, at] : FreePath(fabric, from, to)) {
    const uint32_t side = at == fabric.topology.links[link].b;
    const auto& [ip, interface] = fabric.ends[link].Get(side);
    ns3::Ipv4StaticRoutingHelper().GetStaticRouting(ip)->AddHostRouteTo(
        target, fabric.ends[link].GetAddress(1 - side), interface);
  }
  ns3::UdpServerHelper server(9);
  server.Install(fabric.nodes.Get(to));
  ns3::UdpClientHelper client(target, 9);
  client.SetAttribute("PacketSize", ns3::UintegerValue(4096));
  client.SetAttribute("MaxPackets", ns3::UintegerValue(kPackets));
  client.SetAttribute("Interval", ns3::StringValue("334ns"));
  client.Install(fabric.nodes.Get(from));
  return server.GetServer();
}

int Measure() {
  ns3::Simulator::SetScheduler(ns3::ObjectFactory("ns3::PriorityQueueScheduler"));
  Fabric fabric;
  Build(fabric);
  std::vector<ns3::Ptr<ns3::UdpServer>> servers;
  for (roce::Node from = 0; from < kHosts; from += kHosts / kSenders)
    servers.push_back(AddFlow(fabric, from, (from + kHosts / 2 + 1) % kHosts));
  const auto start = std::chrono::steady_clock::now();
  ns3::Simulator::Run();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  uint64_t received = 0;
  for (const auto& server : servers) received += server->GetReceived();
  std::cout << static_cast<double>(received) / took.count() << '\n';
  ns3::Simulator::Destroy();
  return received == uint64_t{kSenders} * kPackets ? 0 : 1;
}

}  // namespace
}  // namespace freeflow::udp_peer

int main() { return freeflow::udp_peer::Measure(); }
