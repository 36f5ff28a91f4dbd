#include "ffl/direct/completions.h"

#include <bit>

namespace freeflow::ffl::direct {
namespace {

constexpr size_t kBits = 64;

}  // namespace

Completions::Completions(abi::CompletionRingReader& ring, abi::CqHeader& header,
                         abi::CqSignal& signal, uint32_t place, void* cookie,
                         RaiseEvent raise_event)
    : capacity_(ring.slots().capacity),
      ring_(ring),
      header_(header),
      signal_(signal),
      place_(place),
      cookie_(cookie),
      raise_event_(raise_event) {}

[[gnu::noinline]] void Completions::Grow() {
  std::ranges::rotate(queue_, queue_.begin() + (room_ == 0 ? 0 : first_ % room_));
  first_ = 0;
  queue_.resize(room_ = std::max(2 * room_, 16U));
}

// Those before index `end`, and one lap at most.
void Completions::TakeArrivals(Receiver& receiver, uint32_t end) {
  for (uint32_t i = 0; i < abi::Inlet::kArrivals && receiver.HasArrival() &&
                       static_cast<int32_t>(end - receiver.harvested()) > 0;
       ++i)
    receiver.TakeArrival(Push());
  receiver.Release();
}

void Completions::TakeLast(Receiver& receiver, bool flushes) {
  TakeArrivals(receiver, receiver.harvested() + abi::Inlet::kArrivals);
  const std::optional<abi::WorkCompletion> lost = receiver.TakeLostReceive();
  if (lost && (flushes || receiver.setting().has_srq)) Push() = *lost;
}

// False if it has stopped at a flush, because that QP's peer is still placing a message.
bool Completions::TakeRing() {
  if (ring_.PeekStaged() == nullptr) return true;
  bool is_whole = true;
  const abi::Cqe* next = nullptr;
  for (uint32_t i = 0; i < capacity_ && (next = ring_.PeekStaged()) != nullptr; ++i) {
    abi::WorkCompletion completion = next->completion;
    const auto found = IsReceive(static_cast<CompletionOpcode>(completion.opcode))
                           ? by_qpn_.find(completion.qpn)
                           : by_qpn_.end();
    const uint32_t arrivals_before = std::exchange(completion.vendor_error, 0);
    if (found != by_qpn_.end()) {
      Receiver& receiver = *found->second;
      const bool has_failed = completion.status != 0 && receiver.setting().header.route.has_failed;
      is_whole = !has_failed || receiver.IsQuiet();
      if (!is_whole) break;
      has_failed ? TakeLast(receiver, /*flushes=*/true) : TakeArrivals(receiver, arrivals_before);
    }
    Push() = completion;
    ring_.Take();
  }
  ring_.Release();
  return is_whole;
}

// What the router has completed before an arrival is in the ring by the time that arrival is seen.
inline bool Completions::TakeFrom(Receiver& receiver) {
  if (!receiver.HasArrival()) return true;
  uint32_t count = 1;
  while (count < abi::Inlet::kArrivals && receiver.HasArrival(count)) ++count;
  const uint32_t end = receiver.harvested() + count;
  if (!TakeRing()) return false;
  TakeArrivals(receiver, end);
  return true;
}

void Completions::TakePending() {
  for (uint64_t bits = signal_.pending.exchange(0); bits != 0; bits &= bits - 1) {
    for (Receiver* receiver : by_bit_[std::countr_zero(bits)]) {
      if (!TakeFrom(*receiver)) return static_cast<void>(signal_.pending.fetch_or(bits));
    }
  }
}

void Completions::TakeSources() {
  std::array<abi::WorkCompletion, 16> batch;
  for (CompletionSource* source : sources_) {
    for (CompletionSource::Taken taken{batch.size()}; taken.count == batch.size();) {
      taken = source->Take(batch);
      for (uint32_t i = 0; i < taken.count; ++i) Push() = batch[i];
      if (cookie_ != nullptr && taken.count != 0) OweEventIfArmed(taken.is_urgent);
    }
  }
}

[[gnu::always_inline]] inline void Completions::TakeAll() {
  for (Receiver* receiver : polled_) TakeFrom(*receiver);
  if (!by_bit_.empty() && signal_.pending.load(std::memory_order_relaxed) != 0) TakePending();
  if (ring_.PeekStaged() != nullptr) TakeRing();
  if (!sources_.empty()) TakeSources();
}

uint32_t Completions::Count() {
  TakeAll();
  return count_;
}

int Completions::PollAllAndUnlock(std::span<abi::WorkCompletion> out) {
  if (count_.load(std::memory_order_relaxed) < out.size()) TakeAll();
  const uint32_t held = count_.load(std::memory_order_relaxed);
  const uint32_t count = std::min<size_t>(held, out.size());
  for (uint32_t i = 0; i < count; ++i) out[i] = queue_[(first_ + i) & (room_ - 1)];
  first_ += count;
  count_.store(held - count, std::memory_order_relaxed);
  Unlock();
  return static_cast<int>(count);
}

void Completions::Complete(const abi::WorkCompletion& completion) {
  lock_.lock();
  Push() = completion;
  if (cookie_ != nullptr) OweEventIfArmed(completion.status != 0);
  Unlock();
}

void Completions::Refresh() {
  lock_.lock();
  TakeAll();
  Unlock();
}

void Completions::Purge(VirtualQpn qpn) {
  lock_.lock();
  TakeAll();
  ring_.Purge(qpn);
  const auto at = [this](uint32_t i) -> auto& { return queue_[(first_ + i) & (room_ - 1)]; };
  uint32_t kept = 0;
  for (uint32_t i = 0; i < count_; ++i) {
    if (at(i).qpn != qpn) at(kept++) = at(i);
  }
  count_ = kept;
  Unlock();
}

void Completions::Arm(uint32_t bits) {
  signal_.armed.fetch_or(bits);
  const std::scoped_lock lock(lock_);
  for (CompletionSource* source : sources_) source->Arm(bits);
}

void Completions::RaiseEventIfNotEmpty() {
  lock_.lock();
  if (Count() != 0) OweEventIfArmed(false);
  Unlock();
}

void Completions::AddSource(CompletionSource& source) {
  sources_.push_back(&source);
  lone_source_ = sources_.size() == 1 ? &source : nullptr;
  if (const uint32_t bits = header_.armed) source.Arm(bits);
}

void Completions::RemoveSource(CompletionSource& source) {
  std::erase(sources_, &source);
  lone_source_ = sources_.size() == 1 ? sources_.front() : nullptr;
}

bool Completions::Harvest() {
  const std::scoped_lock lock(lock_);
  return HasRoom() && TakeRing();
}

void Completions::RaiseEarnedEvent() {
  if (cookie_ == nullptr) return;
  lock_.lock();
  if (!sources_.empty()) TakeAll();
  if (signal_.fired.load(std::memory_order_relaxed) != 0) {
    owes_event_ |= Disarm(signal_.fired.exchange(0));
    // A peer has cleared the copy, which may have been of an earlier request for an event.
    OnRenewed();
  }
  Unlock();
}

void Completions::AddReceiver(Receiver& receiver) {
  const std::scoped_lock lock(lock_);
  const Receiver::Setting& of = receiver.setting();
  of.inlet.signal = place_;
  of.inlet.has_events = cookie_ != nullptr;
  by_qpn_[of.qpn] = &receiver;
  if (polled_.size() < kMostPolled) return polled_.push_back(&receiver);
  by_bit_.resize(kBits);
  by_bit_[Raw(of.qpn) % kBits].push_back(&receiver);
  of.inlet.pending_bit = uint64_t{1} << Raw(of.qpn) % kBits;
}

void Completions::Settle(Receiver& receiver, bool flushes) {
  TakeFrom(receiver);
  TakeLast(receiver, flushes);
}

void Completions::RemoveReceiver(Receiver& receiver) {
  const std::scoped_lock lock(lock_);
  Settle(receiver, /*flushes=*/false);
  const VirtualQpn qpn = receiver.setting().qpn;
  by_qpn_.erase(qpn);
  if (std::erase(polled_, &receiver) == 0) std::erase(by_bit_[Raw(qpn) % kBits], &receiver);
}

void Completions::Change(Receiver& receiver, uint32_t discarded, bool flushes,
                         std::optional<VirtualQpn> peer) {
  const std::scoped_lock lock(lock_);
  receiver.OnDiscarded(discarded);
  Settle(receiver, flushes);
  if (peer) receiver.SetPeer(*peer);
}

void Completions::Flush(Receiver& receiver) {
  lock_.lock();
  if (receiver.IsQuiet()) {
    TakeFrom(receiver);
    const uint32_t before = count_;
    TakeLast(receiver, /*flushes=*/true);
    owes_event_ |= count_ != before && cookie_ != nullptr &&
                   Disarm(abi::kArmedForAny | abi::kArmedForSolicited);
  }
  Unlock();
}

}  // namespace freeflow::ffl::direct
