#include "ffl/direct/completions.h"

#include <bit>

namespace freeflow::ffl::direct {
namespace {

constexpr size_t kBits = 64;

}  // namespace

Completions::Completions(abi::CompletionRingReader& ring, abi::CqHeader& header,
                         abi::CqSignal& signal, uint32_t place, void* cookie)
    : capacity_(ring.slots().capacity),
      ring_(ring),
      header_(header),
      signal_(signal),
      place_(place),
      cookie_(cookie) {}

[[gnu::noinline]] void Completions::Grow() {
  std::ranges::rotate(queue_, queue_.begin() + (queue_.empty() ? 0 : first_ % queue_.size()));
  first_ = 0;
  queue_.resize(std::max<size_t>(2 * queue_.size(), 16));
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

[[gnu::always_inline]] inline void Completions::TakeAll() {
  for (Receiver* receiver : polled_) TakeFrom(*receiver);
  if (!by_bit_.empty() && signal_.pending.load(std::memory_order_relaxed) != 0) TakePending();
  TakeRing();
}

uint32_t Completions::Count() {
  TakeAll();
  return count_;
}

int Completions::Poll(std::span<abi::WorkCompletion> out) {
  const std::scoped_lock lock(lock_);
  if (count_.load(std::memory_order_relaxed) < out.size()) TakeAll();
  const uint32_t held = count_.load(std::memory_order_relaxed);
  const uint32_t count = std::min<size_t>(held, out.size());
  for (uint32_t i = 0; i < count; ++i) out[i] = queue_[first_++ & (queue_.size() - 1)];
  count_.store(held - count, std::memory_order_relaxed);
  return static_cast<int>(count);
}

bool Completions::Harvest() {
  const std::scoped_lock lock(lock_);
  return HasRoom() && TakeRing();
}

bool Completions::TakeFiring() {
  if (cookie_ == nullptr) return false;
  const std::scoped_lock lock(lock_);
  if (signal_.fired.load(std::memory_order_relaxed) == 0) return false;
  const uint32_t fired = signal_.fired.exchange(0);
  // A peer has cleared the copy, which may have been of an earlier request for an event.
  const bool disarmed = Disarm(fired);
  Arm(header_.armed);
  return disarmed;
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

bool Completions::Flush(Receiver& receiver) {
  const std::scoped_lock lock(lock_);
  if (!receiver.IsQuiet()) return false;
  TakeFrom(receiver);
  const uint32_t before = count_;
  TakeLast(receiver, /*flushes=*/true);
  return count_ != before && cookie_ != nullptr &&
         Disarm(abi::kArmedForAny | abi::kArmedForSolicited);
}

}  // namespace freeflow::ffl::direct
