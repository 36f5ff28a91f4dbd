// A supervisor's dealings with the source's router and orchestrator during one migration.
#pragma once

#include <optional>
#include <string>

#include "ffo/client/channel.h"
#include "tools/freeflow/container/enrolment.h"

namespace freeflow::cli {

class ExitSide {
 public:
  ExitSide(Enrolment& source, const admin::Migrate& order)
      : source_(source), id_(order.id), to_(NodeId{order.to}) {}

  uint64_t id() const { return id_; }
  NodeId to() const { return to_; }

  // Both are for `freeflow migrate` to show. The second is the last.
  void ReportStep(const std::string& step);
  void ReportResult(const nlohmann::json& result);

  // In the store, and then, once the target expects it, at the router.
  Result<> Open();
  void StartSource(bool travels);
  // The first cause is the one that is kept.
  void Cancel(const std::string& why);
  // The target's supervisor has the verdict.
  void LearnVerdict(bool migrated);

  // Waits for news from the router, or for `other` to be readable, and acts on the former.
  void Wait(int other = -1);
  // Once there is a verdict, or before StartSource(): waits until the router has done its part.
  void Close();

  std::optional<bool> verdict;
  std::string why;
  bool has_detached = false;
  int64_t stopped_ns = 0;  // until the source learnt that the container has moved

 private:
  void Act(const admin::MigrationProgress& progress);
  api::Request Closing() const;

  Enrolment& source_;
  uint64_t id_;
  NodeId to_;
  bool is_open_ = false;
  bool in_router_ = false;
};

}  // namespace freeflow::cli
