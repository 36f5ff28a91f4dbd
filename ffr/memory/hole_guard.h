// Keeps containers from having their memory charged to the router.
//
// A page of a file in memory is charged to whoever touches it first. The library populates all that
// it shares, but a container can leave holes, or punch them later. So the router's faults on holes
// go to a thread here, through a userfaultfd, which counts them against the container's allowance.
// The kernel's own accesses to a hole, as when a NIC pins it, fail with EFAULT.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

class HoleGuard : public std::enable_shared_from_this<HoleGuard> {
 public:
  static constexpr int64_t kAllowanceBytes = int64_t{16} << 20;

  // Of one container. Only the guard's thread uses it.
  struct Allowance {
    std::function<void()> on_spent;  // called once
    int64_t bytes_left = kAllowanceBytes;
  };

  static Result<std::shared_ptr<HoleGuard>> Start();
  ~HoleGuard();
  HoleGuard(const HoleGuard&) = delete;
  HoleGuard& operator=(const HoleGuard&) = delete;

  // Watches a mapping of a file in memory for as long as the result lives. Null if the kernel
  // refuses, which it does unless the file is open for writing.
  std::shared_ptr<void> Watch(std::span<std::byte> mapping, std::shared_ptr<Allowance> allowance);

 private:
  HoleGuard(os::UniqueFd faults, os::UniqueFd stop);

  void Run();
  void OnFault(uintptr_t page);

  os::UniqueFd faults_;
  os::UniqueFd stop_;
  std::mutex mutex_;
  std::map<uintptr_t, std::shared_ptr<Allowance>> allowances_;  // by where a mapping ends
  std::jthread thread_;
};

}  // namespace freeflow::router
