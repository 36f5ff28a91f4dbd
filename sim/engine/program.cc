#include "sim/engine/program.h"

#include <cassert>
#include <cstring>

namespace freeflow::sim {

SharedMemory NewMemory(size_t size) {
  constexpr std::align_val_t kAlignment{abi::kApart};
  const std::shared_ptr<void> memory(operator new(size, kAlignment),
                                     [](void* data) { operator delete(data, kAlignment); });
  return {static_cast<std::byte*>(std::memset(memory.get(), 0, size)), size, memory};
}

Program::Program(SimulatedHost& host, ContainerId container)
    : host_(host), context_(ContextId{Raw(container)}) {
  // No quota counts these.
  const Then succeeds = [](const abi::Reply& reply) { assert(reply.error == 0); };
  succeeds(host_.shard().OpenContext(container, context_, page_));
  Call(abi::CreatePd{kPd}, {}, succeeds);
  Call(abi::CreateChannel{kChannel}, {}, succeeds);
}

void Program::Call(const abi::Request& request, SharedMemory memory, Then then) {
  calls_.push_back({request, std::move(memory), std::move(then)});
  if (calls_.size() == 1) host_.Later([this] { MakeFirstCall(); });
}

void Program::MakeFirstCall() {
  const Pending& call = calls_.front();
  host_.shard().Execute(context_, call.request, call.memory, [this](const abi::Reply& reply) {
    host_.Later([this, reply] {
      const Then then = std::move(calls_.front().then);
      calls_.pop_front();
      if (!calls_.empty()) MakeFirstCall();
      then(reply);
    });
  });
}

uint32_t Program::TakeHandle() {
  if (free_handles_.empty()) return ++last_handle_;
  const uint32_t handle = free_handles_.back();
  free_handles_.pop_back();
  return handle;
}

}  // namespace freeflow::sim
