// A queue of requests with their scatter lists. It grows to the depth that its QP really uses and
// allocates nothing after that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/nic.h"

namespace freeflow::emulated {

template <typename Request>
class WorkQueue {
 public:
  explicit WorkQueue(uint32_t max_segments) : max_segments_(max_segments) {}

  bool empty() const { return size_ == 0; }
  uint32_t size() const { return size_; }
  const Request& operator[](uint32_t position) const { return requests_[Slot(position)]; }

  void Push(const Request& request) {
    if (size_ == requests_.size()) Grow();
    const size_t slot = Slot(size_++);
    nic::Segment* segments = segments_.data() + slot * max_segments_;
    std::copy_n(request.segments, request.segment_count, segments);
    requests_[slot] = request;
    requests_[slot].segments = segments;
  }

  void Pop() {
    ++first_;
    --size_;
  }

  void Clear() { size_ = 0; }

 private:
  size_t Slot(uint32_t position) const { return (first_ + position) & (requests_.size() - 1); }

  void Grow() {
    WorkQueue larger(max_segments_);
    larger.requests_.resize(std::max<size_t>(4, requests_.size() * 2));
    larger.segments_.resize(larger.requests_.size() * max_segments_);
    for (uint32_t i = 0; i < size_; ++i) larger.Push((*this)[i]);
    *this = std::move(larger);
  }

  std::vector<Request> requests_;  // a power of two of them
  std::vector<nic::Segment> segments_;
  uint32_t max_segments_;
  uint32_t first_ = 0;
  uint32_t size_ = 0;
};

}  // namespace freeflow::emulated
