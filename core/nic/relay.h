// Memory that only its own program can reach (core/abi/relay.h). Its bytes pass through a staging
// buffer of the router's, and each access completes later.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/abi/relay.h"
#include "core/nic/memory_loss.h"
#include "core/nic/page_runs.h"

namespace freeflow {

// The way to one context's library. It belongs to that context's shard.
class Relay {
 public:
  // Each has its own budget of staging memory. A requester keeps its buffer while it waits for a
  // responder, so with one budget, the two could wait for each other.
  enum class Role : uint8_t { kRequester, kResponder };

  struct Staging {
    enum class State : uint8_t { kIdle, kInFlight, kFailed };

    std::vector<std::byte> bytes;
    State state = State::kIdle;
    abi::RelayRequest request{};
    size_t position = 0;  // of the request's data in `bytes`
    // Called on the shard's thread, between two polls, when the state has left kInFlight.
    std::function<void()> on_done;
  };

  virtual ~Relay() = default;

  // Null while the container has used up that budget.
  virtual std::shared_ptr<Staging> Stage(Role role, size_t bytes) = 0;
  // Sets the state to kInFlight, or to kFailed if the library has gone.
  virtual void Submit(std::shared_ptr<Staging> staging) = 0;
};

struct RelayedRegion {
  std::shared_ptr<Relay> relay;
  abi::RelayedId id;
};

// Bytes of a region whose key has been checked: mapped at `data`, or else relayed.
struct RegionPart {
  std::byte* data = nullptr;
  const MemoryLoss* loss = nullptr;
  const RelayedRegion* relayed = nullptr;
  uint64_t offset = 0;  // in a relayed region, or in `runs`
  uint32_t length = 0;
  // Set if the bytes span several runs. A context that has runs has no relay.
  const PageRuns* runs = nullptr;
};

// Null if all are mapped.
Relay* RelayOf(std::span<const RegionPart> parts);

// A copy between a staging buffer and a list of parts, made in their order. Call the same function
// again after each `on_done`, with parts that have been checked again: a region can go meanwhile.
class RelayedCopy {
 public:
  enum class Progress : uint8_t { kWaiting, kDone, kFailed };

  // Null if the relay has no staging memory to spare.
  static std::unique_ptr<RelayedCopy> Create(Relay& relay, Relay::Role role, size_t bytes,
                                             std::function<void()> on_done);
  RelayedCopy(const RelayedCopy&) = delete;
  RelayedCopy& operator=(const RelayedCopy&) = delete;
  ~RelayedCopy() { staging_->on_done = nullptr; }

  std::span<std::byte> bytes() { return staging_->bytes; }
  // The library may be touching the program's memory.
  bool in_flight() const { return staging_->state == Relay::Staging::State::kInFlight; }

  // The staging buffer stands for the parts' bytes from `skip` on.
  Progress Read(std::span<const RegionPart> parts, uint64_t skip) {
    return Continue({.operation = abi::RelayOperation::kRead}, parts, skip);
  }
  Progress Write(std::span<const RegionPart> parts, uint64_t skip) {
    return Continue({.operation = abi::RelayOperation::kWrite}, parts, skip);
  }
  // On one relayed word, whose old value goes to the staging buffer.
  Progress Atomic(const RegionPart& word, abi::RelayOperation operation, uint64_t compare_or_add,
                  uint64_t swap) {
    return Continue({.operation = operation, .compare_or_add = compare_or_add, .swap = swap},
                    {&word, 1}, 0);
  }

 private:
  explicit RelayedCopy(std::shared_ptr<Relay::Staging> staging) : staging_(std::move(staging)) {}

  Progress Continue(abi::RelayRequest request, std::span<const RegionPart> parts, uint64_t skip);

  std::shared_ptr<Relay::Staging> staging_;
  size_t started_ = 0;  // bytes that are copied, or with the library
};

}  // namespace freeflow
