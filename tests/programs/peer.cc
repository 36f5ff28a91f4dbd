// One end of a connection between two containers: `peer ROLE`.
//
// It prints its GID, QP number, buffer address and key on one line, reads the other end's from
// standard input, and prints "ready". What it then finds, it prints as `name=value` words.
#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <thread>

#include "tests/pattern.h"
#include "tests/verbs/endpoint.h"

namespace freeflow::test {
namespace {

constexpr size_t kLargest = size_t{1} << 30;
constexpr size_t kGuard = 67;  // odd, so that nothing is aligned
constexpr std::byte kGuardByte{0xa5};
constexpr uint32_t kDepth = 32;

struct Peer {
  explicit Peer(size_t size) : buffer(device, size + 2 * kGuard) {
    endpoint.cq = device.CreateCq(2 * kDepth, channel.get());
    endpoint.Create();
    std::cout << device.gid.global.subnet_prefix << ' ' << device.gid.global.interface_id << ' '
              << endpoint.qp->qp_num << ' ' << buffer.Address(kGuard) << ' ' << buffer.region->rkey
              << '\n';
    ibv_gid gid{};
    uint32_t qpn = 0;
    Require(static_cast<bool>(std::cin >> gid.global.subnet_prefix >> gid.global.interface_id >>
                              qpn >> address >> key),
            "reading the peer's line");
    endpoint.Connect(gid, qpn);
  }

  // Returns once the other end has called it too.
  void Meet() const {
    endpoint.PostReceive(0, {});
    endpoint.Post(Request(IBV_WR_SEND));
    for (int i = 0; i < 2; ++i)
      Require(endpoint.Await().status == IBV_WC_SUCCESS, "meeting the peer");
  }

