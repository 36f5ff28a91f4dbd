// What connections between two containers cost. Each end prints a line that the other reads.
//
//   connections wait COUNT      connects its QPs, prints "ready", and waits for its input to end
//   connections connect COUNT   prints the median µs from ibv_modify_qp to a WRITE's completion
//   connections lose COUNT      connects, writes, prints "ready", and goes on writing. Once every
//                               QP has failed, it prints the monotonic clock in ns.
//   connections pulse COUNT     connects, prints "ready", and keeps a write under way on each QP.
//                               Each line of input gets the longest wait of any since the last, in
//                               ns.
//   connections hold COUNT      writes on QPs of its own, prints "ready", and waits
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <iostream>
#include <limits>
#include <string>
#include <utility>

#include "tests/verbs/endpoint.h"

namespace freeflow::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kReceive = UINT64_MAX;

// Each QP has a region of its own, so that its first request must fetch a key.
struct Side {
  struct Remote {
    uint32_t qpn = 0;
    uint64_t address = 0;
    uint32_t key = 0;
  };

  explicit Side(size_t count) : cq(device.CreateCq(static_cast<int>(4 * count))), remotes(count) {
    for (size_t i = 0; i < count; ++i) {
      Endpoint& end = ends.emplace_back(device);
      end.cq = cq;
      end.init.cap = {2, 1, 1, 1};
      end.Create();
      buffers.emplace_back(device, 4096);
    }
  }

  void Introduce() {
    std::cout << device.gid.global.subnet_prefix << ' ' << device.gid.global.interface_id;
    for (size_t i = 0; i < ends.size(); ++i)
      std::cout << ' ' << ends[i].qp->qp_num << ' ' << buffers[i].Address() << ' '
                << buffers[i].region->rkey;
    std::cout << std::endl;  // NOLINT(performance-avoid-endl)
    std::cin >> gid.global.subnet_prefix >> gid.global.interface_id;
    for (Remote& remote : remotes) std::cin >> remote.qpn >> remote.address >> remote.key;
    Require(static_cast<bool>(std::cin), "reading the peer's line");
  }

  void ConnectAll() {
    for (size_t i = 0; i < ends.size(); ++i) ends[i].Connect(gid, remotes[i].qpn);
  }

  void Write(size_t i) const {
    ends[i].Post(Request(IBV_WR_RDMA_WRITE, i, remotes[i].address, remotes[i].key),
                 {buffers[i].Entry(0, 8)});
  }

  void AwaitSuccess() const {
    Require(AwaitCompletion(cq.get()).status == IBV_WC_SUCCESS, "writing");
  }

  Device device;
  Owned<ibv_cq> cq;
  std::deque<Buffer> buffers;
  std::deque<Endpoint> ends;
  ibv_gid gid{};
  std::vector<Remote> remotes;
};

void SayReady() { std::cout << "ready\n" << std::flush; }

double MedianSetUpMicroseconds(Side& side) {
  std::vector<double> samples;
  for (size_t i = 0; i < side.ends.size(); ++i) {
    const Clock::time_point start = Clock::now();
    side.ends[i].Connect(side.gid, side.remotes[i].qpn);
    side.Write(i);
    side.AwaitSuccess();
    samples.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// A QP's receive is flushed when it fails. One write is under way, on each QP in turn.
int64_t NanosecondsWhenAllHaveFailed(Side& side) {
  side.ConnectAll();
  for (size_t i = 0; i < side.ends.size(); ++i) {
    side.ends[i].PostReceive(kReceive, {});
    side.Write(i);
    side.AwaitSuccess();
  }
  SayReady();
  side.Write(0);
  for (size_t failed = 0; failed < side.ends.size();) {
    const ibv_wc completion = AwaitCompletion(side.cq.get());
    failed += completion.wr_id == kReceive;
    if (completion.status == IBV_WC_SUCCESS) side.Write((completion.wr_id + 1) % side.ends.size());
  }
  return Clock::now().time_since_epoch().count();
}

void Pulse(Side& side) {
  side.ConnectAll();
  std::vector<Clock::time_point> posted(side.ends.size(), Clock::now());
  for (size_t i = 0; i < side.ends.size(); ++i) side.Write(i);
  SayReady();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  Clock::duration longest{};
  for (uint64_t count = 1;; ++count) {
    ibv_wc done{};
    // The routers of three hosts need this machine's cores more.
    while (ibv_poll_cq(side.cq.get(), 1, &done) == 0) usleep(20);
    Require(done.status == IBV_WC_SUCCESS, "writing");
    const Clock::time_point now = Clock::now();
    longest = std::max(longest, now - std::exchange(posted[done.wr_id], now));
    side.Write(done.wr_id);
    if (count % 256 != 0 || !IsReadable(STDIN_FILENO, {})) continue;
    if (std::cin.get() != '\n') return;
    std::cout << std::exchange(longest, {}).count() << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace freeflow::test

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  if (argc != 3) return 2;
  const std::string role = argv[1];
  test::Side side(std::stoull(argv[2]));
  if (role == "hold") {
    side.gid = side.device.gid;
    for (size_t i = 0; i < side.ends.size(); ++i) {
      side.remotes[i] = {side.ends[i].qp->qp_num, side.buffers[i].Address(8),
                         side.buffers[i].region->rkey};
    }
  } else {
    side.Introduce();
  }
  if (role == "connect") {
    std::cout << test::MedianSetUpMicroseconds(side) << '\n';
  } else if (role == "pulse") {
    test::Pulse(side);
  } else if (role == "lose") {
    std::cout << test::NanosecondsWhenAllHaveFailed(side) << '\n' << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  } else {
    side.ConnectAll();
    if (role == "hold") {
      side.Write(0);
      side.AwaitSuccess();
    }
    test::SayReady();
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  }
}
