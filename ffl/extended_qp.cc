// The ibv_wr_* functions. The send lock is held from wr_start to wr_complete or wr_abort, and the
// router sees none of the requests until then.
#include <cerrno>

#include "ffl/data_path.h"

namespace freeflow::ffl {
namespace {

Qp& QpOf(ibv_qp_ex* qp) { return queue_pairs[qp->qp_base.handle]; }

void Begin(ibv_qp_ex* program_qp, Opcode opcode, uint32_t key, uint64_t address,
           uint32_t immediate) {
  Qp& qp = QpOf(program_qp);
  SendBatch& batch = qp.batch;
  if (batch.error != 0) return;
  batch.last = qp.sends.Reserve(batch.count);
  if (batch.last == nullptr) {
    batch.error = ENOSPC;
    return;
  }
  ++batch.count;
  abi::SendEntry& entry = *batch.last;
  entry.opcode = opcode;
  entry.flags = program_qp->wr_flags & send_flag::kAll & ~send_flag::kInline;
  entry.count = 0;
  entry.request_id = program_qp->wr_id;
  entry.remote_address = address;
  entry.remote_key = VirtualKey{key};
  entry.immediate = immediate;
}

// `fill` returns false if the data does not fit.
template <typename Fill>
void SetData(ibv_qp_ex* program_qp, Fill fill) {
  Qp& qp = QpOf(program_qp);
  if (qp.batch.error != 0) return;
  if (qp.batch.last == nullptr) {
    qp.batch.error = EINVAL;
  } else if (!fill(qp, *qp.batch.last)) {
    qp.batch.error = ENOSPC;
  }
}

void SetList(ibv_qp_ex* program_qp, size_t count, const ibv_sge* list) {
  SetData(program_qp,
          [&](Qp& qp, abi::SendEntry& entry) { return SetScatterList(qp, entry, list, count); });
}

void SetOne(ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
  const ibv_sge one{address, length, key};
  SetList(qp, length == 0 ? 0 : 1, &one);
}

void SetInlineList(ibv_qp_ex* program_qp, size_t count, const ibv_data_buf* list) {
  SetData(program_qp, [&](Qp& qp, abi::SendEntry& entry) {
    entry.flags |= send_flag::kInline;
    for (size_t i = 0; i < count; ++i) {
      if (!AppendInline(qp, entry, list[i].addr, list[i].length)) return false;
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
  for (uint32_t i = 0; error == 0 && i < qp.batch.count; ++i) qp.sends.Publish();
  qp.send_lock.unlock();
  if (error == 0) RingForSends(qp);
  return error;
}

void Abort(ibv_qp_ex* qp) { QpOf(qp).send_lock.unlock(); }

}  // namespace

void InstallExtendedQp(ibv_qp_ex& qp) {
  qp.wr_send = [](ibv_qp_ex* self) { Begin(self, Opcode::kSend, 0, 0, 0); };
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

}  // namespace freeflow::ffl
