// The part of the control protocol (control.h) that is about RDMA-CM.
//
// The router keeps each channel's events, and the library takes them one at a time. The channel's
// socket holds one byte for as long as any wait: the router writes it with the first, and the
// library reads it when a reply says that the channel is `drained`.
#pragma once

#include <cstdint>

#include "core/types/cm_terms.h"

namespace freeflow::abi {

struct CmCreate {
  ChannelHandle channel;
  cm::PortSpace space;
  QpType type;
  uint8_t reserved;
};
// The others name one of the context's IDs.
struct CmDestroy {
  CmHandle id;
};
struct CmSetOption {
  enum class Option : uint16_t { kReuseAddress, kOneFamily };

  CmHandle id;
  Option option;
  uint16_t on;
};
struct CmBind {
  CmHandle id;
  cm::Endpoint source;
};
// `source` counts only if the ID is not bound yet.
struct CmResolveAddress {
  CmHandle id;
  cm::Endpoint source;
  cm::Endpoint destination;
  uint32_t timeout_ms;
};
struct CmResolveRoute {
  CmHandle id;
};
struct CmListen {
  CmHandle id;
  uint32_t backlog;
};
struct CmConnect {
  CmHandle id;
  cm::Offer offer;
};
struct CmAccept {
  CmHandle id;
  cm::Offer offer;
};
// The caller's answer to kConnectResponse.
struct CmEstablish {
  CmHandle id;
};
struct CmReject {
  CmHandle id;
  int32_t reason;
  cm::Offer offer;
};
struct CmDisconnect {
  CmHandle id;
};
// These two only raise and withdraw an event. JoinGroup is what makes a QP a member.
struct CmJoin {
  CmHandle id;
  uint32_t membership;  // the library's name for it; not 0
  Gid group;
};
struct CmLeave {
  CmHandle id;
  uint32_t membership;
};
struct CmMigrate {
  CmHandle id;
  ChannelHandle channel;
};
// EAGAIN if there is none.
struct CmTakeEvent {
  ChannelHandle channel;
};

// What a program can ask about an ID.
struct CmView {
  cm::Endpoint source;
  cm::Endpoint destination;
  // These differ from the above for a connection by loopback.
  Gid own_gid;
  Gid peer_gid;
  bool on_device;  // otherwise it is unbound, or bound to a wildcard
  bool has_route;
};

struct CmEvent {
  cm::Event kind;
  cm::Cause cause;
  uint16_t reserved;
  int32_t status;
  CmHandle listener;    // of a request
  uint32_t membership;  // of a join
  Gid group;
  cm::Offer offer;
};

struct CmReply {
  CmHandle id;  // that the request made or named, or that the event is about
  CmView view;
  uint16_t reserved;
  CmEvent event;
  ChannelHandle drained;  // 0 for none
};

}  // namespace freeflow::abi