  Device device;
  Owned<ibv_comp_channel> channel =
      Own(ibv_create_comp_channel(device.context.get()), ibv_destroy_comp_channel, "channel");
  Buffer buffer;
  Endpoint endpoint{device};
  uint64_t address = 0;
  uint32_t key = 0;
};

void SayReady() { std::cout << "ready" << '\n'; }

std::vector<size_t> Sizes() {
  std::vector<size_t> sizes;
  for (size_t size = 0; size <= 130; ++size) sizes.push_back(size);
  for (size_t power = 256; power <= (size_t{1} << 24); power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  sizes.insert(sizes.end(), {100'000'007, kLargest});
  return sizes;
}

bool MoveAndCheck(Peer& peer, bool requester, ibv_wr_opcode opcode, size_t size) {
  const bool holds_source = requester != (opcode == IBV_WR_RDMA_READ);
  const uint64_t seed = size * 8 + opcode;
  const std::span<std::byte> message = peer.buffer.Part(kGuard, size);
  const std::span<std::byte> after = peer.buffer.Part(kGuard + size, kGuard);
  std::ranges::fill(peer.buffer.Part(0, holds_source ? kGuard : kGuard + size), kGuardByte);
  std::ranges::fill(after, kGuardByte);
  if (holds_source) FillPattern(message, seed);
  peer.Meet();

  bool ok = true;
  if (requester) {
    ok = peer.endpoint.Do(Request(opcode, 0, peer.address, peer.key),
                          {peer.buffer.Entry(kGuard, size)}) == IBV_WC_SUCCESS;
  } else if (opcode == IBV_WR_SEND) {
    peer.endpoint.PostReceive(0, {peer.buffer.Entry(kGuard, size + kGuard)});
    const ibv_wc received = peer.endpoint.Await();
    ok = received.status == IBV_WC_SUCCESS && received.byte_len == size;
  }
  peer.Meet();
  return ok && HasPattern(message, seed) && std::ranges::count(after, kGuardByte) == kGuard &&
         std::ranges::count(peer.buffer.Part(0, kGuard), kGuardByte) == kGuard;
}

void CheckEverySize(bool requester) {
  Peer peer(kLargest);
  SayReady();
  int wrong = 0;
  size_t largest = 0;
  for (const size_t size : Sizes()) {
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      if (MoveAndCheck(peer, requester, opcode, size)) continue;
      std::cerr << "opcode " << opcode << " went wrong at " << size << " bytes\n";
      ++wrong;
    }
    largest = size;
  }
  std::cout << "wrong=" << wrong << " largest=" << largest << '\n';
}

// Keeps writes in flight until one fails, then accounts for every request.
void Stream() {
  constexpr size_t kSize = 300'000;
  Peer peer(kSize);
  uint64_t posted = 0;
  uint64_t completed = 0;
  uint64_t misordered = 0;
  std::vector<ibv_wc_status> failures;
  while (failures.empty() || completed != posted) {
    for (; failures.size() <= 1 && posted - completed < kDepth; ++posted) {
      Require(peer.endpoint.Post(Request(IBV_WR_RDMA_WRITE, posted, peer.address, peer.key),
                                 {peer.buffer.Entry(kGuard, posted % 2 == 0 ? kSize : 8)}) == 0,
              "posting");
    }
    const ibv_wc completion = peer.endpoint.Await();
    if (completion.wr_id != completed++) ++misordered;
    if (completion.status != IBV_WC_SUCCESS || !failures.empty())
      failures.push_back(completion.status);
    if (completed == 100) SayReady();
  }
  const auto event = peer.device.NextEvent(
      std::chrono::milliseconds(failures[0] == IBV_WC_WR_FLUSH_ERR ? 10'000 : 0));
  std::cout << "first=" << failures[0] << " misordered=" << misordered << " later_not_flushed="
            << failures.size() - 1 -
                   std::count(failures.begin() + 1, failures.end(), IBV_WC_WR_FLUSH_ERR)
            << " fatal=" << (event && event->event_type == IBV_EVENT_DEVICE_FATAL) << '\n';
}

// Blocks in bare reads of both kinds of channel, with more receives posted than the CQ holds.
void Sleep() {
  Peer peer(300'000);
  Endpoint second(peer.device);
  second.cq = peer.endpoint.cq;
  second.Create();
  second.Connect(peer.device.gid, second.qp->qp_num);
  int posted = 0;
  for (const Endpoint* endpoint : {&peer.endpoint, &second}) {
    while (endpoint->PostReceive(0, {}) == 0) ++posted;
  }
  ibv_req_notify_cq(peer.endpoint.cq.get(), 0);
  ibv_async_event event{};
  std::thread listener(
      [&] { Require(ibv_get_async_event(peer.device.context.get(), &event) == 0, "async event"); });
  SayReady();

  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  Require(ibv_get_cq_event(peer.channel.get(), &cq, &unused) == 0, "completion event");
  ibv_ack_cq_events(cq, 1);
  listener.join();
  while (posted != 0 && AwaitCompletion(cq).status == IBV_WC_WR_FLUSH_ERR) --posted;
  std::cout << "unflushed=" << posted << " fatal=" << (event.event_type == IBV_EVENT_DEVICE_FATAL)
            << " next_wait=" << ibv_get_cq_event(peer.channel.get(), &cq, &unused)
            << " new_pd=" << (ibv_alloc_pd(peer.device.context.get()) == nullptr ? errno : 0)
            << '\n';
}

// Overwrites the start of the memory that it shares with the router: its doorbells and rings.
void Scribble() {
  const Peer peer(300'000);
  SayReady();
  std::ifstream maps("/proc/self/maps");
  std::string line;
  while (std::getline(maps, line) && line.find("freeflow-rings") == std::string::npos) {
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::span rings(reinterpret_cast<uint32_t*>(std::stoull(line, nullptr, 16)), 16384);
  uint32_t round = 0;
  Eventually([&] {
    // Small words, so that many pass for sequence numbers, opcodes and counts.
    FillPattern(std::as_writable_bytes(rings), round);
    for (uint32_t& word : rings) word = word % 3 == 0 ? word : word % (2 + round % 70);
    // Seldom, or the index that the router expects next would soon be out of the words' reach.
    if (round++ % 200 == 0) peer.endpoint.Post(Request(IBV_WR_RDMA_WRITE));
    return peer.endpoint.State() == IBV_QPS_ERR && round > 2000;
  });
  std::cout << "state=" << peer.endpoint.State() << '\n';
}

}  // namespace
}  // namespace freeflow::test

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  const std::map<std::string, void (*)()> roles = {
      {"request-every-size", [] { test::CheckEverySize(true); }},
      {"serve-every-size", [] { test::CheckEverySize(false); }},
      {"stream", test::Stream},
      {"sleep", test::Sleep},
      {"scribble", test::Scribble}};
  const auto role = roles.find(argc == 2 ? argv[1] : "");
  if (role == roles.end()) return 2;
  std::cout << std::unitbuf;
  role->second();
  return 0;
}
