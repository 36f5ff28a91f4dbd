// ibv_start_poll() and its companions. The CQ's lock is held from a start that succeeds to the end.
#include <cerrno>

#include "ffl/datapath/data_path.h"

namespace freeflow::ffl {
namespace {

Cq& CqOf(ibv_cq_ex* cq) { return completion_queues.Of(cq); }
const abi::WorkCompletion& Current(ibv_cq_ex* cq) { return *CqOf(cq).current; }

int Next(ibv_cq_ex* program_cq) {
  Cq& cq = CqOf(program_cq);
  const abi::WorkCompletion* next = cq.direct != nullptr ? &cq.taken : cq.ring.Peek();
  if (cq.direct != nullptr ? cq.direct->Poll({&cq.taken, 1}) == 0 : next == nullptr) return ENOENT;
  if (cq.direct == nullptr) cq.ring.Take();
  cq.current = next;
  program_cq->status = static_cast<ibv_wc_status>(next->status);
  program_cq->wr_id = next->request_id;
  return 0;
}

int Start(ibv_cq_ex* program_cq, ibv_poll_cq_attr* /*attributes*/) {
  Cq& cq = CqOf(program_cq);
  cq.lock.lock();
  if (Next(program_cq) == 0) {
    OnFruitfulPoll();
    return 0;
  }
  cq.lock.unlock();
  OnEmptyPoll(cq);
  return ENOENT;
}

void End(ibv_cq_ex* program_cq) {
  Cq& cq = CqOf(program_cq);
  if (cq.current == nullptr) return;  // the start failed, and some programs end it all the same
  cq.current = nullptr;
  if (cq.direct == nullptr) cq.ring.Release();
  cq.lock.unlock();
}

}  // namespace

void InstallExtendedCq(ibv_cq_ex& cq) {
  cq.start_poll = Start;
  cq.next_poll = Next;
  cq.end_poll = End;
  cq.read_opcode = [](ibv_cq_ex* self) { return static_cast<ibv_wc_opcode>(Current(self).opcode); };
  cq.read_vendor_err = [](ibv_cq_ex* self) { return Current(self).vendor_error; };
  cq.read_byte_len = [](ibv_cq_ex* self) { return Current(self).length; };
  cq.read_imm_data = [](ibv_cq_ex* self) { return Current(self).immediate; };
  cq.read_qp_num = [](ibv_cq_ex* self) { return Raw(Current(self).qpn); };
  cq.read_src_qp = [](ibv_cq_ex* self) { return Raw(Current(self).source_qpn); };
  cq.read_wc_flags = [](ibv_cq_ex* self) { return Current(self).flags; };
  cq.read_slid = [](ibv_cq_ex* self) { return uint32_t{Current(self).source_lid}; };
  cq.read_sl = [](ibv_cq_ex* self) { return Current(self).packet_type; };
  cq.read_dlid_path_bits = [](ibv_cq_ex*) { return uint8_t{0}; };
}

}  // namespace freeflow::ffl
