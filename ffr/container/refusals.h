// The verbs that containers' libraries say that they have had to refuse.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "core/abi/inquiry.h"

namespace freeflow::router {

struct RefusalKind {
  std::string_view verb;
  std::string_view error;  // such as ENOMEM

  auto operator<=>(const RefusalKind&) const = default;
};

// One container's. Past kMaxKinds, further kinds count as "other".
using RefusalCounts = std::map<RefusalKind, uint64_t>;

// The latest on this host, which outlast their containers. Any thread may call it.
class RefusalLog {
 public:
  static constexpr size_t kMaxKinds = 16;
  static constexpr size_t kMaxEntries = 64;
  static constexpr size_t kMaxEntriesOfContainer = 4;

  struct Entry {
    std::string tenant;
    std::string container;
    RefusalKind kind;
    std::string cause;
    uint64_t count = 0;
    std::chrono::steady_clock::time_point at;
  };

  void Add(const std::string& tenant, const std::string& container,
           const abi::ReportRefusal& report, RefusalCounts& counts);
  // Oldest first.
  std::deque<Entry> entries() const;

 private:
  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
};

}  // namespace freeflow::router
