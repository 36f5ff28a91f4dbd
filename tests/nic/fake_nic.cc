#include "tests/nic/fake_nic.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/soft/soft_nic.h"

namespace freeflow::test {
namespace {

constexpr uint64_t kLongestDataDelayNs = 5'000;
constexpr uint64_t kLongestControlDelayNs = 2'000'000;

struct ObjectChange {
  int operator()(const nic::CreatePd& /*request*/) const { return 1; }
  int operator()(const nic::RegisterMemory& /*request*/) const { return 1; }
  int operator()(const nic::CreateQp& /*request*/) const { return 1; }
  int operator()(const nic::CreateSrq& /*request*/) const { return 1; }
  int operator()(const nic::CreateWindow& /*request*/) const { return 1; }
  int operator()(const nic::ModifyQp& /*request*/) const { return 0; }
  int operator()(const auto& /*destruction*/) const { return -1; }
};

}  // namespace

FakeNic::FakeNic(soft::Fabric& fabric, uint32_t port, uint64_t seed)
    : inner_(soft::MakeNic(fabric, port)), capabilities_(inner_->capabilities()), random_(seed) {
  capabilities_.asks_for_receives = false;
  capabilities_.binds_unconnected = false;
  capabilities_.takes_chunks = false;
}

void FakeNic::Start(nic::Listener& listener) {
  listener_ = &listener;
  inner_->Start(*this);
}

void FakeNic::Submit(nic::Ticket ticket, const nic::ControlRequest& request) {
  if (refusal_ != 0) {
    OnControlDone(ticket, {.error = std::exchange(refusal_, 0)});
    return;
  }
  live_objects_ += std::visit(ObjectChange{}, request);
  const Duration delay(kLongestDataDelayNs + random_() % kLongestControlDelayNs);
  controls_.emplace(now_ + delay, std::pair(ticket, request));
}

template <typename Request>
void FakeNic::NoteNumbers(uint32_t queue, std::span<const Request> requests) {
  numbers_seen_.insert(queue);
  for (const Request& request : requests) {
    for (const nic::Sge& sge : std::span(request.sges, request.sge_count))
      numbers_seen_.insert(Raw(sge.key));
  }
}

void FakeNic::PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) {
  NoteNumbers(Raw(qpn), requests);
  for (const nic::SendRequest& request : requests) {
    numbers_seen_.insert(Raw(request.rkey));
    Delay(posts_, [this, qpn, copy = request,
                   sges = std::vector(request.sges, request.sges + request.sge_count)]() mutable {
      copy.sges = sges.data();
      inner_->PostSends(qpn, std::span(&copy, 1));
    });
  }
}

void FakeNic::PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) {
  NoteNumbers(Raw(qpn), requests);
  inner_->PostReceives(qpn, requests);
  Delay(posts_, [] {});  // for a poll of the transport
}

void FakeNic::PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) {
  NoteNumbers(Raw(srq), requests);
  inner_->PostSharedReceives(srq, requests);
  Delay(posts_, [] {});
}

void FakeNic::PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) {
  Delay(posts_, [this, to, copy = std::vector(datagram.begin(), datagram.end())] {
    inner_->PostDatagram(to, copy);
  });
}

void FakeNic::OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) {
  Delay(reports_, [this, from, copy = std::vector(datagram.begin(), datagram.end())] {
    listener_->OnDatagram(from, copy);
  });
}

Time FakeNic::Poll(Time now) {
  now_ = now;
  RunDue(posts_);
  for (; !controls_.empty() && controls_.begin()->first <= now;
       controls_.erase(controls_.begin())) {
    inner_->Submit(controls_.begin()->second.first, controls_.begin()->second.second);
  }
  Time next = inner_->Poll(now);
  RunDue(reports_);
  if (!posts_.empty()) next = std::min(next, posts_.front().first);
  if (!reports_.empty()) next = std::min(next, reports_.front().first);
  if (!controls_.empty()) next = std::min(next, controls_.begin()->first);
  return next;
}

void FakeNic::OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) {
  Delay(reports_, [this, ticket, result] { listener_->OnControlDone(ticket, result); });
}

void FakeNic::OnCompletions(std::span<const nic::Completion> completions) {
  for (const nic::Completion& completion : completions) {
    Delay(reports_, [this, completion] { listener_->OnCompletions(std::span(&completion, 1)); });
  }
}

void FakeNic::OnQpFailed(nic::QpTag tag, AsyncEvent cause) {
  Delay(reports_, [this, tag, cause] { listener_->OnQpFailed(tag, cause); });
}

// A line keeps its order: an action also waits for those before it.
void FakeNic::Delay(Line& line, std::function<void()> action) {
  line.emplace_back(now_ + Duration(random_() % kLongestDataDelayNs), std::move(action));
}

void FakeNic::RunDue(Line& line) const {
  while (!line.empty() && line.front().first <= now_) {
    const std::function<void()> action = std::move(line.front().second);
    line.pop_front();
    action();
  }
}

}  // namespace freeflow::test
