// The vocabulary of RDMA-CM. Values equal those of the kernel's user ABI, so they cross the library
// unchanged (ffl/abi_checks.cc holds them to that).
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/types/ids.h"
#include "core/types/verbs.h"

namespace freeflow::cm {

enum class PortSpace : uint16_t { kIpoib = 0x2, kTcp = 0x106, kUdp = 0x111, kIb = 0x13f };

// Only InfiniBand's own port space leaves the choice to the program.
constexpr QpType TypeIn(PortSpace space, QpType asked) {
  if (space == PortSpace::kIb) return asked;
  return space == PortSpace::kTcp ? QpType::kRc : QpType::kUd;
}

enum class Event : uint8_t {
  kAddressResolved = 0,
  kAddressError = 1,
  kRouteResolved = 2,
  kConnectRequest = 4,
  kConnectResponse = 5,
  kUnreachable = 7,
  kRejected = 8,
  kEstablished = 9,
  kDisconnected = 10,
  kDeviceRemoval = 11,
  kMulticastJoin = 12,
  kTimewaitExit = 15,
};

// The status of a rejection (enum ib_cm_rej_reason).
namespace reject_reason {
inline constexpr int32_t kNoResources = 3;
inline constexpr int32_t kTimeout = 4;
inline constexpr int32_t kNoListener = 8;
inline constexpr int32_t kByProgram = 28;
inline constexpr int32_t kVendorOption = 35;
}  // namespace reject_reason

// Why something failed that would have worked on a plain NIC. The library tells the user.
enum class Cause : uint8_t {
  kNone,
  kUnknownAddress,
  kRules,
  kNotOutbound,
  kNoRealNic,
  kVirtualKeys,
};

struct Endpoint {
  Gid address;
  uint16_t port = 0;
  uint16_t reserved = 0;
};

constexpr bool IsWildcard(const Gid& address) {
  return address == Gid{} || address == Gid::FromIpv4(0);
}
constexpr Gid LoopbackLike(const Gid& address) {
  Gid ipv6;
  ipv6.bytes.back() = 1;
  return address.IsIpv4() ? Gid::FromIpv4(0x7f000001) : ipv6;
}
constexpr bool IsLoopback(const Gid& address) {
  return address.IsIpv4() ? address.bytes[12] == 127 : address == LoopbackLike(address);
}

// The room for private data in InfiniBand's CM messages, less what RDMA-CM's own header takes.
inline constexpr uint8_t kRequestBytes = 56;
inline constexpr uint8_t kAcceptBytes = 196;
inline constexpr uint8_t kRejectBytes = 148;
inline constexpr uint8_t kDatagramRequestBytes = 180;
inline constexpr uint8_t kDatagramAnswerBytes = 136;

// What one program tells the other: `struct rdma_conn_param`, as its sender filled it in.
struct Offer {
  uint32_t qpn = 0;
  uint32_t qkey = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t flow_control = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
  uint8_t srq = 0;
  uint8_t data_bytes = 0;
  uint8_t reserved = 0;
  std::array<uint8_t, kAcceptBytes> data{};
};

// What the kernel's route, or InfiniBand's subnet manager, has given a connection.
struct ResolvedPath {
  uint16_t pkey_index = 0;
  uint8_t service_level = 0;
  bool operator==(const ResolvedPath&) const = default;
};

// What a physical QP needs to talk to a host that runs no FreeFlow.
struct OutsideEnd {
  Gid gid;
  uint16_t lid = 0;
  uint8_t mtu = 0;
  PhysicalQpn qpn{};
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;
  ResolvedPath path;
};

// One step of a call: an attempt to connect, and the connection that comes of it.
struct Message {
  enum class Kind : uint8_t {
    kRequest,
    kPending,  // "my program has yet to answer"
    kBusy,     // "ask again later"
    kAccept,
    kReady,
    kEnd,  // a rejection or a disconnection, whichever fits the receiver's stage
  };

  Kind kind{};
  bool to_caller = false;
  uint64_t call = 0;          // the caller's choice
  bool wants_answer = false;  // "I have moved, and may have missed your last"
  Offer offer;

  // Of a request. Others between nodes have `tenant` and the two addresses.
  TenantId tenant{};
  PortSpace space{};
  QpType type{};
  Endpoint from;
  Endpoint to;
  bool by_loopback = false;

  // Of an end.
  int32_t status = 0;  // a reject_reason, or minus an errno value if nobody answered
  Cause cause{};

  std::optional<OutsideEnd> outside;  // of a request or an acceptance that the NIC reports
};

}  // namespace freeflow::cm
