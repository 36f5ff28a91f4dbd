#include "ffr/direct/reclaimer.h"

#include <spdlog/spdlog.h>

namespace freeflow::router {
namespace {

constexpr Duration kReviewInterval = std::chrono::milliseconds(50);
constexpr Duration kLongestPause = std::chrono::minutes(1);
constexpr Duration kTimeToMovePages = std::chrono::minutes(2);

}  // namespace

Reclaimer::~Reclaimer() {
  for (const auto& [id, task] : tasks_) {
    if (task.end) task.end->Abandon();
  }
}

void Reclaimer::Ask(ContainerId id) {
  tasks_.try_emplace(id);
  ticker_.Start(kReviewInterval);
}

void Reclaimer::Review() {
  for (auto next = tasks_.begin(); next != tasks_.end();) {
    const auto current = next++;
    auto& [id, task] = *current;
    const Containers::Container* container = parts_.containers.Find(id);
    if (container == nullptr) {
      if (task.end) task.end->Abandon();
      if (task.end) task.end->Decide(false);
      tasks_.erase(current);
    } else if (task.end || Now() < task.next_try || container->admission.is_closed ||
               parts_.containers.HasTwin(id)) {
      continue;
    } else if (!container->runner.shard().NeedsReclaim(id)) {
      if (task.has_tried)
        spdlog::info("container {} has left its former direct paths", container->spec.name);
      tasks_.erase(current);
    } else {
      Try(*container, task);
    }
  }
  if (tasks_.empty()) ticker_.Stop();
}

void Reclaimer::Try(const Containers::Container& container, Task& task) {
  if (std::exchange(task.has_tried, true))
    spdlog::warn("container {} has yet to leave a direct path that was withdrawn",
                 container.spec.name);
  const ContainerId id = container.id;
  // There is no target, so the source is told at once that it may stop.
  const auto send = [this, id](const migration::Message& message) {
    if (message.kind == migration::Message::Kind::kPlan)
      tasks_.at(id).end->Deliver({migration::Message::Kind::kPrepared});
  };
  task.end = std::make_shared<SourceEnd>(
      parts_, container.runner.index(),
      migration::Order{.containers = {id},
                       .programs_travel = true,
                       .time_to_prepare = kTimeToMovePages,
                       .time_to_hand_over = kTimeToMovePages},
      MigrationEnd::Handlers{send, std::bind_front(&Reclaimer::OnProgress, this, id)});
  task.end->Start();
}

// Deciding against the migration brings the programs back.
void Reclaimer::OnProgress(ContainerId id, const MigrationEnd::Progress& progress) {
  using enum migration::Stage;
  Task& task = tasks_.at(id);
  if (progress.event == kDetached || progress.event == kInDoubt) task.end->Decide(false);
  if (progress.event != kAborted) return;
  const Containers::Container* container = parts_.containers.Find(id);
  if (container != nullptr && !progress.why.empty())
    spdlog::warn("container {} could not leave a direct path: {}", container->spec.name,
                 progress.why);
  std::exchange(task.end, nullptr)->Abandon();
  task.next_try = Now() + task.pause;
  task.pause = std::min(4 * task.pause, kLongestPause);
}

}  // namespace freeflow::router
