#include "ffr/container/refusals.h"

#include <algorithm>
#include <cstring>

namespace freeflow::router {
namespace {

constexpr std::string_view kOther = abi::kVerbNames[0];

RefusalKind KindOf(const abi::ReportRefusal& report) {
  const char* error = strerrorname_np(report.error);
  return {
      report.verb.index < abi::kVerbNames.size() ? abi::kVerbNames.at(report.verb.index) : kOther,
      error != nullptr ? error : kOther};
}

// It goes to an operator's terminal.
std::string CauseOf(const abi::ReportRefusal& report) {
  std::string cause(report.cause.data(), strnlen(report.cause.data(), report.cause.size()));
  std::ranges::replace_if(cause, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  const char* plain = strerrordesc_np(report.error);
  return cause.empty() && plain != nullptr ? plain : cause;
}

}  // namespace

void RefusalLog::Add(const std::string& tenant, const std::string& container,
                     const abi::ReportRefusal& report, RefusalCounts& counts) {
  Entry entry{tenant,          container, KindOf(report),
              CauseOf(report), 1,         std::chrono::steady_clock::now()};
  const bool has_room = counts.size() < kMaxKinds || counts.contains(entry.kind);
  ++counts[has_room ? entry.kind : RefusalKind{kOther, kOther}];

  const auto is_its_own = [&](const Entry& other) {
    return other.tenant == tenant && other.container == container;
  };
  const std::scoped_lock lock(mutex_);
  const auto same = std::ranges::find_if(entries_, [&](const Entry& other) {
    return is_its_own(other) && other.kind == entry.kind && other.cause == entry.cause;
  });
  if (same != entries_.end()) {
    entry.count += same->count;
    entries_.erase(same);
  } else if (std::ranges::count_if(entries_, is_its_own) == kMaxEntriesOfContainer) {
    entries_.erase(std::ranges::find_if(entries_, is_its_own));
  } else if (entries_.size() == kMaxEntries) {
    entries_.pop_front();
  }
  entries_.push_back(std::move(entry));
}

std::deque<RefusalLog::Entry> RefusalLog::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

}  // namespace freeflow::router
