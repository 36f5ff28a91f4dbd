// Decides whether a QP's large copies write past the caches.
//
// A store to a line that another core has read must first take it from that core. So where the
// program reads what it receives, a plain copy takes two to five times as long as one that writes
// straight to memory, as a NIC does. Where the target stays in the copier's own cache, the plain
// copy is faster. Only trying tells which it is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

namespace freeflow::engine {

class CacheBypass {
 public:
  // A prime, so that the samples do not keep step with a ring of buffers.
  static constexpr int kCopiesPerSample = 7;
  static constexpr int kSamplesPerRound = 8;
  // How long it stays on before plain copies get another try, and off after it gained nothing.
  static constexpr int kRoundsToStay = 64;

  bool on() const { return on_; }

  // Call it once for each large copy. True if this one is to be timed.
  bool WantsSample() {
    if (--copies_left_ != 0) return false;
    copies_left_ = kCopiesPerSample;
    return true;
  }

  // Both are times a byte: of that copy, and the least that one past the caches takes.
  void OnSample(float cost, float least_bypass_cost) {
    // A round is judged by its best sample, which an interrupt cannot spoil.
    best_ = std::min(best_, cost);
    if (--samples_left_ != 0) return;
    samples_left_ = kSamplesPerRound;
    EndRound(std::exchange(best_, kUnknown), least_bypass_cost);
  }

 private:
  static constexpr float kUnknown = std::numeric_limits<float>::infinity();
  // The program then reads from memory, which costs it more. So a small gain is none.
  static constexpr float kLeastGain = 1.15F;
  // A try drives the target out of the cache, so the best case must promise more than that.
  static constexpr float kLeastPromise = 1.5F;

  void EndRound(float cost, float least_bypass_cost) {
    const bool is_last = --rounds_left_ == 0;
    if (!on_) {
      if (!is_last) return;
      plain_cost_ = cost;
      on_ = cost > kLeastPromise * least_bypass_cost;
      rounds_left_ = on_ ? kRoundsToStay : 1;
    } else if (plain_cost_ <= kLeastGain * cost) {
      on_ = false;
      // A gain that was there and went may have gone for a moment only.
      rounds_left_ = rounds_left_ == kRoundsToStay - 1 ? kRoundsToStay : 2;
    } else if (is_last) {
      on_ = false;
      rounds_left_ = 2;  // the first brings the target back into the cache
    }
  }

  float best_ = kUnknown;
  float plain_cost_ = 0;
  uint8_t copies_left_ = kCopiesPerSample;
  uint8_t samples_left_ = kSamplesPerRound;
  uint8_t rounds_left_ = 1;
  bool on_ = false;
};

}  // namespace freeflow::engine
