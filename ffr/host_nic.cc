#include "ffr/host_nic.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <random>

#include "backends/verbs/verbs_nic.h"
#include "ffo/node_address.h"
#include "ffr/nics/nic_name.h"
#include "ffr/os/cpu_list.h"

namespace freeflow::router {
namespace {

// One value stands for all three priorities.
verbs::PerPriority Spread(const std::vector<unsigned>& values) {
  verbs::PerPriority spread{};
  for (size_t i = 0; i < spread.size() && !values.empty(); ++i)
    spread.at(i) = values[i % values.size()];
  return spread;
}

os::Result<verbs::Plan> PlanFor(NicName name, const admin::Settings& settings, bool logs) {
  name.wish.traffic_classes = Spread(settings.traffic_classes);
  name.wish.service_levels = Spread(settings.service_levels);
  const verbs::Choice choice = name.Choose();
  for (const verbs::Finding& finding : choice.findings) {
    if (finding.level == verbs::Finding::Level::kError) return os::Failure{finding.detail};
    if (!logs) continue;
    spdlog::log(
        finding.level == verbs::Finding::Level::kOk ? spdlog::level::info : spdlog::level::warn,
        "{}: {}", finding.check, finding.detail);
  }
  return *choice.plan;
}

}  // namespace

os::Result<std::unique_ptr<HostNic>> HostNic::Open(const admin::Settings& settings, NodeId node,
                                                   EventLoop& loop, soft::Fabric& fabric) {
  for (const size_t count : {settings.traffic_classes.size(), settings.service_levels.size()}) {
    if (count == 2 || count > 3)
      return os::Failure{
          "--traffic-class and --service-level take one value, or three: for low, normal and high "
          "priority"};
  }
  auto host = std::make_unique<HostNic>();
  host->name_ = settings.nic.value_or("soft");
  const os::Result<NicName> name = NicName::Parse(host->name_);
  if (!name) return name.failure();
  const uint32_t shard = ffo::ShardOf(node);
  if (name->is_soft() && ffo::HostOf(node) == ffo::kLoneNode) {
    host->nic_ = soft::MakeNic(fabric, shard);
  } else if (name->is_soft()) {
    // The random part keeps the QPs of an earlier run of this router apart from this one's.
    std::unique_ptr<soft::NetworkNic> nic =
        soft::MakeNetworkNic(fabric, shard,
                             {.gid = ffo::AddressOf(node),
                              .datagram_qpn = shard << 16 | ffo::PortOf(node),
                              .datagram_qkey = std::random_device()()});
    host->networked_ = nic.get();
    host->nic_ = std::move(nic);
  }
  if (name->is_soft()) return host;
  const os::Result<verbs::Plan> plan = PlanFor(*name, settings, /*logs=*/shard == 0);
  if (!plan) return plan.failure();
  // First, so that the queues are allocated on that node.
  os::KeepToCpus(plan->local_cpus);
  auto opened = verbs::Open(*plan);
  if (const auto* failure = std::get_if<std::string>(&opened)) return os::Failure{*failure};
  verbs::VerbsNic& nic = *std::get<0>(opened);
  host->nic_ = std::get<0>(std::move(opened));
  host->name_ = fmt::format("{}:{}:{}:{}", host->name_.substr(0, host->name_.find(':')),
                            plan->device, plan->port, plan->gid_index);
  for (const int descriptor : nic.descriptors()) {
    host->watches_.push_back(loop.Add(
        os::UniqueFd(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), [descriptor, &nic, self = host.get()] {
          if (const char* failure = nic.OnReadable(descriptor)) {
            spdlog::error("{}; see `dmesg`, then run `freeflow up` again", failure);
            self->has_failed_ = true;
          }
        }));
    if (!host->watches_.back()) return os::SystemFailure("cannot watch " + plan->device);
  }
  return host;
}

}  // namespace freeflow::router
