#include "tests/nic/null_device.h"

#include <infiniband/mlx5dv.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "backends/mlx5/mlx5.h"
#include "backends/mlx5/recorded_devices.h"

namespace freeflow::test {

NullDevice null_device;

verbs::Config NullDevice::Config() {
  verbs::Config config =
      mlx5::Choose({{ConnectX6OnEthernet()}}, {.wire = {backend::PerPriority{1, 2, 3}}})
          .config.value();
  config.create_cq = verbs::DeviceCq::Make;
  config.open_lender = nullptr;
  return config;
}

namespace {

struct Cq : ibv_cq {
  std::vector<ibv_wc> completions;
};

// The benchmark leaves these two out of its count, by name.
[[gnu::noinline]] int NullPostSend(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*bad*/) {
  ++null_device.doorbells;
  for (; request != nullptr; request = request->next) {
    if ((request->send_flags & IBV_SEND_SIGNALED) == 0) continue;
    static_cast<Cq*>(qp->send_cq)
        ->completions.push_back(
            {.wr_id = request->wr_id,
             .status = qp->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS,
             .opcode = IBV_WC_RDMA_WRITE,
             .byte_len = NullDevice::kPoison,
             .imm_data = NullDevice::kPoison,
             .qp_num = qp->qp_num,
             .src_qp = NullDevice::kPoison,
             .pkey_index = UINT16_MAX,
             .slid = UINT16_MAX,
             .sl = UINT8_MAX,
             .dlid_path_bits = UINT8_MAX});
  }
  return 0;
}

[[gnu::noinline]] int NullPollCq(ibv_cq* cq, int most, ibv_wc* completions) {
  std::vector<ibv_wc>& waiting = static_cast<Cq*>(cq)->completions;
  const int count = std::min(most, static_cast<int>(waiting.size()));
  std::copy_n(waiting.begin(), count, completions);
  waiting.erase(waiting.begin(), waiting.begin() + count);
  return count;
}

int LimitRate(ibv_qp* qp, ibv_qp_rate_limit_attr* limit) {
  const std::scoped_lock lock(null_device.mutex);
  null_device.rate_limits[qp->qp_num] = limit->rate_limit;
  return 0;
}

ibv_qp* NewQp(ibv_pd* pd, ibv_cq* cq, ibv_qp_type type, uint32_t flags) {
  const std::scoped_lock lock(null_device.mutex);
  uint32_t number = 2;
  while (!null_device.qp_numbers.insert(number).second) ++number;
  null_device.creation_flags[number] = flags;
  return new ibv_qp{
      .context = pd->context, .pd = pd, .send_cq = cq, .qp_num = number, .qp_type = type};
}

template <typename T>
int Delete(T* object) {
  delete object;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  static ibv_device device{.name = "mlx5_bond_0"};
  static ibv_device* list = &device;
  *count = 1;
  return &list;
}

void ibv_free_device_list(ibv_device** /*list*/) {}

ibv_context* ibv_open_device(ibv_device* device) {
  auto* verbs = new verbs_context{.modify_qp_rate_limit = LimitRate, .sz = sizeof(verbs_context)};
  ibv_context& context = verbs->context;
  context.device = device;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.async_fd = eventfd(0, 0);
  context.ops.post_send = NullPostSend;
  context.ops.poll_cq = NullPollCq;
  context.ops.post_recv = [](ibv_qp*, ibv_recv_wr*, ibv_recv_wr**) { return 0; };
  context.ops.req_notify_cq = [](ibv_cq*, int) { return 0; };
  return &context;
}

int ibv_close_device(ibv_context* context) {
  return close(context->async_fd) | Delete(verbs_get_ctx(context));
}
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{context, eventfd(0, 0)};
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return close(channel->fd) | Delete(channel);
}
int ibv_get_async_event(ibv_context* /*context*/, ibv_async_event* event) {
  event->event_type = null_device.next_event;
  return 0;
}

// The real one would query this device through the real libibverbs.
rdma_event_channel* rdma_create_event_channel() { return nullptr; }

void ibv_ack_async_event(ibv_async_event* /*event*/) {}
ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
int ibv_dealloc_pd(ibv_pd* pd) { return Delete(pd); }
ibv_cq* ibv_create_cq(ibv_context* context, int /*entries*/, void* /*owner*/,
                      ibv_comp_channel* /*channel*/, int /*vector*/) {
  return new Cq{{context}};
}
int ibv_destroy_cq(ibv_cq* cq) { return Delete(static_cast<Cq*>(cq)); }
int ibv_dereg_mr(ibv_mr* region) { return Delete(region); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t /*iova*/,
                         unsigned access) {
  const std::scoped_lock lock(null_device.mutex);
  null_device.region_access.push_back(access);
  const auto key = static_cast<uint32_t>(null_device.region_access.size());
  return new ibv_mr{pd->context, pd, address, length, 0, key, key};
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* /*pd*/, uint64_t /*offset*/, size_t /*length*/, uint64_t /*iova*/,
                          int /*fd*/, int /*access*/) {
  errno = EOPNOTSUPP;
  return nullptr;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* creation) {
  return NewQp(pd, creation->send_cq, creation->qp_type, 0);
}

// A request holds 512 bytes, of which a bind takes 192.
ibv_qp* mlx5dv_create_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* creation,
                         mlx5dv_qp_init_attr* own) {
  errno = EINVAL;
  if (creation->cap.max_inline_data + 4 > 320 || creation->cap.max_send_sge > 20) return nullptr;
  return NewQp(creation->pd, creation->send_cq, creation->qp_type, own->create_flags);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  const std::scoped_lock lock(null_device.mutex);
  qp->state = attributes->qp_state;
  if (mask & IBV_QP_AV) null_device.paths[qp->qp_num] = attributes->ah_attr;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const std::scoped_lock lock(null_device.mutex);
  null_device.qp_numbers.erase(qp->qp_num);
  return Delete(qp);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace freeflow::test
