#include "tests/verbs/endpoint.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace freeflow::test {

void Require(bool ok, const char* what) {
  if (ok) return;
  std::perror(what);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

std::pmr::memory_resource* BufferMemory() {
  static const char* const kFolder = std::getenv("TEST_BUFFER_FOLDER");
  static class : public std::pmr::memory_resource {
    void* do_allocate(size_t bytes, size_t /*alignment*/) override {
      const int fd = open(kFolder, O_TMPFILE | O_RDWR, 0600);
      void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
      Require(ftruncate(fd, static_cast<off_t>(bytes)) == 0 && pages != MAP_FAILED, kFolder);
      close(fd);
      return pages;
    }
    void do_deallocate(void* pages, size_t bytes, size_t /*alignment*/) override {
      munmap(pages, bytes);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
      return this == &other;
    }
  } files;
  return kFolder == nullptr ? std::pmr::new_delete_resource() : &files;
}

bool Eventually(const std::function<bool()>& condition, std::chrono::milliseconds time_limit) {
  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

bool IsReadable(int fd, std::chrono::milliseconds time_limit) {
  pollfd watched{fd, POLLIN, 0};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(time_limit.count()))) == 1;
}

Device::Device() {
  const char* wanted = std::getenv("TEST_DEVICE");
  const int index = wanted == nullptr ? 0 : std::stoi(wanted);
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  Require(index < count, "finding a device");
  context = Own(ibv_open_device(list[index]), ibv_close_device, "device");
  ibv_free_device_list(list);
  pd = Own(ibv_alloc_pd(context.get()), ibv_dealloc_pd, "PD");
  Require(ibv_query_gid(context.get(), 1, kGidIndex, &gid) == 0, "GID");
}

Owned<ibv_mr> Device::Register(std::span<std::byte> memory, int access) const {
  return Own(ibv_reg_mr(pd.get(), memory.data(), memory.size(), access), ibv_dereg_mr, "region");
}

Owned<ibv_cq> Device::CreateCq(int entries, ibv_comp_channel* channel) const {
  return Own(ibv_create_cq(context.get(), entries, nullptr, channel, 0), ibv_destroy_cq, "CQ");
}

Owned<ibv_ah> Device::CreateAddress(const ibv_gid& to) const {
  ibv_ah_attr path{
      .grh = {.dgid = to, .sgid_index = kGidIndex, .hop_limit = 64}, .is_global = 1, .port_num = 1};
  return Own(ibv_create_ah(pd.get(), &path), ibv_destroy_ah, "address handle");
}

Owned<ibv_srq> Device::CreateSrq(uint32_t receives) const {
  ibv_srq_init_attr creation{.attr = {.max_wr = receives, .max_sge = 2}};
  return Own(ibv_create_srq(pd.get(), &creation), ibv_destroy_srq, "SRQ");
}

ibv_device_attr Device::Attributes() const {
  ibv_device_attr attributes{};
  Require(ibv_query_device(context.get(), &attributes) == 0, "querying the device");
  return attributes;
}

bool Device::IsVirtual() const {
  return std::string_view(context->device->name).starts_with("rxe_ff");
}

std::optional<ibv_async_event> Device::NextEvent(std::chrono::milliseconds time_limit) const {
  ibv_async_event event{};
  if (!IsReadable(context->async_fd, time_limit) ||
      ibv_get_async_event(context.get(), &event) != 0) {
    return std::nullopt;
  }
  ibv_ack_async_event(&event);
  return event;
}

ibv_send_wr Request(ibv_wr_opcode opcode, uint64_t id, uint64_t remote_address, uint32_t rkey) {
  ibv_send_wr request{.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {remote_address, rkey};
  return request;
}

ibv_send_wr Datagram(ibv_ah* address, uint32_t qpn, uint32_t qkey) {
  ibv_send_wr request = Request(IBV_WR_SEND);
  request.wr.ud = {address, qpn, qkey};
  return request;
}

ibv_send_wr Atomic(ibv_wr_opcode opcode, uint64_t address, uint32_t key, uint64_t compare_or_add,
                   uint64_t swap) {
  ibv_send_wr request = Request(opcode);
  request.wr.atomic = {address, compare_or_add, swap, key};
  return request;
}

int PostSharedReceive(ibv_srq* srq, uint64_t id, ibv_sge entry) {
  ibv_recv_wr request{id, nullptr, &entry, 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &request, &bad);
}

ibv_wc AwaitCompletion(ibv_cq* cq) {
  ibv_wc completion{};
  const bool came = Eventually([&] { return ibv_poll_cq(cq, 1, &completion) != 0; });
  errno = ETIMEDOUT;
  Require(came, "waiting for a completion");
  return completion;
}

void Endpoint::Create() {
  if (!cq) cq = device.CreateCq();
  init.send_cq = init.recv_cq = cq.get();
  init.srq = srq.get();
  qp = Own(ibv_create_qp(device.pd.get(), &init), ibv_destroy_qp, "QP");
}

int Endpoint::Modify(ibv_qp_state state, int mask) {
  attributes.qp_state = state;
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE | mask);
}

int Endpoint::RequiredMask(ibv_qp_state state) const {
  const bool datagram = init.qp_type == IBV_QPT_UD;
  const bool reliable = init.qp_type == IBV_QPT_RC;
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
      return (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
             (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
      return IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                             IBV_QP_MAX_QP_RD_ATOMIC
                                       : 0);
    default:
      return 0;
  }
}

void Endpoint::Connect(const ibv_gid& peer, uint32_t peer_qpn) {
  attributes.dest_qp_num = peer_qpn;
  attributes.ah_attr = {.grh = {.dgid = peer, .sgid_index = kGidIndex, .hop_limit = 64},
                        .is_global = 1,
                        .port_num = 1};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Require((errno = Modify(state, RequiredMask(state))) == 0, "connecting");
  }
}

ibv_qp_state Endpoint::State() const {
  ibv_qp_attr current{};
  ibv_qp_init_attr creation{};
  Require((errno = ibv_query_qp(qp.get(), &current, IBV_QP_STATE, &creation)) == 0,
          "querying a QP");
  return current.qp_state;
}

int Endpoint::Post(ibv_send_wr request, std::vector<ibv_sge> list) const {
  request.sg_list = list.data();
  request.num_sge = static_cast<int>(list.size());
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp.get(), &request, &bad);
}

int Endpoint::PostReceive(uint64_t id, std::vector<ibv_sge> list) const {
  ibv_recv_wr request{id, nullptr, list.data(), static_cast<int>(list.size())};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp.get(), &request, &bad);
}

ibv_wc_status Endpoint::Do(const ibv_send_wr& request, std::vector<ibv_sge> list) const {
  Require((errno = Post(request, std::move(list))) == 0, "posting");
  return Await().status;
}

bool Endpoint::StaysQuiet() const {
  ibv_wc completion{};
  return !Eventually([&] { return ibv_poll_cq(cq.get(), 1, &completion) != 0; },
                     std::chrono::milliseconds(50));
}

void Connect(Endpoint& first, Endpoint& second) {
  for (Endpoint* endpoint : {&first, &second}) {
    if (!endpoint->qp) endpoint->Create();
  }
  first.Connect(second.device.gid, second.qp->qp_num);
  second.Connect(first.device.gid, first.qp->qp_num);
}

}  // namespace freeflow::test
