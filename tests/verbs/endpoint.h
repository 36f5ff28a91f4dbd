// A small wrapper of stock libibverbs for tests. It needs nothing of FreeFlow, so the tests run on
// bare SoftRoCE too.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

namespace freeflow::test {

inline constexpr int kFullAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint8_t kGidIndex = 1;
inline constexpr uint32_t kQkey = 0x1111;
inline constexpr uint32_t kGrhBytes = 40;
inline constexpr std::chrono::seconds kTimeout{60};

// Stops the program with errno's text. For set-up that no test expects to fail.
void Require(bool ok, const char* what);

// Its destructor reports a failure to destroy.
template <typename T>
using Owned = std::shared_ptr<T>;

template <typename T>
Owned<T> Own(T* object, int (*destroy)(T*), const char* what) {
  Require(object != nullptr, what);
  return {object, [destroy, what](T* unused) { Require((errno = destroy(unused)) == 0, what); }};
}

bool Eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds time_limit = kTimeout);
bool IsReadable(int fd, std::chrono::milliseconds time_limit = kTimeout);

struct Device {
  // The first, or the one with the index in TEST_DEVICE.
  Device();

  Owned<ibv_mr> Register(std::span<std::byte> memory, int access = kFullAccess) const;
  Owned<ibv_cq> CreateCq(int entries = 256, ibv_comp_channel* channel = nullptr) const;
  Owned<ibv_ah> CreateAddress(const ibv_gid& to) const;
  Owned<ibv_srq> CreateSrq(uint32_t receives) const;
  ibv_device_attr Attributes() const;
  bool IsVirtual() const;
  // Acknowledged already. None if none comes.
  std::optional<ibv_async_event> NextEvent(std::chrono::milliseconds time_limit = kTimeout) const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  ibv_gid gid{};
};

// The heap or, if TEST_BUFFER_FOLDER is set, MAP_SHARED files in that folder.
std::pmr::memory_resource* BufferMemory();

// A registered, zeroed buffer.
struct Buffer {
  Buffer(const Device& device, size_t size, int access = kFullAccess)
      : bytes(size, BufferMemory()), region(device.Register(bytes, access)) {}

  std::span<std::byte> Part(size_t offset, size_t length) {
    return std::span(bytes).subspan(offset, length);
  }
  uint64_t Address(size_t offset = 0) const {
    return reinterpret_cast<uint64_t>(bytes.data() + offset);
  }
  ibv_sge Entry(size_t offset, size_t length) const {
    return {Address(offset), static_cast<uint32_t>(length), region->lkey};
  }
  ibv_sge All() const { return Entry(0, bytes.size()); }

  std::pmr::vector<std::byte> bytes;
  Owned<ibv_mr> region;
};

inline ibv_sge EntryFor(const ibv_mr& region) {
  return {reinterpret_cast<uint64_t>(region.addr), static_cast<uint32_t>(region.length),
          region.lkey};
}

// Signalled.
ibv_send_wr Request(ibv_wr_opcode opcode, uint64_t id = 0, uint64_t remote_address = 0,
                    uint32_t rkey = 0);
inline ibv_send_wr Request(ibv_wr_opcode opcode, const ibv_mr& target) {
  return Request(opcode, 0, reinterpret_cast<uint64_t>(target.addr), target.rkey);
}

ibv_send_wr Datagram(ibv_ah* address, uint32_t qpn, uint32_t qkey = kQkey);
ibv_send_wr Atomic(ibv_wr_opcode opcode, uint64_t address, uint32_t key, uint64_t compare_or_add,
                   uint64_t swap = 0);
int PostSharedReceive(ibv_srq* srq, uint64_t id, ibv_sge entry);

ibv_wc AwaitCompletion(ibv_cq* cq);

// A QP and the CQ of both its queues. Change the settings before Create() or Connect().
struct Endpoint {
  explicit Endpoint(const Device& owner) : device(owner) {}

  void Create();
  int Modify(ibv_qp_state state, int mask = 0);
  // The attributes that the transition from the state before needs.
  int RequiredMask(ibv_qp_state state) const;
  void Connect(const ibv_gid& peer, uint32_t peer_qpn);
  ibv_qp_state State() const;

  int Post(ibv_send_wr request, std::vector<ibv_sge> list = {}) const;
  int PostReceive(uint64_t id, std::vector<ibv_sge> list) const;
  ibv_wc Await() const { return AwaitCompletion(cq.get()); }
  // Posts and waits.
  ibv_wc_status Do(const ibv_send_wr& request, std::vector<ibv_sge> list = {}) const;
  bool StaysQuiet() const;

  const Device& device;
  ibv_qp_init_attr init{.cap = {64, 64, 4, 4, 128}, .qp_type = IBV_QPT_RC};
  ibv_qp_attr attributes{.path_mtu = IBV_MTU_1024,
                         .qkey = kQkey,
                         .qp_access_flags = kFullAccess,
                         .max_rd_atomic = 4,
                         .max_dest_rd_atomic = 4,
                         .min_rnr_timer = 12,
                         .port_num = 1,
                         .timeout = 14,
                         .retry_cnt = 7,
                         .rnr_retry = 7};
  Owned<ibv_srq> srq;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> qp;
};

// Creates whichever has no QP yet.
void Connect(Endpoint& first, Endpoint& second);

}  // namespace freeflow::test
