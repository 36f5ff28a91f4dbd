// A seeded mix of everything that a program does to its memory around registration. A model says
// what each byte must be. A seed fixes the operations, but not the timing of the other threads.
#include <sys/prctl.h>
#include <sys/socket.h>

#include <random>
#include <thread>

#include "tests/seeds.h"
#include "tests/verbs/io.h"

namespace freeflow::test {
namespace {

constexpr size_t kMixedPages = 96;
constexpr size_t kMixedBytes = kMixedPages * kPage;
// The end of each page but the last few is a stripe that no operation but registration touches.
constexpr size_t kStripedPages = 64;
constexpr size_t kStripeBytes = 512;
constexpr size_t kFreeBytesOfPage = kPage - kStripeBytes;

std::span<std::byte> StripeOf(std::span<std::byte> memory, size_t page) {
  return memory.subspan(page * kPage + kFreeBytesOfPage, kStripeBytes);
}

// Uses the stripes, and blocks, allocates and takes signals, until it is destroyed.
class Bystanders {
 public:
  explicit Bystanders(std::span<std::byte> memory) : memory_(memory) {
    for (size_t page = kFirstReadPage; page < kStripedPages; ++page)
      FillPattern(StripeOf(memory, page), page);
    StartReader();
    handled_ = new (StripeOf(memory, 0).data()) std::atomic<uint64_t>(0);
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { ++*handled_; };
    sigaction(SIGRTMIN, &action, nullptr);
    socketpair(AF_UNIX, SOCK_STREAM, 0, stream_.data());
    // Under a tracer, even a SIGCHLD that is ignored cuts a call short.
    sigset_t children{};
    sigaddset(&children, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &children, nullptr);
    threads_.emplace_back([this](const std::stop_token& stop) { SendAll(stop); });
    threads_.emplace_back([this] { ReceiveAll(); });
    pthread_sigmask(SIG_UNBLOCK, &children, nullptr);
    threads_.emplace_back([this](const std::stop_token& stop) { Allocate(stop); });
  }
  Bystanders(const Bystanders&) = delete;
  Bystanders& operator=(const Bystanders&) = delete;
  ~Bystanders() {
#ifndef __SANITIZE_THREAD__  // which defers signals, and merges those of one number
    EXPECT_TRUE(Eventually([this] { return *handled_ == signalled_; }));
#endif
    for (std::jthread& thread : threads_) thread.request_stop();
    threads_.clear();
    for (const int fd : stream_) close(fd);
    control_.bytes[0] = std::byte{1};
    int status = -1;
    waitpid(reader_, &status, 0);
    EXPECT_EQ(status, 0) << "the second process read a wrong byte";
  }

  void Signal() {
    signalled_ += pthread_sigqueue(threads_.back().native_handle(), SIGRTMIN, {}) == 0;
  }

 private:
  static constexpr size_t kFirstReadPage = 32;
  static constexpr size_t kMessageBytes = 400'000;

  void StartReader() {
    const pid_t parent = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    reader_ = fork();
    if (reader_ != 0) return;
    std::array<std::byte, kStripeBytes> copy{};
    while (*static_cast<volatile std::byte*>(control_.bytes.data()) == std::byte{0}) {
      for (size_t page = kFirstReadPage; page < kStripedPages; ++page) {
        const iovec here{copy.data(), kStripeBytes};
        const iovec there{StripeOf(memory_, page).data(), kStripeBytes};
        if (process_vm_readv(parent, &here, 1, &there, 1, 0) < 0 || !HasPattern(copy, page))
          _exit(1);
      }
      usleep(10);
    }
    _exit(0);
  }

  void SendAll(const std::stop_token& stop) {
    std::vector<std::byte> message(kMessageBytes);
    for (uint64_t seed = 0; !stop.stop_requested(); ++seed) {
      FillPattern(message, seed);
      EXPECT_EQ(write(stream_[1], message.data(), kMessageBytes), kMessageBytes);
    }
    shutdown(stream_[1], SHUT_WR);
  }

  // The start of each message lands in stripes.
  void ReceiveAll() {
    std::vector<std::byte> message(kMessageBytes);
    std::vector<iovec> parts;
    for (size_t page = 1; page < kFirstReadPage; ++page)
      parts.push_back({StripeOf(memory_, page).data(), kStripeBytes});
    const size_t in_stripes = parts.size() * kStripeBytes;
    parts.push_back({&message[in_stripes], kMessageBytes - in_stripes});
    for (uint64_t seed = 0;; ++seed) {
      usleep(2000);
      msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const ssize_t size = recvmsg(stream_[0], &header, MSG_WAITALL);
      if (size == 0) return;
      for (size_t i = 0; i + 1 < parts.size(); ++i)
        std::memcpy(&message[i * kStripeBytes], parts[i].iov_base, kStripeBytes);
      EXPECT_TRUE(size == kMessageBytes && HasPattern(message, seed)) << size << " bytes";
    }
  }

