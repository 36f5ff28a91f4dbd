// What the library keeps for RDMA-CM: a process's link to the router, and its own side of each ID.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "core/abi/control.h"
#include "ffl/direct/direct_context.h"
#include "ffl/router/attachment.h"

namespace freeflow::ffl {

// What a call has settled for the ID's QP.
struct CmTerms {
  std::optional<uint32_t> peer_qpn;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
};

struct CmId {
  uint64_t cookie = 0;  // librdmacm's name for it; 0 for a callee that has not accepted
  ChannelHandle channel{};
  QpType type{};
  cm::PortSpace space{};
  bool removed = false;  // it has been told that the router has gone
  uint32_t events_reported = 0;
  abi::CmView view{};
  std::optional<CmTerms> terms;
  uint8_t traffic_class = 0;
  std::optional<uint8_t> ack_timeout;

  bool IsDatagram() const { return type == QpType::kUd; }
};

struct CmMembership {
  uint64_t cookie;
  CmHandle id;
  uint32_t events_reported = 0;
};

using NodeGuid = std::array<uint8_t, 8>;

// All of a process's event channels share one, so that IDs can move between them.
struct CmLink final : private Attachment::Owner {
  ~CmLink() { attachment.Close(); }

  Attachment attachment{*this};
  RouterLink& router = attachment.link;
  NodeGuid guid{};           // of the device that every address resolves to
  uint32_t last_handle = 0;  // of a channel or membership
  std::map<ChannelHandle, int> descriptors;
  std::map<CmHandle, CmId> ids;
  std::map<uint32_t, CmMembership> memberships;

  Mutex ends_mutex;  // the attachment's thread takes no other
  std::map<ChannelHandle, PrivateFd> writing_ends;
  bool ended = false;

 private:
  int ReturnObjects(RouterLink& to) override {
    for (const auto& [handle, end] : writing_ends) {
      if (const int error = to.ConnectChannel(handle, end.get())) return error;
    }
    return 0;
  }

  void OnDetach() override { direct::DirectContext::DetachAll(); }
  int OnReattach() override { return 0; }

  // With no writing end left, readers wake.
  void OnRouterGone() override {
    const std::scoped_lock lock(ends_mutex);
    writing_ends.clear();
    ended = true;
  }
};

}  // namespace freeflow::ffl
