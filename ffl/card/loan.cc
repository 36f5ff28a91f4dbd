#include "ffl/card/loan.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <bit>

#include "ffl/memory/hold/threads.h"
#include "ffl/memory/sharing.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/thread.h"

namespace freeflow::ffl::card {
namespace {

// While the router waits for the card, which raises no event for that.
constexpr int64_t kShortestNap = 20'000;
constexpr int64_t kLongestNap = 2 * kMillisecond;

// The descriptors that FetchCard brings. The device's is needed only for a moment.
struct Fetched {
  explicit Fetched(RouterLink& link) : reply(link.CallQuietly(abi::FetchCard{}, {}, all)) {}
  Fetched(const Fetched&) = delete;
  Fetched& operator=(const Fetched&) = delete;
  ~Fetched() {
    for (const int fd : all) {
      if (reply.error == 0 && fd >= 0) Syscall(SYS_close, fd);
    }
  }

  std::array<int, 3> all{};
  abi::Reply reply;
};

std::byte* Map(int fd, uint64_t offset, uint64_t bytes, int rights) {
  const int64_t address =
      Syscall(SYS_mmap, nullptr, bytes, rights, MAP_SHARED | MAP_NORESERVE, fd, offset);
  if (address < 0) return nullptr;
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP})
    Syscall(SYS_madvise, address, bytes, advice);
  return PointerTo<std::byte>(address);
}

}  // namespace

int Loan::Open(RouterLink& link, std::unique_ptr<Loan>& loan) {
  Fetched fetched(link);
  if (fetched.reply.error == ENOENT) return 0;
  if (fetched.reply.error != 0) {
    Warn(fetched.reply.reason.data());
    return fetched.reply.error;
  }
  std::unique_ptr<Loan> made(new Loan(link));
  auto& [file, device, arming] = fetched.all;
  made->arming_.Adopt(std::exchange(arming, -1));
  made->page_ =
      reinterpret_cast<abi::CardPage*>(Map(file, 0, abi::kCardFileBytes, PROT_READ | PROT_WRITE));
  if (made->page_ == nullptr) return ENOMEM;
  const auto run = [](void* self) -> void* {
    Syscall(SYS_prctl, PR_SET_NAME, "freeflow-card");
    AddOwnThread();
    static_cast<Loan*>(self)->Listen();
    RemoveOwnThread();
    return nullptr;
  };
  // The caller may not be held while pages move, and a thread's start uses the program's heap.
  std::unique_lock lock(sharing.registration_mutex);
  pthread_t thread{};
  if (const int error = StartThread(thread, run, made.get())) return error;
  made->listener_ = thread;
  loan = std::move(made);
  return 0;
}

Loan::~Loan() {
  if (listener_) {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    for (const auto& [handle, entry] : qps_) Release(entry);
    lock.unlock();
    ++page_->bell;
    Syscall(SYS_futex, &page_->bell, FUTEX_WAKE, 1);
    const std::scoped_lock heap(sharing.registration_mutex);
    JoinThread(*listener_);
  }
  for (const auto& [offset, page] : doorbell_pages_) Syscall(SYS_munmap, page, kPageSize);
  if (page_ != nullptr) Syscall(SYS_munmap, page_, abi::kCardFileBytes);
}

volatile uint64_t* Loan::MapDoorbell(const abi::CardQueues& queues) {
  auto found = doorbell_pages_.find(queues.doorbell_page);
  if (found == doorbell_pages_.end()) {
    const Fetched fetched(link_);
    std::byte* page = fetched.reply.error != 0
                          ? nullptr
                          : Map(fetched.all[1], queues.doorbell_page, kPageSize, PROT_WRITE);
    if (page == nullptr) return nullptr;
    found = doorbell_pages_.emplace(queues.doorbell_page, page).first;
  }
  return reinterpret_cast<uint64_t*>(found->second + queues.doorbell);
}

void Loan::Join(const Entry& entry, const abi::CardCq& layout, direct::Completions& cq) {
  if (layout.entries == 0) return;
  const std::scoped_lock lock(cq.lock());
  const auto [found, is_new] = cqs_.try_emplace(layout.serial, *page_, layout, arming_);
  found->second.Add(entry.queues.qpn, *entry.qp);
  if (is_new) cq.AddSource(found->second);
}

void Loan::Leave(const Entry& entry, const abi::CardCq& layout, direct::Completions& cq) {
  if (layout.entries == 0) return;
  const std::scoped_lock lock(cq.lock());
  const auto found = cqs_.find(layout.serial);
  if (found->second.Remove(entry.queues.qpn)) return;
  cq.RemoveSource(found->second);
  cqs_.erase(found);
}

int Loan::Add(LentQp& qp) {
  const LentQp::Setting& of = qp.setting();
  const uint32_t place = page_->links[Raw(of.handle)];
  if (place == 0) return 0;
  auto& link = *reinterpret_cast<abi::CardLink*>(reinterpret_cast<std::byte*>(page_) + place);
  const std::scoped_lock lock(mutex_);
  volatile uint64_t* doorbell = MapDoorbell(link.queues);
  if (doorbell == nullptr) return ENOMEM;
  const Entry& entry = qps_[of.handle] = {&qp, link.queues};
  qp.Attach(*page_, link, doorbell);
  Join(entry, entry.queues.send_cq, of.send_cq);
  Join(entry, entry.queues.receive_cq, of.receive_cq);
  if (qp.Review()) Watch(qp);
  return 0;
}

void Loan::Release(const Entry& entry) {
  const LentQp::Setting& of = entry.qp->setting();
  of.send_cq.Refresh();
  of.receive_cq.Refresh();
  Leave(entry, entry.queues.send_cq, of.send_cq);
  Leave(entry, entry.queues.receive_cq, of.receive_cq);
  entry.qp->Detach();
}

void Loan::Remove(LentQp& qp) {
  const std::scoped_lock lock(mutex_);
  if (const auto removed = qps_.extract(qp.setting().handle)) Release(removed.mapped());
}

void Loan::Watch(const LentQp& qp) const {
  page_->MarkForReview(qp.setting().handle);
  Syscall(SYS_futex, &page_->bell, FUTEX_WAKE, 1);
}

void Loan::Listen() {
  std::set<QpHandle> watched;
  int64_t nap = kShortestNap;
  for (std::unique_lock lock(mutex_); !is_closing_; lock.lock()) {
    const uint32_t rung = page_->bell;
    nap = std::min(nap + nap / 4, kLongestNap);
    for (uint32_t first = 0; std::atomic<uint64_t> & word : page_->reviews) {
      for (uint64_t bits = word == 0 ? 0 : word.exchange(0); bits != 0; bits &= bits - 1) {
        watched.insert(QpHandle{first + std::countr_zero(bits)});
        nap = kShortestNap;
      }
      first += 64;
    }
    std::erase_if(watched, [this](QpHandle handle) {
      const auto found = qps_.find(handle);
      return found == qps_.end() || !found->second.qp->Review();
    });
    const timespec timeout = TimespecOf(nap);
    lock.unlock();
    Syscall(SYS_futex, &page_->bell, FUTEX_WAIT, rung, watched.empty() ? nullptr : &timeout);
  }
}

}  // namespace freeflow::ffl::card
