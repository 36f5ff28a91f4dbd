// The control protocol between the library and the router.
//
// Each context is one connection to its container's SOCK_SEQPACKET socket. A request is one packet:
// a RequestHeader, the body that `kind` names, then `extent_count` Extents, whose files come along
// as descriptors. Hello or Return opens the context. Each gets one Reply before the next is
// read.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>

#include "core/abi/cm_control.h"
#include "core/abi/inquiry.h"
#include "core/abi/limits.h"
#include "core/abi/relay.h"
#include "core/abi/ring.h"
#include "core/types/ids.h"
#include "core/types/verbs.h"

namespace freeflow::abi {

inline constexpr uint16_t kProtocolVersion = 1;

// A container finds its router and its device through one folder, which this variable names.
inline constexpr const char* kContainerFolderVariable = "FREEFLOW_CONTAINER";
// Without it, that folder is where the OCI hook mounts it: at the second place if /dev is a volume.
// `freeflow run --ip` has a link to it at the third.
inline constexpr std::array kMountedFolders = {"/dev/freeflow/nic", "/.freeflow/nic",
                                               "/sys/class/.freeflow/nic"};
inline constexpr const char* kSocketName = "socket";
inline constexpr const char* kNextSocketName = "socket.next";
// While this file is there, a process that has detached is about to be frozen and stays away.
inline constexpr const char* kPausedName = "paused";
inline constexpr const char* kSysfsName = "sys";
inline constexpr const char* kDeviceFilesName = "dev/infiniband";
// The rail's number follows. libibverbs picks its provider by the start of a device's name.
inline constexpr const char* kDevicePrefix = "rxe_ff";
inline std::string DeviceName(RailId rail) { return kDevicePrefix + std::to_string(Raw(rail)); }
inline constexpr unsigned kDeviceMajor = 231;
inline constexpr unsigned kFirstDeviceMinor = 192;

inline constexpr uint32_t kMaxExtents = 256;
inline constexpr uint32_t kMaxFiles = 16;

// `version` keeps its place in every version.
struct RequestHeader {
  uint16_t version;
  uint16_t kind;  // the body's index in Request
  uint32_t extent_count;
};

enum class ExtentKind : uint32_t {
  kFile,         // `source` is an index into the packet's descriptors
  kSysvSegment,  // `source` is the segment's id
  kRelayed,      // `source` is a RelayedId. It is a region's only extent, and follows OpenRelay.
  kDmaBuf,       // `source` is as for a file. It is a region's only extent.
  kGathered,  // a request's only extent, after GatherPages. `offset` is a ring's place in Return.
};

// A request's extents, laid end to end, are its memory. They meet on page boundaries.
struct Extent {
  uint64_t offset;
  uint64_t length;
  uint32_t source;
  ExtentKind kind;
};

// Bits that say which of QpAttributes a ModifyQp sets. They equal `enum ibv_qp_attr_mask`.
namespace qp_mask {
inline constexpr uint32_t kState = 1U << 0;
inline constexpr uint32_t kCurrentState = 1U << 1;
inline constexpr uint32_t kNotifyWhenDrained = 1U << 2;
inline constexpr uint32_t kAccess = 1U << 3;
inline constexpr uint32_t kPkeyIndex = 1U << 4;
inline constexpr uint32_t kPort = 1U << 5;
inline constexpr uint32_t kQkey = 1U << 6;
inline constexpr uint32_t kPath = 1U << 7;
inline constexpr uint32_t kPathMtu = 1U << 8;
inline constexpr uint32_t kTimeout = 1U << 9;
inline constexpr uint32_t kRetryCount = 1U << 10;
inline constexpr uint32_t kRnrRetry = 1U << 11;
inline constexpr uint32_t kReceivePsn = 1U << 12;
inline constexpr uint32_t kMaxOutgoingReads = 1U << 13;
inline constexpr uint32_t kAlternatePath = 1U << 14;
inline constexpr uint32_t kMinRnrTimer = 1U << 15;
inline constexpr uint32_t kSendPsn = 1U << 16;
inline constexpr uint32_t kMaxIncomingReads = 1U << 17;
inline constexpr uint32_t kPathMigrationState = 1U << 18;
inline constexpr uint32_t kPeerQpn = 1U << 20;
}  // namespace qp_mask

struct QpAttributes {
  Path path;
  VirtualQpn peer_qpn;
  uint32_t access;
  uint32_t qkey;
  uint32_t receive_psn;
  uint32_t send_psn;
  uint16_t pkey_index;
  QpState state;
  QpState current_state;
  uint8_t port;
  uint8_t path_mtu;
  uint8_t timeout;
  uint8_t retry_count;
  uint8_t rnr_retry;
  uint8_t min_rnr_timer;
  uint8_t max_outgoing_reads;
  uint8_t max_incoming_reads;
  uint8_t notify_when_drained;
  uint8_t draining;
  uint16_t reserved;
};

// An event channel is a pair of stream sockets, which the library makes: CRIU moves only sockets of
// the container's own network namespace. It carries records in the kernel's format, because
// programs read them through stock libibverbs.
inline constexpr ChannelHandle kAsyncChannel{0};
struct CompletionEventRecord {
  uint64_t cookie;
};
struct AsyncEventRecord {
  uint64_t cookie;
  AsyncEvent event;
  uint32_t reserved;
};

// Memory: the DoorbellPage. The reply brings the doorbell, which is an eventfd, and the lifeline, a
// socket that the router closes once it has let go of the context.
struct Hello {
  RailId rail;
};
struct CreatePd {
  PdHandle pd;
};
struct DestroyPd {
  PdHandle pd;
};
// Memory: the region's bytes.
struct RegisterMemory {
  RegionHandle region;
  PdHandle pd;
  uint64_t address;
  uint32_t access;
  uint32_t reserved;
};
struct DeregisterMemory {
  RegionHandle region;
};
// It comes with one descriptor: the channel's writing end.
struct CreateChannel {
  ChannelHandle channel;
};
struct DestroyChannel {
  ChannelHandle channel;
};
// Memory: a CqLayout.
struct CreateCq {
  CqHandle cq;
  uint32_t entries;
  uint64_t cookie;        // names the CQ in events
  ChannelHandle channel;  // kAsyncChannel for none
  uint32_t reserved;
};
struct DestroyCq {
  CqHandle cq;
};
// Memory: a CqLayout, of which only the slots are used. The program moves the entries that it has
// not taken.
struct ResizeCq {
  CqHandle cq;
  uint32_t entries;
};
inline constexpr SrqHandle kNoSrq{0};
// Memory: an SrqLayout.
struct CreateSrq {
  SrqHandle srq;
  PdHandle pd;
  uint64_t cookie;  // names the SRQ in events
  uint32_t receives;
  uint32_t sges;
};
// Memory: an SrqLayout, of which only the slots are used. They hold the unfinished receives.
struct ResizeSrq {
  SrqHandle srq;
  uint32_t receives;
};
// Asks for one event when fewer than `limit` receives are left; 0 for none.
struct ArmSrq {
  SrqHandle srq;
  uint32_t limit;
};
struct QuerySrq {
  SrqHandle srq;
};
struct DestroySrq {
  SrqHandle srq;
};
struct CreateWindow {
  WindowHandle window;
  PdHandle pd;
  WindowType type;
};
struct DestroyWindow {
  WindowHandle window;
};
// Memory: a QpLayout.
struct CreateQp {
  QpHandle qp;
  PdHandle pd;
  CqHandle send_cq;
  CqHandle receive_cq;
  uint64_t cookie;  // names the QP in events
  QpCapacity capacity;
  QpType type;
  uint8_t signal_all;
  uint16_t reserved;
  SrqHandle srq;  // or kNoSrq
  uint32_t also_reserved;
};
struct ModifyQp {
  QpHandle qp;
  uint32_t mask;
  QpAttributes attributes;
};
struct QueryQp {
  QpHandle qp;
};
struct DestroyQp {
  QpHandle qp;
};

struct JoinGroup {
  QpHandle qp;
  Gid group;
};
struct LeaveGroup {
  QpHandle qp;
  Gid group;
};

// Moving to another router. The lifeline carries these notices, and only these.
struct Notice {
  enum class Kind : uint32_t {
    kRest,    // finish the commands under way, start no other, and send AtRest
    kJoin,    // bring the context to the socket kNextSocketName, and keep this one meanwhile
    kDetach,  // close all that leads to the router, then bring the context to kSocketName
    kGoOn,    // the migration is off
  };

