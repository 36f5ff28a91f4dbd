// The files of the contexts that use the direct path (core/abi/direct.h), for their peers on any
// shard to fetch.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <random>

#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

class Exports {
 public:
  struct Files {
    os::UniqueFd exported;
    os::UniqueFd arena;
  };

  // Returns a name that is never used again. The files can be found for as long as they last.
  uint64_t Add(const std::shared_ptr<const Files>& files) {
    const std::scoped_lock lock(mutex_);
    if (files_.size() >= next_sweep_size_) {
      std::erase_if(files_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_size_ = 2 * files_.size();
    }
    files_[++last_name_] = files;
    return last_name_;
  }

  std::shared_ptr<const Files> Find(uint64_t name) {
    const std::scoped_lock lock(mutex_);
    const auto found = files_.find(name);
    return found == files_.end() ? nullptr : found->second.lock();
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<const Files>> files_;
  size_t next_sweep_size_ = 0;
  // Libraries remember the names that earlier routers gave.
  uint64_t last_name_ = uint64_t{std::random_device()()} << 31;
};

}  // namespace freeflow::router
