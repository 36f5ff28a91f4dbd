#include "ffr/metrics/snapshot.h"

#include <sys/eventfd.h>

#include <thread>

namespace freeflow::router {
namespace {

constexpr int kContainersPerStep = 32;
constexpr std::chrono::seconds kTimeout{3};
// However many ask, the router copies at most this often.
constexpr std::chrono::milliseconds kLeastInterval{20};

}  // namespace

Snapshot::Snapshot(EventLoop& loop, const AdminReports& of)
    : of_(of), bell_(loop.AddEdges(os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), [this] {
        CopySome();
      })) {}

Snapshot::~Snapshot() { delete offered_.load(); }

Result<Counts> Snapshot::Take(bool with_containers) {
  const Failure silent{"the router's poll loop does not answer"};
  const std::unique_lock lock(askers_, std::chrono::system_clock::now() + kTimeout);
  if (!lock) return silent;
  std::this_thread::sleep_until(next_allowed_);
  auto job = std::make_unique<Job>(with_containers);
  std::future<Counts> counts = job->done.get_future();
  delete offered_.exchange(job.release());
  eventfd_write(bell_->fd(), 1);
  const bool answered = counts.wait_for(kTimeout) == std::future_status::ready;
  next_allowed_ = std::chrono::steady_clock::now() + kLeastInterval;
  if (!answered) return silent;
  return counts.get();
}

void Snapshot::CopySome() {
  if (Job* offered = offered_.exchange(nullptr)) {
    job_.reset(offered);
    CopyHost(job_->counts);
  }
  if (!job_) return;
  const auto& all = of_.containers.all();
  auto next = job_->with_containers ? all.lower_bound(job_->next) : all.end();
  for (int i = 0; i < kContainersPerStep && next != all.end(); ++i, ++next) {
    const ContainerSpec& spec = next->second.spec;
    job_->counts.containers.push_back(
        {spec, next->second.Report(), next->second.faults, next->second.refusals});
    job_->counts.tenants[spec.tenant] = of_.containers.ReportOn(spec.tenant);
  }
  if (next != all.end()) {
    job_->next = next->first;
    eventfd_write(bell_->fd(), 1);
    return;
  }
  job_->done.set_value(std::move(job_->counts));
  job_.reset();
}

void Snapshot::CopyHost(Counts& counts) const {
  counts.follows_orchestrator = of_.follower.in_step();
  for (uint32_t rail = 0; rail < of_.shards.rails().cards().size(); ++rail)
    counts.cards.push_back(of_.shards.Report(RailId{rail}));
  for (const auto& [node, problem] : of_.links.Problems())
    ++(problem.empty() ? counts.linked_peers : counts.unlinked_peers);
  counts.busy = of_.Busy();
  for (const auto& runner : of_.shards.all())
    counts.busy_by_shard.push_back(runner->pacer().busy());
  counts.link_throttled = of_.Throttled();
}

}  // namespace freeflow::router
