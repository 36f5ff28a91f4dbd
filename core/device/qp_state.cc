#include "core/device/qp_state.h"

#include <cerrno>

namespace freeflow {
namespace {

namespace bit = abi::qp_mask;

constexpr uint32_t k24Bits = 0xffffff;

struct Transition {
  uint32_t required = 0;
  uint32_t optional = 0;
};

// As for RC, and with a Q_Key wherever a UD QP has one.
std::optional<Transition> FindTransition(QpState from, QpState to) {
  using enum QpState;
  constexpr uint32_t kBasics = bit::kPkeyIndex | bit::kPort | bit::kAccess | bit::kQkey;
  constexpr uint32_t kRetries =
      bit::kTimeout | bit::kRetryCount | bit::kRnrRetry | bit::kMaxOutgoingReads;
  constexpr uint32_t kLive = bit::kAccess | bit::kQkey | bit::kMinRnrTimer | bit::kAlternatePath |
                             bit::kPathMigrationState;

  if (to == kReset || (to == kError && from != kReset)) return Transition{};
  if (from == kReset && to == kInit) return Transition{.required = kBasics};
  if (from == kInit && to == kInit) return Transition{.optional = kBasics};
  if (from == kInit && to == kReadyToReceive) {
    return Transition{
        .required = bit::kPath | bit::kPathMtu | bit::kPeerQpn | bit::kReceivePsn |
                    bit::kMaxIncomingReads | bit::kMinRnrTimer,
        .optional = bit::kAlternatePath | bit::kAccess | bit::kPkeyIndex | bit::kQkey};
  }
  if (from == kReadyToReceive && to == kReadyToSend) {
    return Transition{.required = bit::kSendPsn | kRetries, .optional = kLive | bit::kCurrentState};
  }
  if ((from == kReadyToSend || from == kSendQueueDrained) && to == kReadyToSend) {
    return Transition{.optional = kLive | bit::kCurrentState};
  }
  if (from == kReadyToSend && to == kSendQueueDrained) {
    return Transition{.optional = bit::kNotifyWhenDrained};
  }
  if (from == kSendQueueDrained && to == kSendQueueDrained) {
    return Transition{.optional = kBasics | kRetries | kLive | bit::kPath | bit::kMaxIncomingReads};
  }
  return std::nullopt;
}

// The same transitions as the kernel's ib_modify_qp_is_ok() allows.
std::optional<Transition> FindTransition(QpType type, QpState from, QpState to) {
  constexpr uint32_t kReliableOnly = bit::kTimeout | bit::kRetryCount | bit::kRnrRetry |
                                     bit::kMinRnrTimer | bit::kMaxOutgoingReads |
                                     bit::kMaxIncomingReads;
  constexpr uint32_t kConnectedOnly = bit::kAccess | bit::kPath | bit::kPathMtu | bit::kPeerQpn |
                                      bit::kReceivePsn | bit::kAlternatePath |
                                      bit::kPathMigrationState;
  uint32_t absent = type == QpType::kUd ? kConnectedOnly : bit::kQkey;
  if (type != QpType::kRc) {
    absent |= kReliableOnly | (from == QpState::kSendQueueDrained ? bit::kPort : 0);
  }
  const std::optional<Transition> transition = FindTransition(from, to);
  if (!transition) return std::nullopt;
  return Transition{transition->required & ~absent, transition->optional & ~absent};
}

Verdict CheckValues(uint32_t mask, const abi::QpAttributes& change, const abi::Limits& limits) {
  const auto bad = [mask](uint32_t which, bool wrong) { return (mask & which) != 0 && wrong; };
  if (bad(bit::kAlternatePath, true)) {
    return Refusal{EOPNOTSUPP, "the device has no alternate paths; leave out IBV_QP_ALT_PATH"};
  }
  if (bad(bit::kPort, change.port != abi::kPort) ||
      bad(bit::kPath, change.path.port != abi::kPort)) {
    return Refusal{EINVAL, "the device has one port; use port_num 1"};
  }
  if (bad(bit::kPkeyIndex, change.pkey_index != 0)) {
    return Refusal{EINVAL, "the device has one partition key; use pkey_index 0"};
  }
  if (bad(bit::kAccess, (change.access & ~(access_flag::kAll | access_flag::kBindWindow)) != 0)) {
    return Refusal{EINVAL, "qp_access_flags has a flag that the device lacks; clear it"};
  }
  if (bad(bit::kPath, change.path.is_global == 0)) {
    return Refusal{EINVAL,
                   "the path has neither a GID nor a LID; set ah_attr.is_global (often `-g 1`)"};
  }
  if (bad(bit::kPath, change.path.source_index >= abi::kGids)) {
    return Refusal{EINVAL, "no such GID; use an sgid_index from 0 to 7"};
  }
  if (bad(bit::kPathMtu, change.path_mtu == 0 || change.path_mtu > abi::kMaxMtu)) {
    return Refusal{EINVAL, "path_mtu is out of range; use IBV_MTU_256 to IBV_MTU_4096"};
  }
  if (bad(bit::kPeerQpn, Raw(change.peer_qpn) > k24Bits)) {
    return Refusal{EINVAL, "dest_qp_num has more than 24 bits; pass the peer's qp_num"};
  }
  if (bad(bit::kTimeout, change.timeout > 31)) {
    return Refusal{EINVAL, "timeout is out of range; use 0 to 31"};
  }
  if (bad(bit::kMaxOutgoingReads, change.max_outgoing_reads > limits.reads_in_flight) ||
      bad(bit::kMaxIncomingReads, change.max_incoming_reads > limits.reads_in_flight)) {
    return Refusal{EINVAL, "too many reads in flight; stay within max_qp_rd_atom"};
  }
  return {};
}

void Copy(abi::QpAttributes& to, uint32_t mask, const abi::QpAttributes& from) {
  if (mask & bit::kAccess) to.access = from.access;
  if (mask & bit::kQkey) to.qkey = from.qkey;
  if (mask & bit::kPort) to.port = from.port;
  if (mask & bit::kPath) to.path = from.path;
  if (mask & bit::kPathMtu) to.path_mtu = from.path_mtu;
  if (mask & bit::kPeerQpn) to.peer_qpn = from.peer_qpn;
  if (mask & bit::kTimeout) to.timeout = from.timeout;
  if (mask & bit::kMaxOutgoingReads) to.max_outgoing_reads = from.max_outgoing_reads;
  if (mask & bit::kMaxIncomingReads) to.max_incoming_reads = from.max_incoming_reads;
  // Hardware keeps only the low bits of these, and programs rely on it.
  if (mask & bit::kReceivePsn) to.receive_psn = from.receive_psn & k24Bits;
  if (mask & bit::kSendPsn) to.send_psn = from.send_psn & k24Bits;
  if (mask & bit::kRetryCount) to.retry_count = from.retry_count & 7;
  if (mask & bit::kRnrRetry) to.rnr_retry = from.rnr_retry & 7;
  if (mask & bit::kMinRnrTimer) to.min_rnr_timer = from.min_rnr_timer & 31;
}

}  // namespace

Verdict ModifyAttributes(QpType type, abi::QpAttributes& attributes, uint32_t mask,
                         const abi::QpAttributes& change, const abi::Limits& limits) {
  const QpState from = attributes.state;
  const QpState to = (mask & bit::kState) ? change.state : from;
  const std::optional<Transition> transition = FindTransition(type, from, to);
  if (!transition || ((mask & bit::kCurrentState) && change.current_state != from)) {
    return Refusal{EINVAL,
                   "the QP cannot make that transition; go through RESET, INIT, RTR and RTS"};
  }
  if ((mask & transition->required) != transition->required) {
    return Refusal{EINVAL,
                   "attr_mask lacks an attribute that this move needs; see ibv_modify_qp(3)"};
  }
  if ((mask & ~(transition->required | transition->optional | bit::kState)) != 0) {
    return Refusal{EINVAL, "attr_mask has an attribute that this move cannot set; leave it out"};
  }
  RETURN_IF_ERROR(CheckValues(mask, change, limits));

  if (to == QpState::kReset) attributes = {};
  Copy(attributes, mask, change);
  if (to != from) {
    attributes.draining = to == QpState::kSendQueueDrained;
    attributes.notify_when_drained = (mask & bit::kNotifyWhenDrained) && change.notify_when_drained;
  }
  attributes.state = to;
  return {};
}

}  // namespace freeflow
