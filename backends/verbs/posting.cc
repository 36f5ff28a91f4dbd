#include "backends/verbs/posting.h"

#include <algorithm>
#include <utility>

#include "backends/verbs/stopping.h"

namespace freeflow::verbs {
namespace {

static_assert(sizeof(nic::Sge) == sizeof(ibv_sge) &&
              offsetof(nic::Sge, length) == offsetof(ibv_sge, length) &&
              offsetof(nic::Sge, key) == offsetof(ibv_sge, lkey));

// Providers only read it.
ibv_sge* AsEntries(const nic::Sge* sges) {
  return reinterpret_cast<ibv_sge*>(const_cast<nic::Sge*>(sges));
}

Status FillBind(DeviceState& device, QueuePair& qp, const nic::SendRequest& request,
                ibv_send_wr& work) {
  const auto window = device.windows.find(StemOf(request.rkey));
  const auto region = device.regions.find(request.window_region);
  const bool unbinds = request.window_bytes == 0;
  if (window == device.windows.end() || (!unbinds && region == device.regions.end()))
    return Status::kWindowBind;
  work.wr_id |= kBindBit;
  work.imm_data = 0;
  // The rxe provider reads the region even if there is none.
  work.bind_mw = {window->second.get(),
                  Raw(request.rkey),
                  {unbinds ? device.datagrams->region() : region->second.get(),
                   request.remote_address, request.window_bytes, request.window_access}};
  qp.binding = request.rkey;
  return Status::kSuccess;
}

Status FillRare(DeviceState& device, QueuePair& qp, const nic::SendRequest& request,
                ibv_send_wr& work) {
  if (request.opcode == Opcode::kBindWindow) return FillBind(device, qp, request, work);
  if (request.opcode == Opcode::kLocalInvalidate || request.opcode == Opcode::kSendWithInvalidate) {
    work.invalidate_rkey = Raw(request.rkey);
    return Status::kSuccess;
  }
  uint64_t address = request.remote_address;
  PhysicalKey key = request.rkey;
  // A provider may refuse it out of turn. This way it fails in its place, and on both sides.
  if (address % kAtomicBytes != 0) {
    work.wr_id |= kMisalignedBit;
    address = 0;
    key = nic::kNoKey;
  }
  if (request.opcode == Opcode::kAtomicWrite) {
    work.opcode = IBV_WR_RDMA_WRITE;  // one aligned word in one packet
    work.wr.rdma = {address, Raw(key)};
  } else {
    work.wr.atomic = {address, request.compare_or_add, request.swap, Raw(key)};
  }
  return Status::kSuccess;
}

// Fills in all that a SEND, a WRITE or a READ needs.
[[gnu::always_inline]] inline void Fill(const nic::SendRequest& request, ibv_send_wr& work,
                                        ibv_sge& inline_entry) {
  work.wr_id = request.id;
  work.next = &work + 1;
  work.opcode = static_cast<ibv_wr_opcode>(request.opcode);
  work.send_flags = request.flags;
  work.imm_data = request.immediate;
  work.wr.rdma = {request.remote_address, Raw(request.rkey)};
  if (request.flags & send_flag::kInline) {
    inline_entry.addr = reinterpret_cast<uint64_t>(request.inline_bytes);
    inline_entry.length = request.length;
    work.sg_list = &inline_entry;
    work.num_sge = 1;
  } else {
    work.sg_list = AsEntries(request.sges);
    work.num_sge = request.sge_count;
  }
}

// The requests follow the device's completions, and the first has failed with `status`.
[[gnu::noinline]] void Refuse(DeviceState& device, QueuePair& qp,
                              std::span<const nic::SendRequest> requests, Status status) {
  for (const nic::SendRequest& request : requests) {
    qp.unposted.push_back(
        {.tag = qp.tag, .id = request.id, .status = std::exchange(status, Status::kFlushed)});
  }
  Stop(device, qp);
}

// Posts `device.sends` up to `end`. They begin with the first of `requests`.
[[gnu::always_inline]] inline bool PostFilled(DeviceState& device, QueuePair& qp, ibv_send_wr* end,
                                              std::span<const nic::SendRequest> requests) {
  end[-1].next = nullptr;
  ibv_send_wr* bad = device.sends.data();
  if (ibv_post_send(qp.qp.get(), bad, &bad) == 0) return true;
  Refuse(device, qp, requests.subspan(bad - device.sends.data()), Status::kLocalQpOperation);
  return false;
}

[[gnu::noinline]] void PostAnySends(DeviceState& device, QueuePair& qp,
                                    std::span<const nic::SendRequest> requests) {
  Status status = qp.stage == QueuePair::Stage::kRunning ? Status::kSuccess : Status::kFlushed;
  while (status == Status::kSuccess && !requests.empty()) {
    size_t count = 0;
    for (; count < std::min<size_t>(requests.size(), DeviceState::kBatch); ++count) {
      const nic::SendRequest& request = requests[count];
      Fill(request, device.sends[count], device.inline_entries[count]);
      if (request.opcode > Opcode::kRead)
        status = FillRare(device, qp, request, device.sends[count]);
      if (status != Status::kSuccess) break;
    }
    if (count != 0 && !PostFilled(device, qp, device.sends.data() + count, requests)) return;
    requests = requests.subspan(count);
  }
  if (status != Status::kSuccess) Refuse(device, qp, requests, status);
}

// Returns how many it has posted.
template <typename Queue>
size_t PostAll(DeviceState& device, Queue* queue, int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**),
               std::span<const nic::ReceiveRequest> requests) {
  for (size_t done = 0; done < requests.size(); done += DeviceState::kBatch) {
    ibv_recv_wr* work = device.receives.data();
    for (const nic::ReceiveRequest& request :
         requests.subspan(done, std::min<size_t>(requests.size() - done, DeviceState::kBatch))) {
      *work = {kReceiveBit | request.id, work + 1, AsEntries(request.sges), request.sge_count};
      ++work;
    }
    work[-1].next = nullptr;
    ibv_recv_wr* bad = device.receives.data();
    if (post(queue, device.receives.data(), &bad) != 0)
      return done + (bad - device.receives.data());
  }
  return requests.size();
}

}  // namespace