  static void Allocate(const std::stop_token& stop) {
    std::array<std::vector<std::byte>, 16> blocks;
    for (size_t i = 0; !stop.stop_requested(); ++i, usleep(200)) {
      std::vector<std::byte>& block = blocks[i * 7 % blocks.size()];
      EXPECT_TRUE(block.empty() || HasPattern(block, block.size()));
      block = std::vector<std::byte>(1 + i * 7919 % 50'000);
      FillPattern(block, block.size());
    }
  }

  static inline std::atomic<uint64_t>* handled_ = nullptr;
  uint64_t signalled_ = 0;
  std::span<std::byte> memory_;
  Mapped control_{kPage, MAP_SHARED | MAP_ANONYMOUS};
  pid_t reader_ = 0;
  std::array<int, 2> stream_{};
  std::vector<std::jthread> threads_;
};

class MixedMemory : public MemoryFixture {
 protected:
  struct Run {
    Mapped memory{kMixedBytes};
    std::vector<std::byte> model = std::vector<std::byte>(kMixedBytes);
    Bystanders bystanders{memory.bytes};
    std::vector<Owned<ibv_mr>> regions;
    std::span<std::byte> block;  // of malloc(), with the pattern of its size
    std::unique_ptr<AsyncIo> io;
    std::optional<Uring> pinner;
    std::span<std::byte> pinned;
  };

  MixedMemory() { disk_.BypassCache(); }

  void RunSeed(uint64_t seed) {
    random_.seed(seed);
    run_.emplace();
    if (seed % 2 == 0)
      KeepMoving(run_->memory.bytes.subspan(kStripedPages / 4 * kPage, kMixedBytes / 2));
    wiped_ = seed % 2 == 0;
    const std::array steps = {
        &MixedMemory::Register,   &MixedMemory::Register, &MixedMemory::Deregister,
        &MixedMemory::Deregister, &MixedMemory::Store,    &MixedMemory::Transfer,
        &MixedMemory::Transfer,   &MixedMemory::ReadDisk, &MixedMemory::UseFixedBuffer,
        &MixedMemory::Reallocate, &MixedMemory::Fork,     &MixedMemory::Drop};
    for (int step = 0; step < 250 && !HasFailure(); ++step) {
      const size_t kind = Below(steps.size());
      (this->*steps[kind])();
      run_->bystanders.Signal();
      EXPECT_TRUE(MatchesModel()) << "step " << step << " of kind " << kind;
    }
    std::free(run_->block.data());
    run_.reset();
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  std::span<std::byte> ModelOf(std::span<std::byte> part) {
    return std::span(run_->model).subspan(part.data() - run_->memory.bytes.data(), part.size());
  }
  static std::span<std::byte> BytesOf(const ibv_mr& region) {
    return {static_cast<std::byte*>(region.addr), region.length};
  }
  static bool Overlap(std::span<std::byte> first, std::span<std::byte> second) {
    const auto page = [](const std::byte& byte) {
      return reinterpret_cast<uintptr_t>(&byte) / kPage;
    };
    return !first.empty() && !second.empty() && page(first.front()) <= page(second.back()) &&
           page(second.front()) <= page(first.back());
  }

  // Some bytes of `within` that are in no stripe. It may be empty.
  std::span<std::byte> PickFreeBytes(std::span<std::byte> within) {
    const auto rest = within.subspan(Below(within.size()));
    const size_t offset = rest.data() - run_->memory.bytes.data();
    const size_t room = offset / kPage >= kStripedPages
                            ? rest.size()
                            : kFreeBytesOfPage - std::min(offset % kPage, kFreeBytesOfPage);
    return rest.first(std::min(rest.size(), room));
  }
  std::span<std::byte> PickUnstripedPages() {
    const size_t first = kStripedPages + Below(kMixedPages - kStripedPages);
    return run_->memory.bytes.subspan(first * kPage, (1 + Below(kMixedPages - first)) * kPage);
  }

  bool MatchesModel(bool in_child = false) {
    for (size_t page = 0; page < kMixedPages; ++page) {
      const auto bytes =
          run_->memory.bytes.subspan(page * kPage, page < kStripedPages ? kFreeBytesOfPage : kPage);
      const bool is_wiped = in_child && wiped_ && page - kStripedPages / 4 < kMixedPages / 2;
      if (is_wiped ? !AllAre(bytes, 0)
                   : std::memcmp(bytes.data(), ModelOf(bytes).data(), bytes.size()) != 0) {
        std::cerr << "page " << page << " differs" << (in_child ? " in a child\n" : "\n");
        return false;
      }
    }
    return run_->block.empty() || HasPattern(run_->block, run_->block.size());
  }

  void Register() {
    const auto rest = run_->memory.bytes.subspan(Below(kMixedBytes));
    const auto bytes = rest.first(1 + Below(std::min(rest.size(), size_t{16} << Below(14))));
    ibv_mr* region = ibv_reg_mr(device_b_.pd.get(), bytes.data(), bytes.size(), kFullAccess);
    if (region != nullptr) return run_->regions.push_back(Own(region, ibv_dereg_mr, "region"));
    EXPECT_TRUE(errno == EBUSY && IsVirtualAndPinning() && Overlap(bytes, run_->pinned));
  }

  void Deregister() {
    auto& regions = run_->regions;
    if (!regions.empty()) regions.erase(regions.begin() + static_cast<int>(Below(regions.size())));
  }

  void Store() {
    const auto bytes = PickFreeBytes(run_->memory.bytes);
    const uint64_t seed = random_();
    for (const auto copy : {bytes, ModelOf(bytes)}) FillPattern(copy, seed);
  }

  void Transfer() {
    if (run_->regions.empty()) return;
    const ibv_mr& region = *run_->regions[Below(run_->regions.size())];
    const auto bytes = PickFreeBytes(BytesOf(region));
    const auto address = reinterpret_cast<uint64_t>(bytes.data());
    const auto local = staging_.Part(0, bytes.size());
    if (bytes.empty()) return;
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
      FillPattern(local, random_());
      if (opcode == IBV_WR_RDMA_WRITE) std::ranges::copy(local, ModelOf(bytes).begin());
      ASSERT_EQ(a_.Do(Request(opcode, 0, address, region.rkey), {staging_.Entry(0, bytes.size())}),
                IBV_WC_SUCCESS);
      EXPECT_TRUE(std::ranges::equal(local, ModelOf(bytes)));
    }
  }

