// A call that blocks in one thread acts the same while another thread keeps registering memory.
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <future>
#include <map>
#include <thread>

#include "tests/verbs/io.h"

namespace freeflow::test {
namespace {

class Ends {
 public:
  enum class Kind : uint8_t { kPipe, kUnix, kDatagrams, kTcp };

  explicit Ends(Kind kind) {
    if (kind == Kind::kTcp) {
      ConnectOnLoopback();
    } else if (kind == Kind::kPipe) {
      Require(pipe(ends_.data()) == 0, "pipe");
    } else {
      const int type = kind == Kind::kUnix ? SOCK_STREAM : SOCK_DGRAM;
      Require(socketpair(AF_UNIX, type, 0, ends_.data()) == 0, "socketpair");
    }
  }
  Ends(const Ends&) = delete;
  Ends& operator=(const Ends&) = delete;
  ~Ends() {
    for (const int fd : ends_) close(fd);
  }

  int reader() const { return ends_[0]; }
  int writer() const { return ends_[1]; }

 private:
  void ConnectOnLoopback() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    auto* any = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int buffer_bytes = 65536;
    ends_[1] = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes);
    setsockopt(ends_[1], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
    Require(bind(listener, any, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, any, &size) == 0 && connect(ends_[1], any, size) == 0,
            "connecting");
    ends_[0] = accept(listener, nullptr, nullptr);
    close(listener);
  }

  std::array<int, 2> ends_{};
};

class BlockedCall : public MemoryFixture {
 protected:
  using Call = std::function<int64_t()>;
  static constexpr size_t kLength = size_t{1} << 20;
  static constexpr size_t kPart = kLength / 8;
  static constexpr std::chrono::milliseconds kTimeout{300};
  static constexpr timespec kTimespec{0, std::chrono::nanoseconds(kTimeout).count()};

  BlockedCall() { FillPattern(sent_, 1); }

  // Makes the call in another thread. Once that has gone to sleep, this one registers memory before
  // each of the steps that let the call go on.
  int64_t Feed(const Call& call, int steps, const std::function<void(size_t)>& step) {
    std::atomic<pid_t> tid = 0;
    auto result = std::async(std::launch::async, [&] {
      tid = gettid();
      return call();
    });
    const auto has_ended = [&] {
      return result.wait_for(kTimeout * 0) == std::future_status::ready;
    };
    for (int i = 0; i < steps; ++i) {
      EXPECT_TRUE(Eventually([&] { return has_ended() || IsAsleep(tid); }));
      RegisterFreshPage();
      if (!has_ended() || i != 0) step(i);
    }
    return result.get();
  }

  // All of these calls wait at once, and each must return 0 after its timeout. One whose timeout
  // started again with each registration would never return.
  void ExpectTimeouts(const std::map<std::string, Call>& calls) {
    std::atomic<size_t> waiting = calls.size();
    std::vector<std::jthread> threads;
    threads.reserve(calls.size());
    for (const auto& call : calls) {
      threads.emplace_back([&] {
        const auto start = std::chrono::steady_clock::now();
        EXPECT_EQ(call.second(), 0) << call.first << ": " << std::strerror(errno);
        EXPECT_GE(std::chrono::steady_clock::now() - start, kTimeout * 0.95) << call.first;
        --waiting;
      });
    }
    EXPECT_TRUE(Eventually([&] {
      RegisterFreshPage();
      return waiting == 0;
    }));
  }

