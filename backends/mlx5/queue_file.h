// The file in which one context's lent queues lie (core/abi/card.h). The provider takes their
// memory from it, through a parent domain.
#pragma once

#include <map>
#include <mutex>

#include "backends/verbs/device/owned.h"
#include "core/abi/card.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::mlx5 {

// For any thread. It outlasts its parent domains.
class QueueFile {
 public:
  QueueFile() = default;
  QueueFile(const QueueFile&) = delete;
  QueueFile& operator=(const QueueFile&) = delete;
  ~QueueFile();

  // False if it fails.
  bool Open();
  // Each buffer and each doorbell record that is made with it starts zeroed pages of its own.
  verbs::Owned<ibv_pd> MakeParentDomain(ibv_pd* pd);

  int descriptor() const { return file_.get(); }
  abi::CardPage& page() const { return *reinterpret_cast<abi::CardPage*>(data_); }
  uint32_t PlaceOf(const void* memory) const {
    return static_cast<const std::byte*>(memory) - data_;
  }

 private:
  void* Allocate(uint64_t bytes);
  void Free(const void* memory);

  os::UniqueFd file_;
  std::byte* data_ = nullptr;
  std::mutex mutex_;
  std::map<uint64_t, uint64_t> blocks_;  // place to length
  uint64_t next_place_ = 0;
};

}  // namespace freeflow::mlx5
