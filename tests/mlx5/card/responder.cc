#include "tests/mlx5/card/responder.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/mlx5/card/cqes.h"
#include "tests/mlx5/card/memory.h"
#include "tests/mlx5/card/wqes.h"

namespace freeflow::model {
namespace {

using Kind = Header::Kind;

constexpr size_t kGrhBytes = 40;
constexpr uint16_t kFullMember = 0x8000;

Packet Ack() { return {{.kind = Kind::kAck}}; }
Packet Nak(uint8_t syndrome) { return {{.kind = Kind::kNak, .code = syndrome}}; }
Packet RnrNak(const Qp& qp) {
  return {{.kind = Kind::kRnrNak, .code = qp.run.attributes.min_rnr_timer}};
}

bool HasReceive(Qp& qp) { return qp.run.receive || (qp.run.receive = TakeReceive(*qp.receives)); }

Receive EndReceive(Qp& qp) { return *std::exchange(qp.run.receive, std::nullopt); }

// RC tells the program by an event, since no receive is involved.
Packet Refuse(Qp& qp, uint8_t syndrome) {
  if (qp.type == IBV_QPT_RC) {
    qp.context->events->Raise(qp.user_handle, syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR
                                                  ? IBV_EVENT_QP_ACCESS_ERR
                                                  : IBV_EVENT_QP_REQ_ERR);
    FailQp(qp);
  }
  return Nak(syndrome);
}

Packet RefuseReceive(Qp& qp, uint8_t own_syndrome, uint8_t peer_syndrome) {
  FailReceive(qp, EndReceive(qp), own_syndrome);
  FailQp(qp);
  return Nak(peer_syndrome);
}

Packet RespondToSend(Qp& qp, const Packet& request) {
  const Header& header = request.header;
  if (!HasReceive(qp)) return RnrNak(qp);
  const std::vector<Sge>& sges = qp.run.receive->sges;
  if (header.offset + request.payload.size() > LengthOf(sges)) {
    return qp.type != IBV_QPT_RC ? Nak(0)
                                 : RefuseReceive(qp, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                                                 MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
  }
  const bool to_cqe = qp.scatters_to_cqe && header.message_bytes <= kMaxScatteredToCqe;
  if (!to_cqe && !Scatter(qp, qp.receives->pd, sges, header.offset, request.payload))
    return RefuseReceive(qp, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
  if (!header.is_last()) return Ack();
  if (header.opcode == MLX5_OPCODE_SEND_INVAL) {
    Mkey* window = FindMkey(*qp.context, be32toh(header.immediate));
    if (window == nullptr || window->window_type != IBV_MW_TYPE_2 || window->qpn != qp.qpn)
      return Refuse(qp, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
    window->is_free = true;
  }
  CompleteReceive(qp, EndReceive(qp), header, header.message_bytes,
                  std::span(request.payload).first(to_cqe ? header.message_bytes : 0));
  return Ack();
}

Packet RunAtomic(const Header& header, uint64_t address) {
  Packet reply = Ack();
  reply.payload.resize(sizeof(uint64_t));
  ReadMemory(address, reply.payload);
  uint64_t word = 0;
  std::memcpy(&word, reply.payload.data(), sizeof word);
  if (header.opcode == MLX5_OPCODE_ATOMIC_CS && word != header.compare) return reply;
  word = header.swap_or_add + (header.opcode == MLX5_OPCODE_ATOMIC_FA ? word : 0);
  WriteMemory(address, std::as_bytes(std::span(&word, 1)));
  return reply;
}

Packet RespondToRdma(Qp& qp, const Packet& request, uint32_t access) {
  const Header& header = request.header;
  const bool atomic = access == IBV_ACCESS_REMOTE_ATOMIC;
  if ((qp.run.attributes.qp_access_flags & access) == 0 || (atomic && header.address % 8 != 0))
    return Refuse(qp, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
  // A message of no bytes needs no key.
  const uint32_t length = atomic ? 8 : header.message_bytes;
  const std::optional<uint64_t> start =
      length == 0 ? 0 : Translate(qp, qp.pd, {header.address, length, header.rkey}, access);
  if (!start) return Refuse(qp, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
  if (atomic) return RunAtomic(header, *start);
  Packet reply = Ack();
  if (access == IBV_ACCESS_REMOTE_READ) {
    reply.payload.resize(header.burst_bytes());
    ReadMemory(*start + header.offset, reply.payload);
    return reply;
  }
  const bool completes = header.opcode == MLX5_OPCODE_RDMA_WRITE_IMM && header.is_last();
  if (completes && !HasReceive(qp)) return RnrNak(qp);
  WriteMemory(*start + header.offset, request.payload);
  if (completes) CompleteReceive(qp, EndReceive(qp), header, header.message_bytes);
  return reply;
}

Packet Respond(Qp& qp, const Packet& request) {
  switch (request.header.opcode) {
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      return RespondToRdma(qp, request, IBV_ACCESS_REMOTE_WRITE);
    case MLX5_OPCODE_RDMA_READ:
      return RespondToRdma(qp, request, IBV_ACCESS_REMOTE_READ);
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
      return RespondToRdma(qp, request, IBV_ACCESS_REMOTE_ATOMIC);
    default:
      return RespondToSend(qp, request);
  }
}

// RoCE v2 over IPv4 fills only the last 20 bytes, with the IP header.
std::vector<std::byte> GrhOf(const Header& header) {
  std::vector<std::byte> grh(kGrhBytes, std::byte{0xa5});
  if (!header.global) return grh;
  const Gid& from = header.from.gid;
  const bool ipv4 = std::count(from.begin(), from.begin() + 10, 0) == 10;
  const size_t length = ipv4 ? 4 : from.size();
  grh[ipv4 ? 20 : 0] = ipv4 ? std::byte{0x45} : std::byte{0x60};
  std::memcpy(&grh[kGrhBytes - 2 * length], &from[from.size() - length], length);
  std::memcpy(&grh[kGrhBytes - length], &header.to.gid[from.size() - length], length);
  return grh;
}

void OnDatagram(Qp& qp, const Packet& request) {
  if (request.header.qkey != qp.run.attributes.qkey) return;
  Packet whole{request.header, GrhOf(request.header)};
  whole.payload.insert(whole.payload.end(), request.payload.begin(), request.payload.end());
  whole.header.message_bytes += kGrhBytes;
  RespondToSend(qp, whole);
}

// UC drops the rest of a message of which it has missed a part, and takes any PSN at the next.
void OnUnreliable(Qp& qp, const Packet& request) {
  const Header& header = request.header;
  Qp::Run& run = qp.run;
  if (header.offset != 0 &&
      (header.psn != run.attributes.rq_psn || header.offset != run.next_offset))
    return;
  const bool placed = Respond(qp, request).header.kind == Kind::kAck;
  run.next_offset = placed ? header.offset + kBurstBytes : 0;
  run.attributes.rq_psn = (header.psn + 1) & kPsnMask;
}

void OnReliable(Wire& wire, Qp& qp, const Packet& request) {
  Qp::Run& run = qp.run;
  const uint32_t psn = request.header.psn;
  if (psn != run.attributes.rq_psn) {
    if (run.last_reply && run.last_reply->header.psn == psn)
      wire.Transmit(qp, run.path, *run.last_reply);
    return;
  }
  Packet reply = Respond(qp, request);
  reply.header.psn = psn;
  reply.header.to_qpn = run.attributes.dest_qp_num;
  if (reply.header.kind == Kind::kAck) {
    run.attributes.rq_psn = (psn + 1) & kPsnMask;
    run.last_reply = reply;
  }
  wire.Transmit(qp, run.path, std::move(reply));
}

}  // namespace

bool Accepts(const Qp& qp, const Header& header) {
  if ((qp.state() != IBV_QPS_RTR && qp.state() != IBV_QPS_RTS) || header.qp_type != qp.type)
    return false;
  const Port& port = *qp.context->card->FindPort(qp.run.attributes.port_num);
  const uint16_t pkey = port.pkeys.at(qp.run.attributes.pkey_index);
  const bool has_gid = std::ranges::any_of(
      port.gids, [&](const auto& slot) { return slot.second == header.to.gid; });
  if (!port.active || header.to.link_address != port.link_address || (header.global && !has_gid) ||
      ((pkey ^ header.pkey) & ~kFullMember) != 0 || ((pkey | header.pkey) & kFullMember) == 0)
    return false;
  const Endpoint& peer = qp.run.path.to;
  return qp.type == IBV_QPT_UD || (header.global ? header.from.gid == peer.gid
                                                 : header.from.link_address == peer.link_address);
}

void OnRequest(Wire& wire, Qp& qp, const Packet& request) {
  if (qp.type == IBV_QPT_UD) return OnDatagram(qp, request);
  qp.type == IBV_QPT_UC ? OnUnreliable(qp, request) : OnReliable(wire, qp, request);
}

}  // namespace freeflow::model
