// What the number of QPs costs. The QPs are connected within one container, and share two buffers,
// so that the caches favour neither case.
//
//   many_qps active COUNT BYTES    prints Gbit/s of WRITEs that go to each QP in turn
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

struct Bench {
  explicit Bench(size_t size) : source(device, size), target(device, size) {}

  // Each has worked once.
  void AddQps(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      Endpoint& end = ends.emplace_back(device);
      end.cq = cq;
      end.init.cap = {128, 1, 1, 1};
      end.Create();
      end.Connect(device.gid, end.qp->qp_num);
      Require(end.Do(Request(IBV_WR_RDMA_WRITE, *target.region), {source.All()}) == 0, "writing");
    }
  }

  void Post(size_t index, ibv_wr_opcode opcode) {
    ibv_sge entry = source.All();
    ibv_send_wr request = Request(opcode, *target.region);
    request.sg_list = &entry;
    request.num_sge = 1;
    ibv_send_wr* bad = nullptr;
    Require(ibv_post_send(ends[index].qp.get(), &request, &bad) == 0, "posting");
  }

  int Poll() const {
    std::array<ibv_wc, 32> done;
    const int count = ibv_poll_cq(cq.get(), done.size(), done.data());
    for (int i = 0; i < count; ++i) Require(done[i].status == IBV_WC_SUCCESS, "a request");
    return count;
  }

  Device device;
  Buffer source;
  Buffer target;
  Owned<ibv_cq> cq = device.CreateCq(32768);
  std::deque<Endpoint> ends;
};

double Gigabits(Bench& bench) {
  const uint64_t count = bench.ends.size();
  const uint64_t window = std::max<uint64_t>(128, 2 * count);
  uint64_t posted = 0;
  uint64_t completed = 0;
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double, std::nano> elapsed{};
  for (; elapsed < std::chrono::seconds(1); elapsed = Clock::now() - start) {
    for (; posted - completed < window; ++posted) bench.Post(posted % count, IBV_WR_RDMA_WRITE);
    completed += bench.Poll();
  }
  const double gigabits =
      8.0 * static_cast<double>(completed * bench.source.bytes.size()) / elapsed.count();
  while (completed != posted) completed += bench.Poll();
  return gigabits;
}

double MedianMicroseconds(Bench& bench) {
  constexpr int kPerSample = 16;  // finer than the clock's own steps
  std::vector<double> samples(20'000);
  for (double& sample : samples) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kPerSample; ++i) {
      bench.Post(0, IBV_WR_RDMA_READ);
      while (bench.Poll() == 0) {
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
