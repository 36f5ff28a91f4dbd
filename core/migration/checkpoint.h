// The RDMA state of some containers, apart from any router or NIC: enough to go on elsewhere with
// the same QP numbers, keys and ring positions. It holds nothing physical. The rings' contents, and
// the events that a channel's socket holds, stay with the programs.
//
// Format 1 is "FFCP", the version as four bytes, and then a Checkpoint as codec.h writes it. A
// record can gain a field at its end within this version. A new list, a change to an existing
// field, or a field that the target must not ignore needs a new version.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/abi/control.h"
#include "core/host/container_report.h"
#include "core/sched/scheduling_policy.h"
#include "core/types/result.h"

namespace freeflow::checkpoint {

inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kMaxBytes = size_t{1} << 30;

// A range of the context's ring file.
struct Place {
  uint64_t origin;
  uint64_t size;
};

struct Region {
  abi::RegisterMemory creation;
  uint64_t size;
  VirtualKey key;
  uint32_t reserved;
};

struct Cq {
  abi::CreateCq creation;
  Place ring;
  Place resized;
  uint32_t resized_entries;  // 0 if it has its first size
  uint32_t produced;
  uint32_t completion_events;
  uint32_t async_events;
};

struct Srq {
  abi::CreateSrq creation;
  Place ring;
  Place resized;
  uint32_t resized_entries;
  uint32_t retired;
  uint32_t limit;
  uint32_t async_events;
};

struct Window {
  abi::CreateWindow creation;
  VirtualKey key;
  uint64_t address;
  uint64_t bytes;  // 0 unless it is bound
  VirtualKey region;
  uint32_t access;
  VirtualQpn binder;
  uint32_t reserved;
};

// How RDMA-CM introduced two QPs.
struct Introduction {
  uint16_t port;
  uint8_t happened;
  uint8_t started_here;
};

struct Qp {
  abi::CreateQp creation;
  Place ring;
  Balance balance;
  uint64_t sent_bytes;
  abi::QpAttributes attributes;
  Gid source;
  VirtualQpn qpn;
  uint32_t sends_retired;
  uint32_t receives_retired;
  uint32_t async_events;
  Introduction introduction;
  uint32_t reserved;
};

// One that its channel had no room for.
struct Event {
  enum class About : uint32_t { kPort, kCompletion, kCq, kSrq, kQp };

  uint64_t cookie;
  ChannelHandle channel;
  AsyncEvent event;
  About about;
  uint32_t handle;
};

struct CmId {
  static constexpr uint32_t kNone = UINT32_MAX;

  NodeId node;
  uint64_t call;
  int64_t timer_ns;  // that are left, or -1
  int64_t waited_ns;
  int64_t retry_delay_ns;
  CmHandle handle;
  ChannelHandle channel;
  uint32_t listener;  // or kNone
  uint32_t peer_qpn;  // or kNone
  uint32_t backlog;
  Introduction introduction;
  cm::Offer offer;
  abi::CmView view;
  cm::PortSpace space;
  QpType type;
  uint8_t stage;
  uint8_t reuses_address;
  uint8_t one_family;
  uint8_t holds_port;
  uint8_t by_loopback;
  uint8_t hears_events;
  uint8_t disconnected_itself;
};

// One that the program has yet to take. Those of a channel are in order.
struct CmEvent {
  CmHandle id;
  cm::Event kind;
  cm::Cause cause;
  uint16_t reserved;
  int32_t status;
  CmHandle listener;
  uint32_t membership;
  Gid group;
  cm::Offer offer;
};

struct Identity {
  static constexpr size_t kFixedBytes = 24;

  ContextId token{};  // the context's id at the source, by which its program asks for it
  Place page{};
  RailId rail{};
  uint32_t can_borrow = 0;
};

struct Context {
  static auto Members(auto& self) {
    return std::tie(self.identity, self.pds, self.channels, self.regions, self.cqs, self.srqs,
                    self.windows, self.qps, self.memberships, self.events, self.cm_ids,
                    self.cm_events);
  }

  Identity identity;
  std::vector<PdHandle> pds;
  std::vector<ChannelHandle> channels;
  std::vector<Region> regions;
  std::vector<Cq> cqs;
  std::vector<Srq> srqs;
  std::vector<Window> windows;
  std::vector<Qp> qps;
  std::vector<abi::JoinGroup> memberships;
  std::vector<Event> events;
  std::vector<CmId> cm_ids;
  std::vector<CmEvent> cm_events;
};

struct Account {
  static constexpr size_t kFixedBytes = 24;

  Balance balance{};
  int64_t control_debt_ns = 0;
  std::array<Traffic, kMaxRails - 1> traffic_of_later_rails;  // the first has the rest
  SelfReported self_reported;                                 // by contexts that have gone
};

struct Container {
  static auto Members(auto& self) {
    return std::tie(self.account, self.traffic, self.failures, self.contexts);
  }

  Account account;
  Traffic traffic;
  Failures failures{};
  std::vector<Context> contexts;
};

// What the programs were told of the source's NIC.
struct Features {
  uint32_t has_atomics = 0;
  uint32_t message_bytes = 0;
};

struct Checkpoint {
  static auto Members(auto& self) { return std::tie(self.features, self.containers); }

  Features features;
  std::vector<Container> containers;
};

std::string Encode(const Checkpoint& checkpoint);
// The handles and sizes in the result have yet to be checked.
Result<Checkpoint> Decode(std::string_view bytes);

}  // namespace freeflow::checkpoint
