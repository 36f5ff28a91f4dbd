#include "sim/engine/program.h"

#include <sys/mman.h>

#include <cassert>
#include <utility>

namespace freeflow::sim {

SharedMemory NewRegion(size_t size, bool real) {
  if (real) return NewMemory(size);
  static void* const untouchable =
      mmap(nullptr, size_t{1} << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (untouchable == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(untouchable), size};
}

Program::Program(SimulatedHost& host, ContainerId container) : host_(&host), container_(container) {
  // No quota counts these.
  const Then succeeds = [](const abi::Reply& reply) { assert(reply.error == 0); };
  succeeds(host.shard().OpenContext(container, context(), page_));
  Call(abi::CreatePd{kPd}, {}, succeeds);
  Call(abi::CreateChannel{kChannel}, {}, succeeds);
}

void Program::Call(const abi::Request& request, SharedMemory memory, Then then) {
  calls_.push_back({{request, std::move(memory)}, std::move(then)});
  if (calls_.size() == 1) host_->Later([this] { MakeFirstCall(); });
}

void Program::MakeFirstCall() {
  if (calling_) return;
  if (on_quiet_) host_->Later(std::exchange(on_quiet_, nullptr));
  if (held_ || calls_.empty()) return;
  calling_ = true;
  const Pending& call = calls_.front();
  host_->shard().Execute(context(), call.request, call.memory, [this](const abi::Reply& reply) {
    host_->Later([this, reply] {
      if (reply.error == 0) Remember(calls_.front());
      const Then then = std::move(calls_.front().then);
      calls_.pop_front();
      calling_ = false;
      MakeFirstCall();
      then(reply);
    });
  });
}

void Program::Remember(const Step& done) {
  const abi::Request* request = &done.request;
  if (const auto* made = std::get_if<abi::RegisterMemory>(request))
    regions_[made->region] = {abi::ReturnRegion{made->region, made->access}, done.memory};
  if (const auto* made = std::get_if<abi::CreateCq>(request)) cq_rings_[made->cq] = done.memory;
  if (const auto* made = std::get_if<abi::CreateQp>(request)) qp_rings_[made->qp] = done.memory;
  if (const auto* gone = std::get_if<abi::DeregisterMemory>(request)) regions_.erase(gone->region);
  if (const auto* gone = std::get_if<abi::DestroyCq>(request)) cq_rings_.erase(gone->cq);
  if (const auto* gone = std::get_if<abi::DestroyQp>(request)) qp_rings_.erase(gone->qp);
}

void Program::Hold(std::function<void()> quiet) {
  held_ = true;
  on_quiet_ = std::move(quiet);
  MakeFirstCall();
}

void Program::Settle(SimulatedHost& host, ContainerId container) {
  host_ = &host;
  container_ = container;
}

std::set<uint64_t> Program::Thaw() {
  held_ = false;
  frozen_before_ = FrozenTime();
  frozen_since_.reset();
  MakeFirstCall();
  return std::exchange(deferred_, {});
}

bool Program::Defers(uint64_t cookie) {
  if (frozen_since_) deferred_.insert(cookie);
  return frozen_since_.has_value();
}

uint64_t Program::CountWritableBytes() const {
  uint64_t bytes = page_.size;
  for (const auto& [handle, ring] : cq_rings_) bytes += ring.size;
  for (const auto& [handle, ring] : qp_rings_) bytes += ring.size;
  for (const auto& [handle, region] : regions_) {
    if ((std::get<abi::ReturnRegion>(region.request).access & access_flag::kLocalWrite) != 0)
      bytes += region.memory.size;
  }
  return bytes;
}

std::vector<Program::Step> Program::ListReturnSteps() const {
  const SharedMemory file =
      RingFile(std::make_shared<std::tuple<SharedMemory, decltype(cq_rings_), decltype(qp_rings_)>>(
          page_, cq_rings_, qp_rings_));
  std::vector<Step> steps = {{abi::Return{context()}, file}};
  for (const auto& [handle, region] : regions_) steps.push_back(region);
  steps.push_back({abi::Resume{}});
  return steps;
}

uint32_t Program::TakeHandle() {
  if (free_handles_.empty()) return ++last_handle_;
  const uint32_t handle = free_handles_.back();
  free_handles_.pop_back();
  return handle;
}

}  // namespace freeflow::sim
