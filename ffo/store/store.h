// Where the orchestrator keeps all its state: ordered keys, changed by transactions that each
// advance one revision. store_test.cc holds every implementation to this.
//
// Any thread may call it. Calls block, and give up within about ten seconds.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::ffo {

using Revision = int64_t;
enum class LeaseId : int64_t { kNone = 0 };

struct Entry {
  std::string key;
  std::optional<std::string> value;  // none: it was deleted
  Revision revision = 0;             // of its last change
};

// In the order of their keys when listed, and of their revisions when watched.
struct Entries {
  std::vector<Entry> entries;
  Revision revision = 0;  // they hold everything up to this one
};

struct Transaction {
  static constexpr size_t kMaxSteps = 128;  // of each kind

  struct Condition {
    std::string key;
    Revision revision = 0;   // 0: there is no such key
    bool is_prefix = false;  // and none that starts with it
  };
  struct Write {
    std::string key;  // no two are the same
    std::optional<std::string> value;
    LeaseId lease = LeaseId::kNone;  // the key goes with it
  };

  std::vector<Condition> conditions;
  std::vector<Write> writes;
  // No host could write it again, so later damage to the store must not undo it unnoticed.
  bool is_irreplaceable = false;
};

class Store {
 public:
  virtual ~Store() = default;

  // It has every change that was acknowledged before the call.
  virtual Result<Entries> List(const std::string& prefix) = 0;

  // Returns the revision at which the writes are on stable storage, or none if a condition did not
  // hold. After a failure they may still take effect, and a condition may fail because they have.
  virtual Result<std::optional<Revision>> Commit(const Transaction& transaction) = 0;

  // Hands over every change after that revision, in whole transactions, the first time perhaps
  // none. It returns only when it cannot go on. If `error` is ESTALE, the changes since then are
  // no longer known, so list again.
  virtual Failure Watch(const std::string& prefix, Revision after,
                        const std::function<void(Entries)>& on_changes) = 0;
  // Makes the watches that are under way return, within about a second.
  virtual void Interrupt() = 0;

  // Fails if the store answers and says that it takes no writes. It writes nothing to find out.
  virtual Result<> CheckWritable() { return {}; }

  virtual Result<LeaseId> Grant(std::chrono::seconds life) = 0;
  // Starts its life afresh. False if it has run out.
  virtual Result<bool> Renew(LeaseId lease) = 0;
};

// The first key past all that start with `prefix`, whose last byte is not the highest.
inline std::string EndOf(std::string prefix) {
  ++prefix.back();
  return prefix;
}

}  // namespace freeflow::ffo