  static int64_t FailsWith(int error, int64_t result) {
    return result == -1 && errno == error ? 0 : 1;
  }
  static std::array<iovec, 3> InThree(std::span<std::byte> bytes) {
    return {iovec{bytes.data(), 1001}, iovec{&bytes[1001], 300'000},
            iovec{&bytes[301'001], bytes.size() - 301'001}};
  }

  std::vector<std::byte> sent_ = std::vector<std::byte>(kLength);
  std::vector<std::byte> received_ = std::vector<std::byte>(kLength);

 private:
  static bool IsAsleep(pid_t tid) {
    std::string stat;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(tid) + "/stat"), stat);
    return stat.find(") S ") != std::string::npos;
  }
};

TEST_F(BlockedCall, AWriteSendsEveryByteOnce) {
  const PatternFile file(kLength, 1, "/dev/shm");
  std::array parts = InThree(sent_);
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  for (const auto kind : {Ends::Kind::kPipe, Ends::Kind::kUnix, Ends::Kind::kTcp}) {
    const Ends ends(kind);
    const int fd = ends.writer();
    off_t offset = 0;
    std::vector<Call> calls = {[&] { return write(fd, sent_.data(), kLength); },
                               [&] { return writev(fd, parts.data(), parts.size()); }};
    if (kind != Ends::Kind::kPipe) {
      calls.insert(calls.end(), {[&] { return send(fd, sent_.data(), kLength, 0); },
                                 [&] { return sendmsg(fd, &message, 0); },
                                 [&] { return sendfile(fd, file.fd, &offset, kLength); }});
    }
    for (const Call& call : calls) {
      size_t got = 0;
      const auto read_a_part = [&](size_t part) {
        while (got < (part + 1) * kPart && IsReadable(ends.reader(), std::chrono::seconds(5)))
          got += read(ends.reader(), &received_[got], (part + 1) * kPart - got);
      };
      std::ranges::fill(received_, std::byte{0});
      ASSERT_EQ(Feed(call, 8, read_a_part), kLength) << "call " << &call - calls.data();
      EXPECT_TRUE(HasPattern(received_, 1));
    }
  }
}

TEST_F(BlockedCall, AReceiveOfAllGetsEveryByte) {
  std::array parts = InThree(received_);
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  for (const auto kind : {Ends::Kind::kUnix, Ends::Kind::kTcp}) {
    const Ends ends(kind);
    const timeval time_limit{5, 0};
    setsockopt(ends.writer(), SOL_SOCKET, SO_SNDTIMEO, &time_limit, sizeof time_limit);
    for (const Call& call :
         {Call([&] { return recv(ends.reader(), received_.data(), kLength, MSG_WAITALL); }),
          Call([&] { return recvmsg(ends.reader(), &message, MSG_WAITALL); })}) {
      std::ranges::fill(received_, std::byte{0});
      ASSERT_EQ(Feed(call, 8, [&](size_t i) { send(ends.writer(), &sent_[i * kPart], kPart, 0); }),
                kLength);
      EXPECT_TRUE(HasPattern(received_, 1));
    }
  }
}

TEST_F(BlockedCall, AReceiveOfSeveralMessagesGetsThemAll) {
  const Ends ends(Ends::Kind::kDatagrams);
  std::array<iovec, 4> parts{};
  std::array<mmsghdr, 4> messages{};
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = {&received_[i * 8], 8};
    messages[i].msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1};
  }
  EXPECT_EQ(Feed([&] { return recvmmsg(ends.reader(), messages.data(), 4, 0, nullptr); }, 4,
                 [&](size_t i) { send(ends.writer(), &sent_[i * 8], 8, 0); }),
            4);
  EXPECT_TRUE(HasPattern(std::span(received_).first(32), 1));
}

TEST_F(BlockedCall, ALongReadOfRandomBytesIsNotCutShort) {
  std::vector<std::byte> bytes(size_t{8} << 20);
  auto result = std::async(std::launch::async,
                           [&] { return syscall(SYS_getrandom, bytes.data(), bytes.size(), 0); });
  while (result.wait_for(kTimeout * 0) != std::future_status::ready) RegisterFreshPage();
  EXPECT_EQ(result.get(), bytes.size());
}

