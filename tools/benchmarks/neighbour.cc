// Bad neighbours that no stock program is. Each goes on until its input ends, or for a minute.
//
//   neighbour stall    fills 64 QPs with sends that find no receive
//   neighbour fail     fails a QP with a bad key, posts on, and connects it again
//   neighbour churn    registers memory and creates QPs, and destroys both
#include <unistd.h>

#include <deque>
#include <map>
#include <string>

#include "tests/verbs/endpoint.h"

namespace freeflow::test {
namespace {

constexpr size_t kMessageBytes = 1 << 20;

void Repeat(const std::function<void()>& step) {
  const auto end = std::chrono::steady_clock::now() + kTimeout;
  while (std::chrono::steady_clock::now() < end && !IsReadable(STDIN_FILENO, {})) step();
}

void ConnectToItself(Endpoint& end) {
  if (!end.qp) end.Create();
  end.Connect(end.device.gid, end.qp->qp_num);
}

void Stall(const Device& device) {
  const Buffer buffer(device, kMessageBytes);
  std::deque<Endpoint> ends;
  for (int i = 0; i < 64; ++i) {
    Endpoint& end = ends.emplace_back(device);
    // The shortest wait between tries, for ever.
    end.attributes.min_rnr_timer = 1;
    ConnectToItself(end);
    while (end.Post(Request(IBV_WR_SEND), {buffer.All()}) == 0) {
    }
  }
  IsReadable(STDIN_FILENO);
}

void Fail(const Device& device) {
  constexpr int kDepth = 4096;
  const Buffer buffer(device, 64);
  Endpoint end(device);
  end.init.cap = {kDepth, kDepth, 1, 1};
  end.cq = device.CreateCq(2 * kDepth);
  Repeat([&] {
    ConnectToItself(end);
    for (int i = 0; i < kDepth; ++i) {
      Require(end.Post(Request(IBV_WR_RDMA_WRITE, 0, buffer.Address(), 1), {buffer.All()}) == 0 &&
                  end.PostReceive(0, {buffer.All()}) == 0,
              "posting");
    }
    for (int i = 0; i < 2 * kDepth; ++i) Require(end.Await().status != IBV_WC_SUCCESS, "failing");
    Require(end.Modify(IBV_QPS_RESET) == 0, "resetting");
  });
}

void Churn(const Device& device) {
  Endpoint lasting(device);
  ConnectToItself(lasting);
  Repeat([&] {
    const Buffer buffer(device, kMessageBytes / 16);
    Endpoint end(device);
    ConnectToItself(end);
  });
}

}  // namespace
}  // namespace freeflow::test

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  const std::map<std::string, void (*)(const test::Device&)> roles = {
      {"stall", test::Stall}, {"fail", test::Fail}, {"churn", test::Churn}};
  const auto role = roles.find(argc == 2 ? argv[1] : "");
  if (role == roles.end()) return 2;
  role->second(test::Device());
}
