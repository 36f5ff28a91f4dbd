// UD. The sending shard copies a datagram out of the program's memory and labels it with its tenant
// and virtual source. The receiving shard checks that label against the port that it came from, and
// copies the datagram into a receive, behind a GRH with virtual addresses.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "core/accounting/firewall.h"
#include "core/accounting/traffic_counters.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/datagram_label.h"
#include "core/datapath/relay_datagram_path.h"
#include "core/device/multicast_groups.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class DatagramPath {
 public:
  DatagramPath(Runtime& runtime, Registry& registry, MulticastGroups& groups, Firewall& firewall,
               TrafficCounters& traffic, CompletionWriter& completions, RelayDatagramPath& relay);

  // Sends from the QP's ring, and completes each send as soon as its bytes are read.
  Work SendDatagrams(QueuePair& qp, const Work& allowance);

  void DeliverDatagram(const nic::Address& from, std::span<const std::byte> datagram);

 private:
  std::optional<Status> Gather(QueuePair& qp, const abi::SendWqe& entry, const std::byte* data,
                               std::byte* to, uint64_t& length);
  void Transmit(const Context& context, const DatagramLabel& label, size_t payload_bytes);
  std::optional<Status> SendNext(QueuePair& qp, uint64_t& length);
  void Receive(QueuePair& qp, const DatagramLabel& label, std::span<const std::byte> payload);

  Runtime& runtime_;
  Registry& registry_;
  MulticastGroups& groups_;
  Firewall& firewall_;
  TrafficCounters& traffic_;
  CompletionWriter& completions_;
  RelayDatagramPath& relay_;
  std::array<std::byte, nic::kMaxDatagramBytes> buffer_{};  // for the one being sent
};

}  // namespace freeflow
