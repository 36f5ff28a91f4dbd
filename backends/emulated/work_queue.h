// A queue of requests with their SGE lists. It grows to the depth that its QP really uses and
// allocates nothing after that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/nic/nic.h"

namespace freeflow::emulated {

template <typename Request>
class WorkQueue {
 public:
  explicit WorkQueue(uint32_t max_sges) : max_sges_(max_sges) {}

  bool empty() const { return size_ == 0; }
  uint32_t size() const { return size_; }
  const Request& operator[](uint32_t position) const { return requests_[Slot(position)]; }

  void Push(const Request& request) {
    if (size_ == requests_.size()) Grow();
    const size_t slot = Slot(size_++);
    nic::Sge* sges = sges_.data() + slot * max_sges_;
    std::copy_n(request.sges, request.sge_count, sges);
    requests_[slot] = request;
    requests_[slot].sges = sges;
  }

  void Pop() {
    ++first_;
    --size_;
  }

  void Clear() { size_ = 0; }

 private:
  size_t Slot(uint32_t position) const { return (first_ + position) & (requests_.size() - 1); }

  void Grow() {
    WorkQueue larger(max_sges_);
    larger.requests_.resize(std::max<size_t>(4, requests_.size() * 2));
    larger.sges_.resize(larger.requests_.size() * max_sges_);
    for (uint32_t i = 0; i < size_; ++i) larger.Push((*this)[i]);
    *this = std::move(larger);
  }

  std::vector<Request> requests_;  // a power of two of them
  std::vector<nic::Sge> sges_;
  uint32_t max_sges_;
  uint32_t first_ = 0;
  uint32_t size_ = 0;
};

}  // namespace freeflow::emulated
