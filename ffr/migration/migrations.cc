#include "ffr/migration/migrations.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "core/types/find.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffr/migration/source_end.h"
#include "ffr/migration/target_end.h"

namespace freeflow::router {
namespace {

using nlohmann::json;

constexpr size_t kMaxMigrations = 64;  // under way, and reports that are kept
constexpr size_t kMaxSteps = 256;
constexpr size_t kMigrationPartBytes = size_t{256} * 1024;
// Well within what a link keeps unsent.
constexpr size_t kMaxCheckpointBytes = size_t{48} << 20;
// For CRIU to copy the process.
constexpr Duration kTimeToTravel = std::chrono::minutes(30);

}  // namespace

Result<json> Migrations::Order(admin::Migrate request) {
  const auto& all = parts_.containers.all();
  const auto found = std::ranges::find_if(all, [&](const auto& entry) {
    const Containers::Container& container = entry.second;
    return container.holds_addresses && container.spec.name == request.name &&
           container.spec.tenant == request.tenant;
  });
  if (found == all.end())
    return Failure{"its router has no container " + ffo::Quoted(request.name) +
                   "; see `freeflow status`"};
  if (found->second.spec.attached)
    return Failure{"a container engine runs it, and only those of `freeflow run` can migrate"};
  if (found->second.spec.virtual_machine)
    return Failure{"it is a virtual machine, and only containers of `freeflow run` can migrate"};
  const auto is_open = [](const Report& report) { return report.result.is_null(); };
  if (found->second.admission.is_closed || std::ranges::any_of(reports_, [&](const Report& report) {
        return is_open(report) && report.container == found->first;
      }))
    return Failure{"the container is migrating already; wait for that"};
  if (reports_.size() == kMaxMigrations) {
    const auto oldest = std::ranges::find_if_not(reports_, is_open);
    if (oldest == reports_.end())
      return Failure{"too many containers are leaving its host; wait for some"};
    reports_.erase(oldest);
  }
  std::random_device random;
  request.id = std::uniform_int_distribution<uint64_t>(1)(random);
  json event = admin::FieldsOf(request);
  event["event"] = admin::Migrate::kOp;
  if (!tell_(found->first, std::move(event)))
    return Failure{"the container's `freeflow run` is not in touch; try again"};
  reports_.push_back({request.id, found->first});
  return json{{"id", request.id}};
}

Result<json> Migrations::Follow(const admin::FollowMigration& request) const {
  const auto report = std::ranges::find(reports_, request.id, &Report::id);
  if (report == reports_.end())
    return Failure{"the router has forgotten that migration; see `freeflow status`"};
  return json{{"steps", report->steps}, {"result", report->result}};
}

void Migrations::Expect(ContainerId container, const admin::MigrationTerms& terms) {
  Begin(container, terms, true);
}

void Migrations::Begin(ContainerId container, const admin::MigrationTerms& terms, bool arrives) {
  const uint64_t id = terms.id;
  const NodeId other{arrives ? terms.from : terms.to};
  migration::Order order{{container}, terms.travels};
  if (order.programs_travel) order.time_to_hand_over = kTimeToTravel;
  MigrationEnd::Handlers handlers{std::bind_front(&Migrations::Send, this, other, id),
                                  std::bind_front(&Migrations::OnProgress, this, container)};
  const uint32_t shard = parts_.containers.Find(container)->runner.index();
  std::shared_ptr<MigrationEnd> end;
  if (arrives) {
    end = std::make_shared<TargetEnd>(parts_, shard, order, handlers);
  } else {
    end = std::make_shared<SourceEnd>(parts_, shard, order, handlers);
  }
  ends_[container] = {end, id, other, arrives};
  end->Start();
}

void Migrations::Serve(ContainerId container, const admin::StartMigration& request) {
  if (parts_.containers.Find(container)->admission.is_closed ||
      parts_.containers.HasTwin(container)) {
    tell_(container,
          admin::MigrationProgress{migration::Stage::kAborted,
                                   "it is migrating already, or its router is being replaced"});
    return;
  }
  // The end of an earlier migration may still be watching its connections.
  if (const End* earlier = Find(ends_, container)) earlier->end->Abandon();
  Begin(container, request.move, false);
}

void Migrations::Serve(ContainerId container, const admin::CancelMigration& request) {
  if (const End* found = Find(ends_, container)) std::shared_ptr(found->end)->Cancel(request.why);
}

void Migrations::Serve(ContainerId container, const admin::DecideMigration& request) {
  const End* found = Find(ends_, container);
  if (found == nullptr) return;
  const std::shared_ptr<MigrationEnd> end = found->end;
  // The source may be waiting to hear it.
  if (request.moved && found->arrives)
    links_.Send(found->other, MigrationPart{found->id, MigrationPart::kMigrated});
  end->Decide(request.moved);
}

void Migrations::Serve(ContainerId /*container*/, const admin::ReportMigration& request) {
  const auto report = std::ranges::find(reports_, request.id, &Report::id);
  if (report == reports_.end()) return;
  if (request.step && report->steps.size() < kMaxSteps) report->steps.push_back(*request.step);
  report->result = request.result;
}

void Migrations::Forget(ContainerId container) {
  for (Report& report : reports_) {
    if (report.container == container && report.result.is_null())
      report.result = {{"error", "the container has ended"}};
  }
  if (const auto gone = ends_.extract(container)) {
    gone.mapped().end->Abandon();
    gone.mapped().end->Decide(false);
  }
}

void Migrations::Send(NodeId to, uint64_t id, const migration::Message& message) {
  const std::string& body = message.body;
  bool sent = body.size() <= kMaxCheckpointBytes;
  for (size_t at = 0; sent && (at == 0 || at < body.size()); at += kMigrationPartBytes)
    sent =
        links_.Send(to, MigrationPart{id, Raw(message.kind), body.substr(at, kMigrationPartBytes),
                                      at + kMigrationPartBytes < body.size()});
  if (sent) return;
  parts_.loop.Soon([this, id, fits = body.size() <= kMaxCheckpointBytes] {
    const auto found =
        std::ranges::find(ends_, id, [](const auto& entry) { return entry.second.id; });
    if (found == ends_.end()) return;
    found->second.end->Cancel(fits ? "the two routers have no link; see `freeflow status`"
                                   : "its RDMA state is over 48 MiB; destroy some objects");
  });
}

void Migrations::OnFrame(NodeId from, const MigrationPart& part) {
  const auto found = std::ranges::find_if(ends_, [&](const auto& entry) {
    return entry.second.id == part.id && entry.second.other == from;
  });
  if (found == ends_.end()) return;
  End& end = found->second;
  if (part.kind == MigrationPart::kMigrated) {
    if (!end.arrives) end.end->Decide(true);
  } else if (end.received.size() <= kMaxCheckpointBytes) {
    end.received += part.bytes;
    if (!part.more)
      end.end->Deliver(
          {static_cast<migration::Message::Kind>(part.kind), std::exchange(end.received, {})});
  }
}

void Migrations::OnContactLost(NodeId node) {
  std::vector<std::shared_ptr<MigrationEnd>> cut_off;
  for (const auto& [container, end] : ends_) {
    if (end.other == node) cut_off.push_back(end.end);
  }
  for (const auto& end : cut_off)
    end->Cancel("the two routers have lost their link; see `freeflow status`");
}

void Migrations::OnProgress(ContainerId container, const admin::MigrationProgress& progress) {
  if (progress.event >= migration::Stage::kMigrated) {
    const End over = std::move(ends_.extract(container).mapped());
    spdlog::info("the migration of container {} {} {} {}",
                 parts_.containers.Find(container)->spec.name, over.arrives ? "from" : "to",
                 ffo::FormatNode(over.other),
                 progress.why.empty() ? "is done" : "is aborted: " + progress.why);
  }
  tell_(container, progress);
}

}  // namespace freeflow::router
