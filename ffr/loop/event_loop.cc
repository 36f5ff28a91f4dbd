#include "ffr/loop/event_loop.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <span>

#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

os::UniqueFd OpenSpare() { return os::UniqueFd(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

}  // namespace

EventLoop::Watch::Watch(EventLoop& loop, os::UniqueFd fd, uint64_t id)
    : loop_(loop), fd_(std::move(fd)), id_(id) {}

EventLoop::Watch::~Watch() { Release(); }

os::UniqueFd EventLoop::Watch::Release() {
  loop_.handlers_.erase(id_);
  if (fd_) epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_.get(), nullptr);
  return std::move(fd_);
}

void EventLoop::Watch::WatchForRoom(bool wanted) {
  if (std::exchange(watches_for_room_, wanted) == wanted) return;
  epoll_event event{.events = wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.u64 = id_}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_.get(), &event);
}

void EventLoop::Watch::SetHandler(std::function<void()> handler) {
  loop_.handlers_[id_] = std::make_shared<std::function<void()>>(std::move(handler));
}

Result<std::unique_ptr<EventLoop>> EventLoop::Create() {
  os::UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return os::SystemFailure("cannot create an epoll instance");
  std::unique_ptr<EventLoop> loop(new EventLoop(std::move(epoll), OpenSpare()));
  loop->alarm_ =
      loop->AddEdges(os::UniqueFd(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
                     [made = loop.get()] { made->alarm_at_ = kNever; });
  if (!loop->alarm_) return os::SystemFailure("cannot create a timer");
  loop->bell_ = loop->AddEdges(os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), [] {});
  if (!loop->bell_) return os::SystemFailure("cannot create an eventfd");
  return loop;
}

std::unique_ptr<EventLoop::Watch> EventLoop::Add(os::UniqueFd fd, std::function<void()> handler) {
  return Add(std::move(fd), EPOLLIN, std::move(handler));
}

std::unique_ptr<EventLoop::Watch> EventLoop::AddEdges(os::UniqueFd fd,
                                                      std::function<void()> handler) {
  return Add(std::move(fd), EPOLLIN | EPOLLET, std::move(handler));
}

std::unique_ptr<EventLoop::Watch> EventLoop::Add(os::UniqueFd fd, uint32_t events,
                                                 std::function<void()> handler) {
  epoll_event event{.events = events, .data = {.u64 = ++last_id_}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd.get(), &event) != 0) return nullptr;
  handlers_[last_id_] = std::make_shared<std::function<void()>>(std::move(handler));
  return std::make_unique<Watch>(*this, std::move(fd), last_id_);
}

os::UniqueFd EventLoop::Accept(int listener, std::span<const std::byte> refusal) {
  os::UniqueFd connection(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!connection && (errno == EMFILE || errno == ENFILE)) {
    spare_.Close();
    os::TurnAway(listener, refusal);
    spare_ = OpenSpare();
  }
  return connection;
}

// Setting or cancelling a short timer reprograms the hardware, which takes a virtual machine longer
// than a message takes to another host. So an alarm that is set for earlier stays.
void EventLoop::WaitUntil(Time deadline) {
  constexpr int64_t kBillion = 1'000'000'000;
  if (deadline < alarm_at_) {
    alarm_at_ = deadline;
    const itimerspec once{.it_value = {deadline.count() / kBillion, deadline.count() % kBillion}};
    timerfd_settime(alarm_->fd(), TFD_TIMER_ABSTIME, &once, nullptr);
  }
  waiting_ = true;
  Collect(woken_.exchange(false) ? 0 : -1);
  waiting_.store(false, std::memory_order_relaxed);
}

// Each side sets its flag and then reads the other's, so one of them sees both.
void EventLoop::Wake() {
  if (!woken_.exchange(true) && waiting_) eventfd_write(bell_->fd(), 1);
}

void EventLoop::Soon(std::function<void()> action) {
  {
    const std::scoped_lock lock(soon_mutex_);
    soon_.push_back(std::move(action));
    has_soon_ = true;
  }
  Wake();
}

void EventLoop::Keep(std::shared_ptr<void> object) {
  const std::scoped_lock lock(soon_mutex_);
  kept_.insert(std::move(object));
}

void EventLoop::LetGo(const std::shared_ptr<void>& object) {
  const std::scoped_lock lock(soon_mutex_);
  kept_.erase(object);
}

void EventLoop::RunAllSoon() {
  std::vector<std::function<void()>> actions;
  {
    const std::scoped_lock lock(soon_mutex_);
    actions.swap(soon_);
    has_soon_ = false;
  }
  for (const std::function<void()>& action : actions) action();
}

bool EventLoop::Collect(int timeout_ms) {
  ready_count_ = std::max(
      epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), timeout_ms), 0);
  return ready_count_ != 0;
}

void EventLoop::Dispatch() {
  for (const epoll_event& event : std::span(ready_.data(), std::exchange(ready_count_, 0))) {
    const auto found = handlers_.find(uint64_t{event.data.u64});
    if (found == handlers_.end()) continue;
    const auto handler = found->second;  // it may remove itself
    (*handler)();
  }
}

}  // namespace freeflow::router
