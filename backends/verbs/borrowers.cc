#include "backends/verbs/borrowers.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <utility>

#include "backends/verbs/device/sealed_device.h"

namespace freeflow::verbs {
namespace {

template <typename T>
void DropOnWorker(Workers& workers, std::shared_ptr<T> object) {
  workers.Run([object = std::move(object)]() mutable -> Workers::Sequel {
    object.reset();
    return [] {};
  });
}

}  // namespace

Borrowers::Borrowers(const Config& config, Workers& workers,
                     std::function<void(ibv_context*)> on_async_event)
    : config_(config),
      workers_(workers),
      on_async_event_(std::move(on_async_event)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

void Borrowers::OnReadable() {
  std::array<epoll_event, 16> ready{};
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
  for (int i = 0; i < count; ++i) handlers_.at(ready.at(i).data.fd)();
}

void Borrowers::TellWaitingEvents(nic::Listener& listener) {
  for (const auto& [context, cq] : std::exchange(events_, {})) listener.OnLentCqEvent(context, cq);
}

Borrowing& Borrowers::Add(const nic::Borrower& borrower) {
  std::shared_ptr<BorrowedDevice>& device = devices_[borrower.container];
  if (!device) device = std::make_shared<BorrowedDevice>();
  std::shared_ptr<Borrowing>& borrowing = borrowings_[borrower.context];
  if (!borrowing) borrowing = std::make_shared<Borrowing>(device);
  return *borrowing;
}

bool Borrowers::Open(Borrowing& borrowing) const {
  BorrowedDevice& device = *borrowing.device;
  const std::scoped_lock lock(device.mutex);
  if (!device.context) device.context.reset(OpenSealedDevice(config_.device));
  if (device.context && !device.channel)
    device.channel.reset(ibv_create_comp_channel(device.context.get()));
  if (device.channel && !borrowing.lender)
    borrowing.lender = config_.open_lender(device.context.get());
  return borrowing.lender != nullptr;
}

void Borrowers::Watch(int descriptor, uint32_t events, std::function<void()> handler) {
  fcntl(descriptor, F_SETFL, O_NONBLOCK);
  epoll_event watched{events, {.fd = descriptor}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &watched);
  handlers_[descriptor] = std::move(handler);
}

void Borrowers::Unwatch(int descriptor) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
  handlers_.erase(descriptor);
}

void Borrowers::Watch(ContextId id) {
  Borrowing& borrowing = *borrowings_.at(id);
  BorrowedDevice& device = *borrowing.device;
  if (!std::exchange(device.is_watched, true)) {
    device.cqs.emplace(config_.create_cq, device.channel.get(), config_.max_cq_entries);
    Watch(device.channel->fd, EPOLLIN, [&device] { device.cqs->TakeEvents(); });
    Watch(device.context->async_fd, EPOLLIN,
          [this, &device] { on_async_event_(device.context.get()); });
  }
  if (std::exchange(borrowing.is_watched, true)) return;
  Lender& lender = *borrowing.lender;
  // The container has this eventfd too, and can make it block. So it is never read.
  Watch(lender.loan().arming, EPOLLIN | EPOLLET, [&lender] { lender.ArmWantedCqs(); });
  Watch(lender.events(), EPOLLIN, [this, id, &lender] {
    if (const std::optional<CqHandle> cq = lender.TakeEvent()) events_.emplace_back(id, *cq);
  });
}

Lender* Borrowers::FindLender(ContextId id) const {
  const auto found = borrowings_.find(id);
  return found == borrowings_.end() || !found->second->is_watched ? nullptr
                                                                  : found->second->lender.get();
}

void Borrowers::End(ContextId id) {
  if (const Lender* lender = FindLender(id)) {
    Unwatch(lender->loan().arming);
    Unwatch(lender->events());
  }
  if (auto ended = borrowings_.extract(id)) DropOnWorker(workers_, std::move(ended.mapped()));
}

void Borrowers::End(ContainerId id) {
  auto ended = devices_.extract(id);
  if (!ended) return;
  if (BorrowedDevice& device = *ended.mapped(); device.is_watched) {
    Unwatch(device.channel->fd);
    Unwatch(device.context->async_fd);
    std::erase(pools, &*device.cqs);
  }
  DropOnWorker(workers_, std::move(ended.mapped()));
}

}  // namespace freeflow::verbs
