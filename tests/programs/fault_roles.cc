// Roles that do harm, or suffer it.
#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "backends/conformance/pattern.h"
#include "tests/programs/peer.h"

namespace freeflow::test {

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

// It knows all that the other end has printed, and tries each number in each way.
void Intrude() {
  Peer peer(4096);
  SayReady();
  FillPattern(peer.buffer.bytes, 1);
  const ibv_send_wr write = Request(IBV_WR_RDMA_WRITE, 0, peer.address, peer.key);
  std::cout << "by_qp=" << peer.endpoint.Do(write, {peer.buffer.Entry(0, 8)});
  const auto through_own_qp = [&](const ibv_send_wr& request, const ibv_sge& entry) {
    Endpoint own(peer.device);
    Endpoint accomplice(peer.device);
    Connect(own, accomplice);
    return own.Do(request, {entry});
  };
  std::cout << " by_rkey=" << through_own_qp(write, peer.buffer.Entry(0, 8)) << " by_lkey="
            << through_own_qp(Request(IBV_WR_RDMA_READ, *peer.buffer.region),
                              {peer.address, 8, peer.key});
  peer.datagrams.Do(Datagram(peer.device.CreateAddress(peer.gid).get(), peer.datagram_qpn),
                    {peer.buffer.Entry(0, 8)});
  std::cout << '\n';
}

// It reports when its input ends.
void BeVictim() {
  const Peer peer(4096);
  for (const Endpoint* endpoint : {&peer.endpoint, &peer.datagrams})
    endpoint->PostReceive(0, {peer.buffer.All()});
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  std::cout << "quiet=" << (peer.endpoint.StaysQuiet() && peer.datagrams.StaysQuiet())
            << " changed_bytes="
            << std::ssize(peer.buffer.bytes) - std::ranges::count(peer.buffer.bytes, std::byte{0})
            << '\n';
}

// It keeps them until a line of input comes.
void HoardDescriptors() {
  const Device device;
  while (ibv_create_comp_channel(device.context.get()) != nullptr) {
  }
  std::cin.get();
}

}  // namespace freeflow::test