TEST_F(BlockedCall, EveryKindOfTimeoutFiresAndNoneEarly) {
  const Ends empty(Ends::Kind::kTcp);
  const Ends full(Ends::Kind::kUnix);
  const timeval timeout{0, std::chrono::microseconds(kTimeout).count()};
  setsockopt(empty.reader(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  setsockopt(full.writer(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  while (send(full.writer(), sent_.data(), kPage, MSG_DONTWAIT) > 0) {
  }
  const int epoll = epoll_create1(0);
  const int semaphore = semget(IPC_PRIVATE, 1, 0600);
  io_context_t aio{};
  ASSERT_EQ(io_setup(1, &aio), 0);
  epoll_event event{};
  io_event io{};
  sigset_t none{};
  sembuf take{0, -1, 0};
  uint32_t word = 0;
  timeval select_time = timeout;
  timespec aio_time = kTimespec;
  ExpectTimeouts({
      {"nanosleep", [] { return nanosleep(&kTimespec, nullptr); }},
      {"poll", [] { return poll(nullptr, 0, kTimeout.count()); }},
      {"ppoll", [] { return ppoll(nullptr, 0, &kTimespec, nullptr); }},
      {"select", [&] { return select(0, nullptr, nullptr, nullptr, &select_time); }},
      {"epoll_wait", [&] { return epoll_wait(epoll, &event, 1, kTimeout.count()); }},
      {"epoll_pwait", [&] { return epoll_pwait(epoll, &event, 1, kTimeout.count(), &none); }},
      {"io_getevents", [&] { return io_getevents(aio, 1, 1, &io, &aio_time); }},
      {"sigtimedwait", [&] { return FailsWith(EAGAIN, sigtimedwait(&none, nullptr, &kTimespec)); }},
      {"semtimedop",
       [&] { return FailsWith(EAGAIN, semtimedop(semaphore, &take, 1, &kTimespec)); }},
      {"recv", [&] { return FailsWith(EAGAIN, recv(empty.reader(), received_.data(), 1, 0)); }},
      {"send", [&] { return FailsWith(EAGAIN, send(full.writer(), sent_.data(), kPage, 0)); }},
      {"futex",
       [&] { return FailsWith(ETIMEDOUT, syscall(SYS_futex, &word, FUTEX_WAIT, 0, &kTimespec)); }},
  });
  io_destroy(aio);
  semctl(semaphore, 0, IPC_RMID);
  close(epoll);
}

TEST_F(BlockedCall, AWaitOnAnIoUringEndsOnlyForItsCompletionOrItsTimeout) {
  if (!Uring::IsAllowed()) GTEST_SKIP() << "no io_uring here";
  Uring uring;
  io_uring_cqe* completion = nullptr;
  __kernel_timespec timeout{0, kTimespec.tv_nsec};
  ExpectTimeouts({{"io_uring_enter", [&] {
                     return io_uring_wait_cqe_timeout(&uring.ring, &completion, &timeout) + ETIME;
                   }}});
  const Ends ends(Ends::Kind::kPipe);
  const auto submit_and_wait = [&] {
    io_uring_prep_read(io_uring_get_sqe(&uring.ring), ends.reader(), received_.data(), 1, 0);
    io_uring_submit_and_wait(&uring.ring, 1);
    return io_uring_cq_ready(&uring.ring);
  };
  EXPECT_EQ(Feed(submit_and_wait, 3,
                 [&](size_t step) { EXPECT_GE(write(ends.writer(), "x", step / 2), 0); }),
            1);
}

TEST_F(BlockedCall, TheProgramsOwnSignalStillInterruptsIt) {
  struct sigaction action{};
  struct sigaction before{};
  action.sa_handler = [](int /*signal*/) {};
  sigaction(SIGUSR1, &action, &before);
  const Ends ends(Ends::Kind::kPipe);
  std::atomic<pthread_t> thread{};
  const auto signal_at_last = [&](size_t step) {
    // Until the thread is back in its call, a signal would find it between two.
    std::this_thread::sleep_for(kTimeout / 10);
    if (step == 2) pthread_kill(thread, SIGUSR1);
  };
  const auto fill_the_pipe = [&] {
    thread = pthread_self();
    return write(ends.writer(), sent_.data(), kLength);
  };
  EXPECT_EQ(Feed(fill_the_pipe, 3, signal_at_last), fcntl(ends.writer(), F_GETPIPE_SZ));
  sigaction(SIGUSR1, &before, nullptr);
}

}  // namespace
}  // namespace freeflow::test