void PostSends(DeviceState& device, QueuePair& qp, std::span<const nic::SendRequest> requests) {
  if (qp.stage != QueuePair::Stage::kRunning || requests.size() - 1 >= DeviceState::kBatch)
    return PostAnySends(device, qp, requests);
  ibv_send_wr* work = device.sends.data();
  ibv_sge* inline_entry = device.inline_entries.data();
  for (const nic::SendRequest& request : requests) {
    if (request.opcode > Opcode::kRead) return PostAnySends(device, qp, requests);
    Fill(request, *work++, *inline_entry++);
  }
  PostFilled(device, qp, work, requests);
}

void PostReceives(DeviceState& device, QueuePair& qp,
                  std::span<const nic::ReceiveRequest> requests) {
  const size_t posted = qp.stage == QueuePair::Stage::kRunning
                            ? PostAll(device, qp.qp.get(), ibv_post_recv, requests)
                            : 0;
  qp.receives_out += posted;
  if (posted == requests.size()) return;
  for (const nic::ReceiveRequest& request : requests.subspan(posted)) {
    qp.unposted.push_back({.tag = qp.tag,
                           .id = request.id,
                           .status = Status::kFlushed,
                           .opcode = CompletionOpcode::kReceive});
  }
  Stop(device, qp);
}

void PostReceives(DeviceState& device, SharedQueue& srq,
                  std::span<const nic::ReceiveRequest> requests) {
  PostAll(device, srq.srq.get(), ibv_post_srq_recv, requests);
}

}  // namespace freeflow::verbs
