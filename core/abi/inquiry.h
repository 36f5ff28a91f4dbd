// Requests about a container that need no context. Each comes on a connection of its own, in place
// of Hello (control.h).
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/types/ids.h"
#include "core/types/verbs.h"

namespace freeflow::abi {

// The order is part of the protocol: add new names at the end.
inline constexpr std::array kVerbNames = std::to_array<std::string_view>({
    "other",
    "ibv_open_device",
    "ibv_query_device",
    "ibv_query_port",
    "ibv_alloc_pd",
    "ibv_dealloc_pd",
    "ibv_reg_mr",
    "ibv_rereg_mr",
    "ibv_reg_dmabuf_mr",
    "ibv_dereg_mr",
    "ibv_alloc_mw",
    "ibv_dealloc_mw",
    "ibv_create_cq",
    "ibv_resize_cq",
    "ibv_create_comp_channel",
    "ibv_destroy_cq",
    "ibv_create_qp",
    "ibv_modify_qp",
    "ibv_query_qp",
    "ibv_destroy_qp",
    "ibv_create_srq",
    "ibv_modify_srq",
    "ibv_query_srq",
    "ibv_destroy_srq",
    "ibv_create_ah",
    "ibv_destroy_ah",
    "ibv_attach_mcast",
    "ibv_detach_mcast",
    "rdma_create_id",
    "rdma_destroy_id",
    "rdma_bind_addr",
    "rdma_resolve_addr",
    "rdma_resolve_route",
    "rdma_listen",
    "rdma_connect",
    "rdma_accept",
    "rdma_reject",
    "rdma_disconnect",
    "rdma_set_option",
    "rdma_join_multicast",
    "rdma_leave_multicast",
    "rdma_migrate_id",
});

// A name that is not in the list does not compile.
struct Verb {
  constexpr Verb() = default;
  consteval Verb(const char* name) {  // NOLINT(google-explicit-constructor)
    while (kVerbNames.at(index) != name) ++index;
  }

  uint32_t index = 0;
};

// For `freeflow status`. It is the container's own word.
struct ReportRefusal {
  Verb verb;
  int32_t error;                // an errno value
  std::array<char, 192> cause;  // ending in NUL
};

// A place in the list of a container's objects. The list starts at all zeros.
struct ObjectId {
  enum class Kind : uint32_t { kContext, kPd, kRegion, kCq, kSrq, kQp, kCmId };

  ContextId context;
  Kind kind;
  uint32_t handle;

  auto operator<=>(const ObjectId&) const = default;
};

struct ObjectRecord {
  ObjectId id;
  uint64_t size;  // a region's bytes, a CQ's entries, a QP's first PSN, or a CM ID's port space
  RailId rail;
  VirtualQpn qpn;
  VirtualQpn peer_qpn;
  uint32_t users;  // of a PD or a CQ
  QpType type;
  QpState state;
  uint16_t is_listening;
  uint32_t reserved;
};

// Its reply is an ObjectList, with the records from there on. Only the last is not full.
struct ListObjects {
  ObjectId from;
};
inline constexpr size_t kObjectsPerReply = 256;

struct ObjectList {
  int32_t error;  // as in Reply
  uint32_t count;
  std::array<ObjectRecord, kObjectsPerReply> records;
};

}  // namespace freeflow::abi
