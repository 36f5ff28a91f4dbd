// Many threads, processes and signals at once.
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

class Concurrency : public MemoryFixture {
 protected:
  // Makes one of everything, moves some bytes, and destroys it all.
  static bool WholeLife(const Device& device, uint64_t seed) {
    Buffer from(device, 100 + seed % 5000);
    const Buffer to(device, from.bytes.size());
    FillPattern(from.bytes, seed);
    Endpoint near(device);
    Endpoint far(device);
    test::Connect(near, far);
    far.PostReceive(seed, {to.All()});
    return near.Do(Request(IBV_WR_SEND), {from.All()}) == IBV_WC_SUCCESS &&
           far.Await().wr_id == seed && HasPattern(to.bytes, seed);
  }

  static void OnThreads(uint64_t count, const std::function<void(uint64_t)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (uint64_t thread = 0; thread < count; ++thread) threads.emplace_back(work, thread);
  }
};

TEST_F(Concurrency, ThreadsMakeAndUseObjectsOfOneContextAndOfTheirOwn) {
  OnThreads(6, [&](uint64_t thread) {
    const Device own;
    for (uint64_t i = 0; i < 10; ++i)
      EXPECT_TRUE(WholeLife(i % 2 == 0 ? own : device_a_, thread * 1000 + i));
  });
}

TEST_F(Concurrency, ThreadsShareOneQpAndOneCqAndEachRequestCompletesOnce) {
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kEach = kBytes / kThreads;
  std::vector<std::atomic<int>> completions(kBytes);
  OnThreads(kThreads, [&](uint64_t thread) {
    for (uint64_t id = thread * kEach; id < (thread + 1) * kEach; ++id) {
      ASSERT_EQ(a_.Post(Request(IBV_WR_RDMA_WRITE, id, target_.Address(id), target_.region->rkey),
                        {source_.Entry(id, 1)}),
                0);
      for (uint64_t due = id % 8 == 7 ? 8 : 0; due > 0; --due) ++completions.at(a_.Await().wr_id);
    }
  });
  EXPECT_EQ(std::count(completions.begin(), completions.end(), 1), kBytes);
  EXPECT_TRUE(HasPattern(target_.bytes, 1));
}

TEST_F(Concurrency, ProcessesOfOneContainerTalkToEachOther) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start a thread in the child of a process with several";
#endif
  struct Card {
    uint32_t parent_qpn;
    std::atomic<uint32_t> child_qpn;
  };
  const Mapped shared(kPage, MAP_SHARED | MAP_ANONYMOUS);
  Endpoint parent(device_b_);
  parent.Create();
  Card& card = *new (shared.bytes.data()) Card{parent.qp->qp_num, 0};
  EXPECT_TRUE(InChild(
      [&] {
        const Device device;
        const Owned<ibv_mr> region = device.Register(source_.bytes);
        Endpoint child(device);
        child.attributes.timeout = 20;
        child.Create();
        child.Connect(device.gid, card.parent_qpn);
        card.child_qpn = child.qp->qp_num;
        return Eventually([&] { return card.child_qpn == 0; }) &&
               child.Do(Request(IBV_WR_SEND), {EntryFor(*region)}) == IBV_WC_SUCCESS;
      },
      [&] {
        ASSERT_TRUE(Eventually([&] { return card.child_qpn != 0; }));
        parent.Connect(device_b_.gid, card.child_qpn);
        parent.PostReceive(1, {target_.All()});
        card.child_qpn = 0;
        EXPECT_EQ(parent.Await().byte_len, kBytes);
      }));
  EXPECT_TRUE(HasPattern(target_.bytes, 1));
}

TEST_F(Concurrency, SignalsAtAnyMomentFailNoVerbAndLoseNoStore) {
  static std::atomic<uint64_t> handled;
  static std::atomic<uint64_t>* on_the_page;
  const Mapped page(kPage);
  on_the_page = new (&page.bytes[2048]) std::atomic<uint64_t>(handled.load());
  struct sigaction action{};  // without SA_RESTART
  struct sigaction before{};
  action.sa_handler = [](int) {
    ++handled;
    ++*on_the_page;
  };
  sigaction(SIGALRM, &action, &before);
  const itimerval often{{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  OnThreads(2, [&](uint64_t thread) {
    // The kernel prefers the first thread, which is only waiting.
    const pthread_t worker = pthread_self();
    const std::jthread pest([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); usleep(200)) pthread_kill(worker, SIGALRM);
    });
    for (uint64_t i = 0; i < 10; ++i) {
      const Device device;
      const Owned<ibv_mr> region = device.Register(page.bytes.first(64));
      EXPECT_TRUE(WholeLife(device, thread * 100 + i));
    }
  });
  const itimerval never{};
  setitimer(ITIMER_REAL, &never, nullptr);
  sigaction(SIGALRM, &before, nullptr);
  EXPECT_GT(handled, 0);
  EXPECT_EQ(*on_the_page, handled);
}

}  // namespace
}  // namespace freeflow::test
