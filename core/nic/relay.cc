#include "core/nic/relay.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace freeflow {
namespace {

// Programs poll on a message's last byte, so that byte is stored after the others.
void PlaceInOrder(std::byte* to, const std::byte* from, size_t length) {
  const size_t body = length - std::min(length, sizeof(uint64_t));
  std::memcpy(to, from, body);
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + body, from + body, length - body);
}

}  // namespace

Relay* RelayOf(std::span<const RegionPart> parts) {
  const auto found = std::ranges::find_if(parts, &RegionPart::relayed);
  return found == parts.end() ? nullptr : found->relayed->relay.get();
}

std::unique_ptr<RelayedCopy> RelayedCopy::Create(Relay& relay, Relay::Role role, size_t bytes,
                                                 std::function<void()> on_done) {
  std::shared_ptr<Relay::Staging> staging = relay.Stage(role, bytes);
  if (!staging) return nullptr;
  staging->on_done = std::move(on_done);
  return std::unique_ptr<RelayedCopy>(new RelayedCopy(std::move(staging)));
}

RelayedCopy::Progress RelayedCopy::Continue(abi::RelayRequest request,
                                            std::span<const RegionPart> parts, uint64_t skip) {
  using State = Relay::Staging::State;
  skip += started_;
  while (staging_->state == State::kIdle && started_ != bytes().size()) {
    for (; !parts.empty() && skip >= parts.front().length; parts = parts.subspan(1))
      skip -= parts.front().length;
    if (parts.empty()) return Progress::kFailed;
    const RegionPart& part = parts.front();
    const auto length =
        std::min<uint64_t>({bytes().size() - started_, part.length - skip, abi::kMaxRelayBytes});
    if (part.relayed != nullptr) {
      request.region = part.relayed->id;
      request.offset = part.offset + skip;
      request.length = length;
      staging_->request = request;
      staging_->position = started_;
      part.relayed->relay->Submit(staging_);
    } else if (request.operation == abi::RelayOperation::kRead) {
      std::memcpy(&bytes()[started_], part.data + skip, length);
    } else {
      PlaceInOrder(part.data + skip, &bytes()[started_], length);
    }
    if (IsLost(part.loss)) staging_->state = State::kFailed;
    started_ += length;
    skip += length;
  }
  if (staging_->state == State::kFailed) return Progress::kFailed;
  return in_flight() ? Progress::kWaiting : Progress::kDone;
}

}  // namespace freeflow
