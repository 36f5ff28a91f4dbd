// An RDMA-CM ID. The classes of core/cm/ act on it.
#pragma once

#include <list>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "core/abi/cm_control.h"
#include "core/policy/profile.h"
#include "core/types/clock.h"

namespace freeflow {

struct Channel;
struct Container;
struct Context;

// The name under which a shard's NIC takes part in calls, for hosts that run no FreeFlow.
inline constexpr NodeId kOutside{UINT64_MAX};

// How RDMA-CM introduced two QPs. The policy judges their connection by this.
struct Admission {
  uint16_t port = 0;  // the listener's
  bool started_here = false;
  std::optional<cm::OutsideEnd> outside;
};

// The call's number, whether this end is the caller, and whether the peer is outside FreeFlow.
using CmCallKey = std::tuple<uint64_t, bool, bool>;

struct CmId;

struct QueuedCmEvent {
  CmId* id;
  abi::CmEvent event;
};
using CmEventQueue = std::list<QueuedCmEvent>;

struct CmId {
  enum class Stage : uint8_t {
    kIdle,
    kBound,
    kListening,
    kResolving,
    kResolved,
    kRouted,
    // A call goes through these, with the caller's and the callee's in turn.
    kCalling,
    kCalled,
    kAccepted,
    kAnswered,
    kConnected,
    kClosed,
  };

  CmHandle handle{};
  Context* context = nullptr;
  Channel* channel = nullptr;
  cm::PortSpace space{};
  QpType type{};
  Stage stage = Stage::kIdle;
  bool reuses_address = false;
  bool one_family = false;
  bool holds_port = false;
  abi::CmView view{};
  std::vector<CmEventQueue::iterator> unread;  // oldest first

  uint32_t backlog = 0;
  std::set<CmHandle> unannounced;  // a listener's callees whose request is still unread
  CmId* listener = nullptr;        // while it is one of those

  NodeId node{};
  uint64_t call = 0;
  Admission admission;
  bool by_loopback = false;
  bool hears_events = true;  // a callee does not until it has accepted
  bool disconnected_itself = false;
  cm::Offer offer;  // its own
  std::optional<VirtualQpn> peer_qpn;
  std::optional<VirtualQpn> outside_user;  // the one QP that talks to a peer outside

  Time timer = kNever;
  Time waiting_since{};
  Duration retry_delay{};  // not 0 while the timer is for asking again

  bool IsDatagram() const { return type == QpType::kUd; }
  Protocol protocol() const { return IsDatagram() ? Protocol::kUdp : Protocol::kTcp; }
  bool InCall() const { return stage >= Stage::kCalling && stage <= Stage::kConnected; }
  CmCallKey CallKey() const { return {call, admission.started_here, node == kOutside}; }
};

}  // namespace freeflow
