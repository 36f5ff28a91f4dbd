// What the number of QPs costs. The QPs are connected within one container, and share two buffers,
// so that the caches favour neither case.
//
//   many_qps active COUNT BYTES    prints Gbit/s of WRITEs on all QPs
//   many_qps idle COUNT BYTES      prints the median READ latency in µs, without and with idle QPs
#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <string>

#include "tests/verbs/endpoint.h"

namespace freeflow::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kDepth = 128;
constexpr int kBatch = 32;

struct Bench {
  explicit Bench(size_t size) : source(device, size), target(device, size) {}

  // Each has worked once.
  void AddQps(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      Endpoint& end = ends.emplace_back(device);
      end.cq = cq;
      end.init.cap = {kDepth, 1, 1, 1};
      end.Create();
      end.Connect(device.gid, end.qp->qp_num);
      Require(end.Do(Request(IBV_WR_RDMA_WRITE, *target.region), {source.All()}) == 0, "writing");
    }
  }

  void Post(size_t index, ibv_wr_opcode opcode) {
    ibv_sge entry = source.All();
    ibv_send_wr request = Request(opcode, *target.region);
    request.wr_id = index;
    request.sg_list = &entry;
    request.num_sge = 1;
    ibv_send_wr* bad = nullptr;
    Require(ibv_post_send(ends[index].qp.get(), &request, &bad) == 0, "posting");
  }

  // Calls `then` with the index of each completion's QP.
  template <typename Then>
  int Poll(Then then) const {
    std::array<ibv_wc, kBatch> done;
    const int count = ibv_poll_cq(cq.get(), done.size(), done.data());
    for (int i = 0; i < count; ++i) {
      Require(done[i].status == IBV_WC_SUCCESS, "a request");
      then(done[i].wr_id);
    }
    return count;
  }

  Device device;
  Buffer source;
  Buffer target;
  Owned<ibv_cq> cq = device.CreateCq(1024 * kDepth);
  std::deque<Endpoint> ends;
};

// As perftest does, it keeps every QP's queue full.
double Gigabits(Bench& bench) {
  for (size_t i = 0; i < bench.ends.size() * kDepth; ++i)
    bench.Post(i % bench.ends.size(), IBV_WR_RDMA_WRITE);
  const auto refill = [&](size_t index) { bench.Post(index, IBV_WR_RDMA_WRITE); };
  while (bench.Poll(refill) == kBatch) {
  }
  uint64_t completed = 0;
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double, std::nano> elapsed{};
  for (; elapsed < std::chrono::seconds(1); elapsed = Clock::now() - start)
    completed += bench.Poll(refill);
  return 8.0 * static_cast<double>(completed * bench.source.bytes.size()) / elapsed.count();
}

double MedianMicroseconds(Bench& bench) {
  constexpr int kPerSample = 16;  // finer than the clock's own steps
  std::vector<double> samples(20'000);
  for (double& sample : samples) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kPerSample; ++i) {
      bench.Post(0, IBV_WR_RDMA_READ);
      while (bench.Poll([](size_t) {}) == 0) {
      }
    }
    sample = std::chrono::duration<double, std::micro>(Clock::now() - start).count() / kPerSample;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace
}  // namespace freeflow::test

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  if (argc != 4) return 2;
  const size_t count = std::stoull(argv[2]);
  test::Bench bench(std::stoull(argv[3]));
  if (std::string_view(argv[1]) == "active") {
    bench.AddQps(count);
    std::cout << test::Gigabits(bench) << '\n';
    return 0;
  }
  bench.AddQps(1);
  std::cout << test::MedianMicroseconds(bench) << ' ';
  bench.AddQps(count);
  std::cout << test::MedianMicroseconds(bench) << '\n';
}
