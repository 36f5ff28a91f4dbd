// The verbs objects of one open device, as the kernel and the card keep them.
#pragma once

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>

#include <chrono>
#include <deque>
#include <span>

#include "tests/mlx5/card/packet.h"

namespace freeflow::model {

using Clock = std::chrono::steady_clock;

template <typename T>
T* PointerTo(uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A completion channel, or the file of asynchronous events. `descriptor` counts its records.
struct EventFile {
  int descriptor = -1;
  size_t record_bytes = 0;
  std::deque<ib_uverbs_async_event_desc> records;  // a completion event is the first field alone
  std::map<uint64_t, uint32_t> reported;           // by `element`

  void Raise(uint64_t element, uint32_t type = 0);
  // Drops the object's unread events, and returns how many the program has read.
  uint32_t Forget(uint64_t element);
};

// A region or a window.
struct Mkey {
  uint32_t key = 0;
  uint32_t pd = 0;
  uint32_t access = 0;
  uint64_t start = 0;
  uint64_t length = 0;
  uint64_t target = 0;            // where `start` is in the process, or in a window's region
  std::shared_ptr<void> dma_buf;  // the model's mapping of it
  std::shared_ptr<void> pin;

  uint8_t window_type = 0;
  bool is_free = false;
  uint32_t region_key = 0;
  uint32_t qpn = 0;  // of a window of type 2
};

struct Cq {
  uint64_t user_handle = 0;
  std::shared_ptr<EventFile> channel;
  std::span<mlx5_cqe64> entries;
  const volatile uint32_t* record = nullptr;  // the consumer's index
  uint32_t produced = 0;
  std::optional<uint8_t> armed;  // the sequence number of the doorbell
  bool wants_solicited = false;
  std::optional<uint32_t> last_solicited;  // the index after it
  std::optional<uint8_t> fired;
  bool overrun = false;
};

struct ReceiveQueue {
  const std::byte* entries = nullptr;
  uint32_t count = 0;
  uint32_t entry_bytes = 0;
  const volatile uint32_t* record = nullptr;  // the producer's counter
  uint16_t taken = 0;
  bool is_shared = false;
  uint16_t head = 0;  // a shared one is a linked list
  uint32_t pd = 0;
};

struct Sge {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

struct Receive {
  uint16_t index;
  std::vector<Sge> sges;
};

struct Path {
  uint8_t port = 0;
  uint8_t gid_index = 0;
  bool global = false;
  Endpoint to;
};

struct Send {
  uint16_t index = 0;
  bool signalled = false;
  Header header;
  Path path;  // of a datagram
  std::vector<Sge> sges;
  std::vector<std::byte> inline_bytes;
  // Of a UMR.
  mlx5_wqe_umr_ctrl_seg umr{};
  Mkey window;
};

struct Context;

struct Qp {
  Context* context = nullptr;
  uint64_t user_handle = 0;
  uint32_t qpn = 0;
  uint32_t user_index = 0;
  uint32_t pd = 0;
  uint8_t type = 0;
  bool scatters_to_cqe = false;
  uint32_t doorbell_register = 0;  // counted through all pages
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  ReceiveQueue own_receives;
  ReceiveQueue* receives = nullptr;
  std::span<const std::byte> sends;
  const volatile uint32_t* send_record = nullptr;

  // All that a reset clears.
  struct Run {
    ib_uverbs_modify_qp attributes{};
    Path path;
    std::shared_ptr<void> gid_reference;

    uint16_t blocks_rung = 0;  // the doorbell record, as it was at the last doorbell
    uint16_t blocks_taken = 0;
    std::optional<Send> send;
    bool awaits_reply = false;
    uint8_t retries = 0;
    uint8_t rnr_retries = 0;
    Clock::time_point resend_at = Clock::time_point::max();

    std::optional<Receive> receive;
    uint32_t next_offset = 0;
    std::optional<Packet> last_reply;
  } run;

  uint8_t state() const { return run.attributes.qp_state; }
};

struct Context {
  Card* card = nullptr;
  uint32_t first_mkey = 0;  // keys are the card's, so no two contexts of a process share one
  std::shared_ptr<EventFile> events;
  std::vector<uint64_t*> doorbell_pages;
  bool is_polled = false;  // another process may write to those
  uint32_t last_handle = 0;
  std::set<uint32_t> pds;
  std::map<uint32_t, Mkey> mkeys;  // by index, which is also the handle
  std::map<uint32_t, Cq> cqs;
  std::map<uint32_t, ReceiveQueue> srqs;
  std::map<uint32_t, Qp> qps;                                 // by number, which is also the handle
  std::map<uint32_t, std::shared_ptr<void>> address_handles;  // each refers to its source GID
};

}  // namespace freeflow::model
