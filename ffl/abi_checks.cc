// Values and layouts that cross the library unchanged must equal those of libibverbs and librdmacm.
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>

#include "core/abi/control.h"

namespace freeflow {
namespace {

template <typename Ours, typename Theirs>
constexpr bool Same(Ours ours, Theirs theirs) {
  return static_cast<uint32_t>(ours) == static_cast<uint32_t>(theirs);
}

static_assert(Same(Opcode::kWrite, IBV_WR_RDMA_WRITE) && Same(Opcode::kSend, IBV_WR_SEND) &&
              Same(Opcode::kWriteWithImmediate, IBV_WR_RDMA_WRITE_WITH_IMM) &&
              Same(Opcode::kSendWithImmediate, IBV_WR_SEND_WITH_IMM) &&
              Same(Opcode::kRead, IBV_WR_RDMA_READ));

static_assert(Same(send_flag::kFence, IBV_SEND_FENCE) &&
              Same(send_flag::kSignalled, IBV_SEND_SIGNALED) &&
              Same(send_flag::kSolicited, IBV_SEND_SOLICITED) &&
              Same(send_flag::kInline, IBV_SEND_INLINE));

static_assert(Same(access_flag::kLocalWrite, IBV_ACCESS_LOCAL_WRITE) &&
              Same(access_flag::kRemoteWrite, IBV_ACCESS_REMOTE_WRITE) &&
              Same(access_flag::kRemoteRead, IBV_ACCESS_REMOTE_READ) &&
              Same(access_flag::kRemoteAtomic, IBV_ACCESS_REMOTE_ATOMIC));

static_assert(Same(Status::kLocalLength, IBV_WC_LOC_LEN_ERR) &&
              Same(Status::kLocalQpOperation, IBV_WC_LOC_QP_OP_ERR) &&
              Same(Status::kLocalProtection, IBV_WC_LOC_PROT_ERR) &&
              Same(Status::kFlushed, IBV_WC_WR_FLUSH_ERR) &&
              Same(Status::kRemoteInvalidRequest, IBV_WC_REM_INV_REQ_ERR) &&
              Same(Status::kRemoteAccess, IBV_WC_REM_ACCESS_ERR) &&
              Same(Status::kRemoteOperation, IBV_WC_REM_OP_ERR) &&
              Same(Status::kRetryExceeded, IBV_WC_RETRY_EXC_ERR) &&
              Same(Status::kRnrRetryExceeded, IBV_WC_RNR_RETRY_EXC_ERR));

static_assert(Same(CompletionOpcode::kSend, IBV_WC_SEND) &&
              Same(CompletionOpcode::kWrite, IBV_WC_RDMA_WRITE) &&
              Same(CompletionOpcode::kRead, IBV_WC_RDMA_READ) &&
              Same(CompletionOpcode::kReceive, IBV_WC_RECV) &&
              Same(CompletionOpcode::kReceiveWriteWithImmediate, IBV_WC_RECV_RDMA_WITH_IMM) &&
              Same(completion_flag::kWithImmediate, IBV_WC_WITH_IMM));

static_assert(Same(QpType::kRc, IBV_QPT_RC) && Same(QpState::kInit, IBV_QPS_INIT) &&
              Same(QpState::kReadyToReceive, IBV_QPS_RTR) &&
              Same(QpState::kReadyToSend, IBV_QPS_RTS) &&
              Same(QpState::kSendQueueDrained, IBV_QPS_SQD) && Same(QpState::kError, IBV_QPS_ERR));

static_assert(Same(AsyncEvent::kCqError, IBV_EVENT_CQ_ERR) &&
              Same(AsyncEvent::kQpFatal, IBV_EVENT_QP_FATAL) &&
              Same(AsyncEvent::kQpRequestError, IBV_EVENT_QP_REQ_ERR) &&
              Same(AsyncEvent::kQpAccessError, IBV_EVENT_QP_ACCESS_ERR) &&
              Same(AsyncEvent::kSendQueueDrained, IBV_EVENT_SQ_DRAINED) &&
              Same(AsyncEvent::kDeviceFatal, IBV_EVENT_DEVICE_FATAL) &&
              Same(AsyncEvent::kPortActive, IBV_EVENT_PORT_ACTIVE) &&
              Same(AsyncEvent::kPortError, IBV_EVENT_PORT_ERR));

static_assert(Same(Opcode::kCompareAndSwap, IBV_WR_ATOMIC_CMP_AND_SWP) &&
              Same(Opcode::kFetchAndAdd, IBV_WR_ATOMIC_FETCH_AND_ADD) &&
              Same(Opcode::kLocalInvalidate, IBV_WR_LOCAL_INV) &&
              Same(Opcode::kBindWindow, IBV_WR_BIND_MW) &&
              Same(Opcode::kSendWithInvalidate, IBV_WR_SEND_WITH_INV) &&
              Same(Opcode::kAtomicWrite, IBV_WR_ATOMIC_WRITE));

static_assert(Same(CompletionOpcode::kCompareAndSwap, IBV_WC_COMP_SWAP) &&
              Same(CompletionOpcode::kFetchAndAdd, IBV_WC_FETCH_ADD) &&
              Same(CompletionOpcode::kBindWindow, IBV_WC_BIND_MW) &&
              Same(CompletionOpcode::kLocalInvalidate, IBV_WC_LOCAL_INV) &&
              Same(CompletionOpcode::kAtomicWrite, IBV_WC_ATOMIC_WRITE) &&
              Same(completion_flag::kWithGrh, IBV_WC_GRH) &&
              Same(completion_flag::kWithInvalidate, IBV_WC_WITH_INV));

static_assert(Same(access_flag::kBindWindow, IBV_ACCESS_MW_BIND) &&
              Same(access_flag::kZeroBased, IBV_ACCESS_ZERO_BASED) &&
              Same(access_flag::kRelaxedOrdering, IBV_ACCESS_RELAXED_ORDERING) &&
              Same(WindowType::kType1, IBV_MW_TYPE_1) && Same(WindowType::kType2, IBV_MW_TYPE_2) &&
              Same(Status::kWindowBind, IBV_WC_MW_BIND_ERR));

static_assert(Same(QpType::kUc, IBV_QPT_UC) && Same(QpType::kUd, IBV_QPT_UD) &&
              Same(AsyncEvent::kSrqLimitReached, IBV_EVENT_SRQ_LIMIT_REACHED) &&
              Same(AsyncEvent::kGidChanged, IBV_EVENT_GID_CHANGE) &&
              Same(AsyncEvent::kLastReceiveReached, IBV_EVENT_QP_LAST_WQE_REACHED));

namespace bit = abi::qp_mask;
static_assert(Same(bit::kState, IBV_QP_STATE) && Same(bit::kCurrentState, IBV_QP_CUR_STATE) &&
              Same(bit::kNotifyWhenDrained, IBV_QP_EN_SQD_ASYNC_NOTIFY) &&
              Same(bit::kAccess, IBV_QP_ACCESS_FLAGS) && Same(bit::kPkeyIndex, IBV_QP_PKEY_INDEX) &&
              Same(bit::kPort, IBV_QP_PORT) && Same(bit::kQkey, IBV_QP_QKEY) &&
              Same(bit::kPath, IBV_QP_AV) && Same(bit::kPathMtu, IBV_QP_PATH_MTU) &&
              Same(bit::kTimeout, IBV_QP_TIMEOUT) && Same(bit::kRetryCount, IBV_QP_RETRY_CNT) &&
              Same(bit::kRnrRetry, IBV_QP_RNR_RETRY) && Same(bit::kReceivePsn, IBV_QP_RQ_PSN) &&
              Same(bit::kMaxOutgoingReads, IBV_QP_MAX_QP_RD_ATOMIC) &&
              Same(bit::kAlternatePath, IBV_QP_ALT_PATH) &&
              Same(bit::kMinRnrTimer, IBV_QP_MIN_RNR_TIMER) && Same(bit::kSendPsn, IBV_QP_SQ_PSN) &&
              Same(bit::kMaxIncomingReads, IBV_QP_MAX_DEST_RD_ATOMIC) &&
              Same(bit::kPathMigrationState, IBV_QP_PATH_MIG_STATE) &&
              Same(bit::kPeerQpn, IBV_QP_DEST_QPN));

static_assert(sizeof(abi::WorkCompletion) == sizeof(ibv_wc) &&
              offsetof(abi::WorkCompletion, length) == offsetof(ibv_wc, byte_len) &&
              offsetof(abi::WorkCompletion, qpn) == offsetof(ibv_wc, qp_num) &&
              offsetof(abi::WorkCompletion, flags) == offsetof(ibv_wc, wc_flags) &&
              offsetof(abi::WorkCompletion, source_lid) == offsetof(ibv_wc, slid) &&
              offsetof(abi::WorkCompletion, packet_type) == offsetof(ibv_wc, sl));

static_assert(sizeof(abi::CompletionEventRecord) == sizeof(ib_uverbs_comp_event_desc) &&
              sizeof(abi::AsyncEventRecord) == sizeof(ib_uverbs_async_event_desc) &&
              offsetof(abi::AsyncEventRecord, event) ==
                  offsetof(ib_uverbs_async_event_desc, event_type));

static_assert(Same(cm::PortSpace::kTcp, RDMA_PS_TCP) && Same(cm::PortSpace::kUdp, RDMA_PS_UDP) &&
              Same(cm::PortSpace::kIb, RDMA_PS_IB) && Same(cm::PortSpace::kIpoib, RDMA_PS_IPOIB));

static_assert(Same(cm::Event::kAddressResolved, RDMA_CM_EVENT_ADDR_RESOLVED) &&
              Same(cm::Event::kAddressError, RDMA_CM_EVENT_ADDR_ERROR) &&
              Same(cm::Event::kRouteResolved, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
              Same(cm::Event::kConnectRequest, RDMA_CM_EVENT_CONNECT_REQUEST) &&
              Same(cm::Event::kConnectResponse, RDMA_CM_EVENT_CONNECT_RESPONSE) &&
              Same(cm::Event::kUnreachable, RDMA_CM_EVENT_UNREACHABLE) &&
              Same(cm::Event::kRejected, RDMA_CM_EVENT_REJECTED) &&
              Same(cm::Event::kEstablished, RDMA_CM_EVENT_ESTABLISHED) &&
              Same(cm::Event::kDisconnected, RDMA_CM_EVENT_DISCONNECTED) &&
              Same(cm::Event::kDeviceRemoval, RDMA_CM_EVENT_DEVICE_REMOVAL) &&
              Same(cm::Event::kMulticastJoin, RDMA_CM_EVENT_MULTICAST_JOIN) &&
              Same(cm::Event::kTimewaitExit, RDMA_CM_EVENT_TIMEWAIT_EXIT));

}  // namespace
}  // namespace freeflow
