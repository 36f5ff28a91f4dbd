#include "ffr/migrations.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "ffo/names.h"
#include "ffo/node_address.h"
#include "ffr/arrival.h"
#include "ffr/departure.h"
#include "ffr/json_fields.h"

namespace freeflow::router {
namespace {

using nlohmann::json;

constexpr size_t kMaxMigrations = 64;  // under way, and reports that are kept
constexpr size_t kMaxSteps = 256;
constexpr size_t kMovePartBytes = size_t{256} * 1024;
// Well within what a link keeps unsent.
constexpr size_t kMaxCheckpointBytes = size_t{48} << 20;
// For CRIU to copy the process.
constexpr Duration kTimeToTravel = std::chrono::minutes(30);

constexpr std::array kEventNames = {"preparing", "stopped", "detached",  "in_doubt",
                                    "ready",     "moved",   "called_off"};

}  // namespace

json Migrations::Order(const json& request) {
  const auto& all = parts_.containers.all();
  const auto found = std::ranges::find_if(all, [&](const auto& entry) {
    const Containers::Container& container = entry.second;
    return container.holds_addresses && container.spec.name == Text(request, "name") &&
           container.spec.tenant == Text(request, "tenant");
  });
  if (found == all.end())
    return {{"error", "its router has no container " + ffo::Quoted(Text(request, "name")) +
                          "; see `freeflow status`"}};
  if (found->second.spec.attached)
    return {{"error", "a container engine runs it, and only those of `freeflow run` can move"}};
  const auto is_open = [](const Report& report) { return report.result.is_null(); };
  if (found->second.passage.is_closed || std::ranges::any_of(reports_, [&](const Report& report) {
        return is_open(report) && report.container == found->first;
      }))
    return {{"error", "the container is moving already; wait for that"}};
  if (reports_.size() == kMaxMigrations) {
    const auto oldest = std::ranges::find_if_not(reports_, is_open);
    if (oldest == reports_.end())
      return {{"error", "too many containers are leaving its host; wait for some"}};
    reports_.erase(oldest);
  }
  std::random_device random;
  const uint64_t id = std::uniform_int_distribution<uint64_t>(1)(random);
  json order = request;
  order.update({{"event", "migrate"}, {"id", id}});
  if (!tell_(found->first, std::move(order)))
    return {{"error", "the container's `freeflow run` is not in touch; try again"}};
  reports_.push_back({id, found->first});
  return {{"id", id}};
}

json Migrations::Progress(const json& request) const {
  const auto report = std::ranges::find(reports_, Number(request, "id"), &Report::id);
  if (report == reports_.end())
    return {{"error", "the router has forgotten that move; see `freeflow status`"}};
  return {{"steps", report->steps}, {"result", report->result}};
}

void Migrations::Expect(ContainerId container, const json& move) { Begin(container, move, true); }

void Migrations::Begin(ContainerId container, const json& move, bool arrives) {
  const uint64_t id = Number(move, "id");
  const NodeId other{Number(move, arrives ? "from" : "to")};
  move::Order order{{container}, Has(move, "travels", true)};
  if (order.programs_travel) order.time_to_hand_over = kTimeToTravel;
  MoveEnd::Handlers handlers{std::bind_front(&Migrations::Send, this, other, id),
                             std::bind_front(&Migrations::OnEvent, this, container)};
  const uint32_t shard = parts_.containers.Find(container)->runner.index();
  std::shared_ptr<MoveEnd> end;
  if (arrives) {
    end = std::make_shared<Arrival>(parts_, shard, order, handlers);
  } else {
    end = std::make_shared<Departure>(parts_, shard, order, handlers);
  }
  ends_[container] = {end, id, other, arrives};
  end->Start();
}

bool Migrations::Serve(ContainerId container, const json& request) {
  const std::string op = Text(request, "op");
  const auto found = ends_.find(container);
  const std::shared_ptr<MoveEnd> end = found == ends_.end() ? nullptr : found->second.end;
  if (op == "depart" && parts_.containers.Find(container)->passage.is_closed) {
    tell_(container, {{"event", "called_off"},
                      {"why", "it is moving already, or its router is being replaced"}});
  } else if (op == "depart") {
    if (end) end->Abandon();  // an arrival that only watches its connections
    Begin(container, request.value("move", json()), false);
  } else if (op == "cancel") {
    if (end) end->Cancel(Text(request, "why"));
  } else if (op == "decide") {
    const bool moved = Has(request, "moved", true);
    // The source may be waiting to hear it.
    if (end && moved && found->second.arrives)
      links_.Send(found->second.other, MovePart{found->second.id, MovePart::kMoved});
    if (end) end->Decide(moved);
  } else if (op == "report") {
    const auto report = std::ranges::find(reports_, Number(request, "id"), &Report::id);
    if (report == reports_.end()) return true;
    if (request.contains("step") && report->steps.size() < kMaxSteps)
      report->steps.push_back(request["step"]);
    report->result = request.value("result", json());
  } else {
    return false;
  }
  return true;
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

void Migrations::Send(NodeId to, uint64_t id, const move::Message& message) {
  const std::string& body = message.body;
  bool sent = body.size() <= kMaxCheckpointBytes;
  for (size_t at = 0; sent && (at == 0 || at < body.size()); at += kMovePartBytes)
    sent = links_.Send(to, MovePart{id, Raw(message.kind), body.substr(at, kMovePartBytes),
                                    at + kMovePartBytes < body.size()});
  if (sent) return;
  parts_.loop.Soon([this, id, fits = body.size() <= kMaxCheckpointBytes] {
    const auto found =
        std::ranges::find(ends_, id, [](const auto& entry) { return entry.second.id; });
    if (found == ends_.end()) return;
    found->second.end->Cancel(fits ? "the two routers have no link; see `freeflow status`"
                                   : "its RDMA state is over 48 MiB; destroy some objects");
  });
}

void Migrations::OnFrame(NodeId from, const MovePart& part) {
  const auto found = std::ranges::find_if(ends_, [&](const auto& entry) {
    return entry.second.id == part.id && entry.second.other == from;
  });
  if (found == ends_.end()) return;
  End& end = found->second;
  if (part.kind == MovePart::kMoved) {
    if (!end.arrives) end.end->Decide(true);
  } else if (end.received.size() <= kMaxCheckpointBytes) {
    end.received += part.bytes;
    if (!part.more)
      end.end->Deliver(
          {static_cast<move::Message::Kind>(part.kind), std::exchange(end.received, {})});
  }
}

void Migrations::OnContactLost(NodeId node) {
  std::vector<std::shared_ptr<MoveEnd>> cut_off;
  for (const auto& [container, end] : ends_) {
    if (end.other == node) cut_off.push_back(end.end);
  }
  for (const auto& end : cut_off)
    end->Cancel("the two routers have lost their link; see `freeflow status`");
}

void Migrations::OnEvent(ContainerId container, const MoveEnd::Event& event) {
  if (event.kind >= MoveEnd::Event::Kind::kMoved) {
    const End over = std::move(ends_.extract(container).mapped());
    spdlog::info("the move of container {} {} {} {}", parts_.containers.Find(container)->spec.name,
                 over.arrives ? "from" : "to", ffo::FormatNode(over.other),
                 event.why.empty() ? "is done" : "is off: " + event.why);
  }
  tell_(container, {{"event", kEventNames.at(Raw(event.kind))},
                    {"why", event.why},
                    {"took_ns", event.took.count()}});
}

}  // namespace freeflow::router