  // The context comes and goes, since pages move differently while a process has one.
  void ReadDisk() {
    if (!run_->io && Below(2) == 0 && Uring::IsAllowed()) run_->io = std::make_unique<Uring>();
    if (!run_->io) run_->io = std::make_unique<Aio>();
    const auto pages = PickUnstripedPages();
    run_->io->StartRead(disk_.fd, pages);
    Below(2) == 0 ? Register() : Deregister();
    EXPECT_EQ(run_->io->Await(), pages.size());
    FillPattern(ModelOf(pages), 1);
    if (Below(2) == 0) run_->io.reset();
  }

  void UseFixedBuffer() {
    if (!Uring::IsAllowed()) return;
    if (!run_->pinner) run_->pinner.emplace().Pin(run_->pinned = PickUnstripedPages());
    const uint64_t seed = random_();
    FillPattern(run_->pinned, seed);
    EXPECT_TRUE(run_->pinner->Sees(run_->pinned, seed));
    EXPECT_TRUE(run_->pinner->Fill(run_->pinned, seed + 1));
    FillPattern(ModelOf(run_->pinned), seed + 1);
    if (Below(2) != 0) return;
    run_->pinner.reset();
    run_->pinned = {};
  }

  void Reallocate() {
    std::span<std::byte>& block = run_->block;
    const size_t old_size = block.size();
    const size_t size = 8 * (1 + Below(size_t{4} << Below(16)));
    block = {static_cast<std::byte*>(std::realloc(block.data(), size)), size};
    EXPECT_TRUE(old_size == 0 || HasPattern(block.first(std::min(size, old_size)), old_size));
    EXPECT_TRUE(RemoteWrite(*device_b_.Register(block), size));
  }

  void Fork() {
    const auto check_and_scribble = [this] {
      const bool as_at_fork = MatchesModel(/*in_child=*/true);
      for (const auto bytes : {run_->memory.bytes, run_->block}) FillPattern(bytes, 0);
      return as_at_fork;
    };
    EXPECT_TRUE(InChild(check_and_scribble, [this] { Store(); }));
  }

  // Whoever has pinned a dropped page keeps it, so those users are gone first.
  void Drop() {
    const auto pages = PickUnstripedPages();
    if (Overlap(pages, run_->pinned)) return;
    std::erase_if(run_->regions,
                  [&](const auto& region) { return Overlap(pages, BytesOf(*region)); });
    ASSERT_EQ(madvise(pages.data(), pages.size(), MADV_DONTNEED), 0);
    std::ranges::fill(ModelOf(pages), std::byte{0});
  }

  PatternFile disk_{kMixedBytes, 1};
  Buffer staging_{device_a_, kMixedBytes};
  std::mt19937_64 random_;
  std::optional<Run> run_;
  bool wiped_ = false;
};

TEST_F(MixedMemory, EveryByteIsWhatTheModelSays) {
  const char* count = std::getenv("MIXED_SEEDS");
  ForEachSeed(count == nullptr ? (IsOnSoftRoce() ? 2 : 4) : std::stoull(count),
              [this](uint64_t seed) { RunSeed(seed); });
}

}  // namespace
}  // namespace freeflow::test