  Kind kind;
  uint32_t reserved;
  ContextId token;
};

struct AtRest {
  uint32_t reserved;
};

// In place of Hello. Memory: the whole file in which the rings are.
struct Return {
  ContextId token;
};

// Memory: the region's bytes.
struct ReturnRegion {
  RegionHandle region;
  uint32_t access;
};

// As CreateChannel, for one that exists: the async channel after Hello, and each after Return.
struct ConnectChannel {
  ChannelHandle channel;
};

// All has been returned. The reply comes once the migration is decided, with the doorbell and the
// lifeline.
struct Resume {
  uint32_t reserved;
};

// The reply brings the library's end of the relay (relay.h). Once for each connection.
struct OpenRelay {
  uint32_t reserved;
};

// After a Hello whose reply offers peers' memory, and after each Return from then on (direct.h).
// Memory: the whole export. It comes with two descriptors: the export's, and then the arena's.
struct OfferExport {
  uint32_t reserved;
};

// The reply brings those two descriptors of the QP's peer.
struct FetchExport {
  uint64_t peer_export;  // as DirectRoute has it
  QpHandle qp;
  uint32_t reserved;
};

// The library has set Exposure::is_stuck.
struct AskForReclaim {
  uint32_t reserved;
};

// These three are for card.h. The first comes before any PD, if the reply to Hello offers the card.
struct BorrowQueues {
  uint32_t reserved;
};
// The reply brings the context's file, the device's descriptor, and an eventfd.
struct FetchCard {
  uint32_t reserved;
};
// The reply's `key` is the physical one.
struct FetchLkey {
  RegionHandle region;
};

// The error is ENODATA unless a peer may have sent to the context, or used one of its rkeys.
struct AskIfReached {
  uint32_t reserved;
};

// Deregisters `region`. The reply's `key` is the successor's from now on: the region's own, unless
// the container has the NIC's keys.
struct ReplaceRegion {
  RegionHandle region;
  RegionHandle successor;
};

// For a virtual machine, whose pages are scattered. Memory: the next runs of a ring or a region, in
// the one file of the machine's RAM. It may come before Hello or Return.
struct GatherPages {
  uint64_t bytes;  // of all the runs
  uint32_t runs;
  uint16_t is_ring;
  uint16_t is_first;  // the other fields count only then
};

enum class DirectPath : uint32_t { kNone, kPeerMemory, kCard };

using CmRequest = std::variant<CmCreate, CmDestroy, CmSetOption, CmBind, CmResolveAddress,
                               CmResolveRoute, CmListen, CmConnect, CmAccept, CmEstablish, CmReject,
                               CmDisconnect, CmJoin, CmLeave, CmMigrate, CmTakeEvent>;

// The order is part of the protocol: add new kinds at the end.
using Request =
    std::variant<Hello, CreatePd, DestroyPd, RegisterMemory, DeregisterMemory, CreateChannel,
                 DestroyChannel, CreateCq, DestroyCq, CreateQp, ModifyQp, QueryQp, DestroyQp,
                 ResizeCq, CreateSrq, ResizeSrq, ArmSrq, QuerySrq, DestroySrq, CreateWindow,
                 DestroyWindow, JoinGroup, LeaveGroup, CmCreate, CmDestroy, CmSetOption, CmBind,
                 CmResolveAddress, CmResolveRoute, CmListen, CmConnect, CmAccept, CmEstablish,
                 CmReject, CmDisconnect, CmJoin, CmLeave, CmMigrate, CmTakeEvent, AtRest, Return,
                 ReturnRegion, ConnectChannel, Resume, OpenRelay, OfferExport, FetchExport,
                 AskForReclaim, BorrowQueues, FetchCard, FetchLkey, AskIfReached, ReportRefusal,
                 ListObjects, ReplaceRegion, GatherPages>;

inline constexpr size_t kMaxRequestBytes =
    sizeof(RequestHeader) + sizeof(Request) + kMaxExtents * sizeof(Extent);

// `error` and `reason` keep their place in every version, so that any library can show a refusal.
struct Reply {
  int32_t error;                 // an errno value
  std::array<char, 188> reason;  // cause and fix, ending in NUL
  Limits limits;                 // Hello
  Gid address;                   // Hello: the container's first, which gives the GUID
  VirtualKey key;                // RegisterMemory, CreateWindow
  VirtualQpn qpn;                // CreateQp
  uint32_t completion_events;    // DestroyCq: how many were ever written for it
  uint32_t async_events;         // DestroyCq, DestroyQp, DestroySrq: the same
  uint32_t srq_limit;            // QuerySrq
  QpAttributes attributes;       // QueryQp
  CmReply cm;
  uint32_t has_relay;  // the NIC takes relayed regions
  uint16_t takes_dma_bufs;
  uint8_t active_speed;  // Hello: as in `struct ibv_port_attr`
  uint8_t active_width;
  DirectPath direct_path;  // Hello
};

}  // namespace freeflow::abi
