#include "tests/mlx5/card/engine.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "tests/mlx5/card/cqes.h"
#include "tests/mlx5/card/requester.h"
#include "tests/mlx5/card/responder.h"

namespace freeflow::model {
namespace {

constexpr size_t kFirstRegisterOffset = 0x800;
// Posting a receive rings no doorbell, so the card looks at a failed QP's queue by itself.
constexpr auto kFlushInterval = std::chrono::milliseconds(2);
constexpr auto kCongestionInterval = std::chrono::microseconds(100);
constexpr auto kDoorbellInterval = std::chrono::microseconds(30);
constexpr size_t kArmRecord = 1;
constexpr int kPacketsAtOnce = 64;

uint64_t TakeRegister(uint64_t* page, size_t offset) {
  return be64toh(std::atomic_ref(page[offset / sizeof *page]).exchange(0));
}

}  // namespace

Engine::Engine(const std::filesystem::path& fabric)
    : wire_(fabric),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      changes_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([this] { Run(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Context& Engine::Open(const std::filesystem::path& card) {
  inotify_add_watch(changes_, card.c_str(), IN_MOVED_TO);
  Refresh();
  Card& opened = wire_.CardAt(card);
  opened.Reload();
  constexpr uint32_t kMkeysPerContext = 1 << 17;
  uint32_t first_mkey = 0x1000;
  while (std::ranges::count(contexts_, first_mkey, &Context::first_mkey) != 0)
    first_mkey += kMkeysPerContext;
  return contexts_.emplace_back(&opened, first_mkey);
}

void Engine::Close(Context& context) {
  for (const auto& [qpn, qp] : context.qps) context.card->ReleaseQpn(qpn);
  contexts_.remove_if([&](const Context& other) { return &other == &context; });
}

void Engine::Refresh() {
  std::array<char, 4096> ignored;
  if (read(changes_, ignored.data(), ignored.size()) <= 0) return;
  std::map<Card*, std::vector<PortEvent>> news;
  for (Context& context : contexts_) {
    if (!news.contains(context.card)) news[context.card] = context.card->Reload();
    for (const PortEvent& event : news[context.card]) {
      if (context.events) context.events->Raise(event.port, event.type);
    }
  }
}

// Between two looks at a polled page, one doorbell may overwrite another. The records of all that
// share the register then stand in for it.
void Engine::ReadDoorbells(Context& context) {
  for (uint32_t first = 0; uint64_t* page : context.doorbell_pages) {
    if (const uint64_t doorbell = TakeRegister(page, MLX5_CQ_DOORBELL)) {
      Arm(context, doorbell);
      for (const auto& [cqn, cq] : context.cqs) {
        if (context.is_polled) Arm(context, uint64_t{be32toh(cq.record[kArmRecord])} << 32 | cqn);
      }
    }
    for (size_t half = 0; half < size_t{2} * kRegistersPerPage; ++half) {
      // It holds the start of a WQE, which names its QP.
      const uint64_t doorbell =
          TakeRegister(page, kFirstRegisterOffset + half * kRegisterBytes / 2);
      if (doorbell == 0) continue;
      if (const auto qp = context.qps.find(doorbell >> 8 & kPsnMask); qp != context.qps.end())
        Ring(qp->second);
      if (!context.is_polled) continue;
      for (auto& [qpn, qp] : context.qps) {
        if (qp.doorbell_register == first + half / 2) Ring(qp);
      }
    }
    first += kRegistersPerPage;
  }
}

void Engine::Ring(Qp& qp) {
  qp.run.blocks_rung = be32toh(*qp.send_record);
  Wake(qp);
}

void Engine::Wake(const Qp& qp) {
  if (ready_.empty()) eventfd_write(wake_, 1);
  ready_.emplace(qp.context->card, qp.qpn);
}

Qp* Engine::Find(const QpName& name) {
  for (Context& context : contexts_) {
    if (context.card != name.first || context.card->state().dead) continue;
    if (const auto qp = context.qps.find(name.second); qp != context.qps.end()) return &qp->second;
  }
  return nullptr;
}

void Engine::Deliver(Card* card, const Packet& packet, Clock::time_point now) {
  const QpName name(card, packet.header.to_qpn);
  Qp* qp = Find(name);
  if (qp == nullptr || !Accepts(*qp, packet.header)) return;
  packet.header.kind == Header::Kind::kRequest ? OnRequest(wire_, *qp, packet)
                                               : OnReply(*qp, packet, now);
  ready_.insert(name);
}

Clock::time_point Engine::Step() {
  const Clock::time_point now = Clock::now();
  bool busy = false;
  Clock::time_point next = now + std::chrono::hours(1);
  for (Context& context : contexts_) {
    if (!context.is_polled || context.qps.empty()) continue;
    ReadDoorbells(context);
    next = now + kDoorbellInterval;
  }
  // First, so that a reply that has come is not taken for lost.
  for (int i = 0; i < kPacketsAtOnce + std::ssize(timers_); ++i) {
    const auto arrival = wire_.Take();
    busy = arrival.has_value();
    if (!busy) break;
    Deliver(arrival->first, arrival->second, now);
  }
  for (const auto& [name, due] : timers_) {
    if (due <= now) ready_.insert(name);
  }
  for (const QpName& name : wire_.IsCongested() ? std::set<QpName>() : std::exchange(ready_, {})) {
    timers_.erase(name);
    Qp* qp = Find(name);
    if (qp == nullptr) continue;
    if (RunRequester(wire_, *qp, now)) ready_.insert(name);
    const auto due = qp->state() == IBV_QPS_ERR ? now + kFlushInterval : qp->run.resend_at;
    if (due != Clock::time_point::max()) timers_[name] = due;
  }
  wire_.Flush();
  if (busy || (!ready_.empty() && !wire_.IsCongested())) return now;
  if (wire_.has_unsent()) return now + kCongestionInterval;
  for (const auto& [name, due] : timers_) next = std::min(next, due);
  return next;
}

void Engine::Run() {
  std::array<pollfd, 3> watched = {
      {{wake_, POLLIN, 0}, {changes_, POLLIN, 0}, {wire_.descriptor(), POLLIN, 0}}};
  for (;;) {
    std::unique_lock lock(mutex_);
    eventfd_t ignored = 0;
    if (watched[0].revents != 0) eventfd_read(wake_, &ignored);
    if (watched[1].revents != 0) Refresh();
    const Clock::time_point next = Step();
    lock.unlock();
    const int64_t wait = std::max<int64_t>(0, (next - Clock::now()).count());
    const timespec timeout{wait / 1'000'000'000, wait % 1'000'000'000};
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
  }
}

}  // namespace freeflow::model
