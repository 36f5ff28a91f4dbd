// The ibv_wr_* functions. The send lock is held from wr_start to wr_complete or wr_abort, and the
// router sees none of the requests until then.
#include <atomic>
#include <cerrno>
#include <utility>

#include "ffl/datapath/data_path.h"

namespace freeflow::ffl {
namespace {

Qp& QpOf(ibv_qp_ex* qp) { return queue_pairs.Of(&qp->qp_base); }

// Null if the batch has failed.
abi::SendWqe* Begin(ibv_qp_ex* program_qp, Opcode opcode, uint32_t key = 0, uint64_t address = 0,
                    uint32_t immediate = 0) {
  Qp& qp = QpOf(program_qp);
  SendBatch& batch = qp.batch;
  if (batch.error != 0) return nullptr;
  batch.last = qp.sends.Reserve(batch.count);
  if (batch.last == nullptr) {
    batch.error = ENOSPC;
    return nullptr;
  }
  ++batch.count;
  abi::SendWqe& entry = *batch.last;
  entry.opcode = opcode;
  entry.flags = program_qp->wr_flags & send_flag::kAll & ~send_flag::kInline;
  entry.count = 0;
  entry.request_id = program_qp->wr_id;
  entry.remote_address = address;
  entry.rkey = VirtualKey{key};
  entry.immediate = immediate;
  // A datagram goes nowhere until it is given an address.
  batch.data =
      qp.type == QpType::kUd ? SetOperands(entry, abi::DatagramOperands{}) : abi::PayloadOf(entry);
  return &entry;
}

// For a request with operands, which has no room for them on a UD QP.
abi::SendWqe* BeginConnected(ibv_qp_ex* program_qp, Opcode opcode, uint32_t key = 0,
                             uint64_t address = 0) {
  Qp& qp = QpOf(program_qp);
  if (qp.type == QpType::kUd) qp.batch.error = EINVAL;
  abi::SendWqe* entry = Begin(program_qp, opcode, key, address);
  qp.batch.data = nullptr;
  return entry;
}

void BeginAtomic(ibv_qp_ex* qp, Opcode opcode, uint32_t key, uint64_t address,
                 const abi::AtomicOperands& operands) {
  if (abi::SendWqe* entry = BeginConnected(qp, opcode, key, address)) {
    QpOf(qp).batch.data = SetOperands(*entry, operands);
  }
}

void AtomicWrite(ibv_qp_ex* qp, uint32_t key, uint64_t address, const void* value) {
  if (abi::SendWqe* entry = BeginConnected(qp, Opcode::kAtomicWrite, key, address)) {
    entry->flags |= send_flag::kInline;
    entry->count = kAtomicBytes;
    std::memcpy(abi::PayloadOf(*entry), value, kAtomicBytes);
  }
}

void Bind(ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* binding) {
  if (abi::SendWqe* entry = BeginConnected(qp, Opcode::kBindWindow)) {
    SetBinding(*entry, *window, key, *binding);
  }
}

void SetAddress(ibv_qp_ex* program_qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
  Qp& qp = QpOf(program_qp);
  if (qp.batch.error != 0) return;
  if (qp.type != QpType::kUd || qp.batch.last == nullptr || ah == nullptr) {
    qp.batch.error = EINVAL;
  } else {
    SetDestination(qp, *qp.batch.last, *ah, qpn, qkey);
  }
}

// `fill` returns false if the data does not fit. A request that takes no data ignores it.
template <typename Fill>
void SetData(ibv_qp_ex* program_qp, Fill fill) {
  Qp& qp = QpOf(program_qp);
  SendBatch& batch = qp.batch;
  if (batch.error != 0) return;
  if (batch.last == nullptr) {
    batch.error = EINVAL;
  } else if (batch.data != nullptr && !fill(qp, *batch.last, batch.data)) {
    batch.error = ENOSPC;
  }
}

void SetList(ibv_qp_ex* program_qp, size_t count, const ibv_sge* list) {
  SetData(program_qp, [&](Qp& qp, abi::SendWqe& entry, std::byte* data) {
    return SetScatterList(qp, entry, data, list, count);
  });
}

void SetOne(ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
  const ibv_sge one{address, length, key};
  SetList(qp, length == 0 ? 0 : 1, &one);
}

void SetInlineList(ibv_qp_ex* program_qp, size_t count, const ibv_data_buf* list) {
  SetData(program_qp, [&](Qp& qp, abi::SendWqe& entry, std::byte* data) {
    if (Fetches(entry.opcode)) return false;
    entry.flags |= send_flag::kInline;
    for (size_t i = 0; i < count; ++i) {
      if (!AppendInline(qp, entry, data, list[i].addr, list[i].length)) return false;
    }
    return true;
  });
}

void SetInline(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf one{address, length};
  SetInlineList(qp, 1, &one);
}

void Start(ibv_qp_ex* program_qp) {
  Qp& qp = QpOf(program_qp);
  qp.send_lock.lock();
  qp.batch = {.error = TakesSends(qp) ? 0 : EINVAL};
}

int Complete(ibv_qp_ex* program_qp) {
  Qp& qp = QpOf(program_qp);
  const int error = qp.batch.error;
  const uint32_t count = error == 0 ? qp.batch.count : 0;
  const uint32_t start = qp.sends.produced();
  const abi::Slots& slots = qp.sends.slots();
  for (uint32_t index = start; index != start + count; ++index) {
    auto& entry = slots.At<abi::SendWqe>(index);
    if (SendDirectly(qp, entry)) continue;
    // Those that went direct have left their slots free.
    if (auto& next = slots.At<abi::SendWqe>(qp.sends.produced()); &next != &entry)
      std::memcpy(&next.opcode, &entry.opcode, slots.stride - offsetof(abi::SendWqe, opcode));
    qp.sends.Publish();
  }
  UnlockSends(qp, start);
  return error;
}

void Abort(ibv_qp_ex* qp) { QpOf(qp).send_lock.unlock(); }

void InstallExtendedQp(ibv_qp_ex& qp) {
  qp.wr_send = [](ibv_qp_ex* self) { Begin(self, Opcode::kSend); };
  qp.wr_send_inv = [](ibv_qp_ex* self, uint32_t key) {
    Begin(self, Opcode::kSendWithInvalidate, key);
  };
  qp.wr_local_inv = [](ibv_qp_ex* self, uint32_t key) {
    BeginConnected(self, Opcode::kLocalInvalidate, key);
  };
  qp.wr_atomic_cmp_swp = [](ibv_qp_ex* self, uint32_t key, uint64_t address, uint64_t compare,
                            uint64_t swap) {
    BeginAtomic(self, Opcode::kCompareAndSwap, key, address, {compare, swap});
  };
  qp.wr_atomic_fetch_add = [](ibv_qp_ex* self, uint32_t key, uint64_t address, uint64_t add) {
    BeginAtomic(self, Opcode::kFetchAndAdd, key, address, {add, 0});
  };
  qp.wr_bind_mw = Bind;
  qp.wr_set_ud_addr = SetAddress;
  qp.wr_send_imm = [](ibv_qp_ex* self, __be32 immediate) {
    Begin(self, Opcode::kSendWithImmediate, 0, 0, immediate);
  };
  qp.wr_rdma_read = [](ibv_qp_ex* self, uint32_t key, uint64_t address) {
    Begin(self, Opcode::kRead, key, address, 0);
  };
  qp.wr_rdma_write = [](ibv_qp_ex* self, uint32_t key, uint64_t address) {
    Begin(self, Opcode::kWrite, key, address, 0);
  };
  qp.wr_rdma_write_imm = [](ibv_qp_ex* self, uint32_t key, uint64_t address, __be32 immediate) {
    Begin(self, Opcode::kWriteWithImmediate, key, address, immediate);
  };
  qp.wr_set_sge = SetOne;
  qp.wr_set_sge_list = SetList;
  qp.wr_set_inline_data = SetInline;
  qp.wr_set_inline_data_list = SetInlineList;
  qp.wr_start = Start;
  qp.wr_complete = Complete;
  qp.wr_abort = Abort;
}

// The same function for every context.
std::atomic<ibv_qp* (*)(ibv_context*, ibv_qp_init_attr_ex*)> provider_create_qp_ex{nullptr};

// The command does not say which ibv_wr_* functions the program asked for, so this must see it. The
// provider refuses those that the QP's type lacks, but a newer one may know of more than these.
ibv_qp* CreateExtendedQp(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  constexpr uint64_t kOffered =
      (IBV_QP_EX_WITH_SEND_WITH_INV * 2 - 1) | IBV_QP_EX_WITH_ATOMIC_WRITE;
  if ((attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
      (attributes->send_ops_flags & ~kOffered)) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_qp* qp = provider_create_qp_ex.load()(context, attributes);
  if (qp == nullptr || !(attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) return qp;
  auto& extended = *reinterpret_cast<ibv_qp_ex*>(qp);
  InstallExtendedQp(extended);
  // Before rdma-core 44 the structure ends earlier, and the provider refuses this flag.
  if (attributes->send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE)
    extended.wr_atomic_write = AtomicWrite;
  return qp;
}

}  // namespace

void InstallQpCreation(ibv_context& context) {
  if (verbs_context* extended = verbs_get_ctx_op(&context, create_qp_ex))
    provider_create_qp_ex = std::exchange(extended->create_qp_ex, CreateExtendedQp);
}

}  // namespace freeflow::ffl
