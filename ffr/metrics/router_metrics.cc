#include "ffr/metrics/router_metrics.h"

#include <algorithm>
#include <cmath>

#include "ffo/base/service/page.h"

namespace freeflow::router {
namespace {

using metrics::Labels;
using metrics::Page;
using Container = Counts::Container;
using ByName = std::map<Labels, const Container*>;

double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

template <typename Read>
void AddEach(Page& family, const ByName& containers, Read read) {
  for (const auto& [labels, container] : containers)
    family.Add(static_cast<double>(read(container->report)), labels);
}

void AddTraffic(Page& page, const ByName& containers) {
  const auto add = [&](const char* name, const char* help, auto field) {
    AddEach(page.Counter(name, help), containers,
            [&](const ContainerReport& report) { return std::invoke(field, report.traffic); });
  };
  add("freeflow_container_requests_total", "Send-queue requests that were handed to the NIC.",
      &Traffic::requests);
  add("freeflow_container_request_bytes_total",
      "Bytes of those requests, which limits count. A READ counts for the reader.",
      &Traffic::bytes);
  add("freeflow_container_transmit_bytes_total",
      "Bytes that left the container, with those that peers read.", &Traffic::bytes_out);
  add("freeflow_container_receive_bytes_total",
      "Bytes that reached the container, with those that it read.", &Traffic::bytes_in);
  add("freeflow_container_denials_total", "Connections and datagrams that the rules stopped.",
      &Traffic::denials);
  AddEach(page.Counter("freeflow_container_self_reported_requests_total",
                       "Requests on the direct path, as the container itself has counted them."),
          containers, [](const ContainerReport& report) { return report.self_reported.requests; });
  AddEach(page.Counter("freeflow_container_self_reported_bytes_total",
                       "Bytes of those requests, as the container itself has counted them."),
          containers, [](const ContainerReport& report) { return report.self_reported.bytes; });
}

void AddUsage(Page& page, const ByName& containers) {
  const auto add = [&](const char* name, const char* help, auto field) {
    AddEach(page.Gauge(name, help), containers,
            [&](const ContainerReport& report) { return report.usage.*field; });
  };
  add("freeflow_container_queue_pairs", "Queue pairs.", &Usage::qps);
  add("freeflow_container_completion_queues", "Completion queues.", &Usage::cqs);
  add("freeflow_container_regions", "Memory regions.", &Usage::regions);
  add("freeflow_container_registered_bytes", "Registered memory.", &Usage::registered_bytes);
}

void AddFaults(Page& page, const ByName& containers) {
  page.Counter("freeflow_container_errors_total", "Failed completions, by status.");
  for (const auto& [labels, container] : containers) {
    const auto add = [&, own = labels](const char* status, uint64_t count) {
      Labels with_status = own;
      with_status.push_back({"status", status});
      page.Add(static_cast<double>(count), std::move(with_status));
    };
    uint64_t others = 0;
    for (size_t status = 0; status < kStatusNames.size(); ++status) {
      const uint64_t count = container->report.failures.at(status);
      if (kStatusNames.at(status) != nullptr) {
        add(kStatusNames.at(status), count);
      } else {
        others += count;
      }
    }
    add("other", others);
  }
  page.Counter("freeflow_container_refused_verbs_total",
               "Verbs that have failed, as the container itself has reported them.");
  for (const auto& [labels, container] : containers) {
    for (const auto& [kind, count] : container->refusals) {
      Labels with_kind = labels;
      with_kind.push_back({"verb", std::string(kind.verb)});
      with_kind.push_back({"error", std::string(kind.error)});
      page.Add(static_cast<double>(count), std::move(with_kind));
    }
  }
  page.Counter("freeflow_container_protocol_faults_total",
               "Connections to the router that were ended for breaking its protocol.");
  for (const auto& [labels, container] : containers)
    page.Add(static_cast<double>(container->faults), labels);
}

void AddWaiting(Page& page, const ByName& containers) {
  AddEach(page.Counter("freeflow_container_throttled_seconds_total",
                       "Time during which its own limits, or those of its QPs, kept work waiting."),
          containers, [](const ContainerReport& report) { return Seconds(report.throttled); });
  page.Counter("freeflow_container_held_seconds_total",
               "Time during which a bottleneck, or a receiver's ingress_rate, held its work back.");
  for (const auto& [labels, container] : containers) {
    for (size_t i = 0; i < kHindranceNames.size(); ++i) {
      Labels with_cause = labels;
      with_cause.push_back({"by", kHindranceNames.at(i)});
      page.Add(Seconds(container->report.hindered.at(i)), std::move(with_cause));
    }
  }
  page.Histogram("freeflow_container_queue_wait_seconds",
                 "How long a QP with work waited for each turn.");
  for (const auto& [labels, container] : containers) {
    const Waits& waits = container->report.waits;
    prometheus::ClientMetric::Histogram histogram{.sample_sum = Seconds(waits.sum)};
    for (size_t i = 0; i < waits.counts.size(); ++i) {
      histogram.sample_count += waits.counts.at(i);
      histogram.bucket.push_back({histogram.sample_count, i < Waits::kBounds.size()
                                                              ? Seconds(Waits::kBounds.at(i))
                                                              : HUGE_VAL});
    }
    page.Add(std::move(histogram), labels);
  }
}

void AddTenants(Page& page, const Counts& counts) {
  page.Counter("freeflow_tenant_throttled_seconds_total",
               "Time during which the tenant's limits kept work waiting on this host.");
  for (const auto& [name, tenant] : counts.tenants)
    page.Add(Seconds(tenant.throttled), {{"tenant", name}});
  page.Gauge("freeflow_tenant_limit_bytes_per_second",
             "How much of the tenant's rate this host may use now.");
  for (const auto& [name, tenant] : counts.tenants) {
    if (tenant.limit.bits != 0)
      page.Add(static_cast<double>(tenant.limit.bits) / 8, {{"tenant", name}});
  }
}

void AddCards(Page& page, const Counts& counts) {
  const auto add = [&](Page& family, auto read) {
    for (uint32_t rail = 0; const RailReport& report : counts.cards)
      family.Add(static_cast<double>(read(report)), {{"device", abi::DeviceName(RailId{rail++})}});
  };
  add(page.Gauge("freeflow_card_up", "1 if the card works and its port is up."),
      [](const RailReport& report) { return report.port_is_up; });
  add(page.Counter("freeflow_card_transmit_bytes_total",
                   "Bytes that left containers through the card."),
      [](const RailReport& report) { return report.traffic.bytes_out(); });
  add(page.Counter("freeflow_card_receive_bytes_total",
                   "Bytes that reached containers through the card."),
      [](const RailReport& report) { return report.traffic.bytes_in(); });
}

Result<> CheckReadiness(const Counts& counts) {
  if (std::ranges::none_of(counts.cards, &RailReport::port_is_up))
    return Failure{"the NIC's port is down"};
  if (counts.follows_orchestrator) return {};
  return Failure{"the router does not hear from the orchestrator; run `freeflow up`"};
}

void AddHost(Page& page, const Counts& counts) {
  page.Counter("freeflow_router_busy_seconds_total", "Time that all shards spent on work.")
      .Add(Seconds(counts.busy));
  page.Counter("freeflow_shard_busy_seconds_total", "Time that the shard spent on work.");
  for (size_t i = 0; i < counts.busy_by_shard.size(); ++i)
    page.Add(Seconds(counts.busy_by_shard[i]), {{"shard", std::to_string(i)}});
  page.Counter("freeflow_router_throttled_seconds_total",
               "Time during which the host's limits kept work waiting.")
      .Add(Seconds(counts.link_throttled));
  page.Gauge("freeflow_router_ready", "1 if a port is up and it follows the orchestrator.")
      .Add(CheckReadiness(counts) ? 1 : 0);
  page.Gauge("freeflow_router_containers", "Containers on this host.")
      .Add(static_cast<double>(counts.containers.size()));
  page.Gauge("freeflow_router_peers", "Other hosts' routers, by the state of the link.")
      .Add(static_cast<double>(counts.linked_peers), {{"state", "linked"}})
      .Add(static_cast<double>(counts.unlinked_peers), {{"state", "unlinked"}});
}

// In Kubernetes' metrics, `container` means a part of a pod.
Labels LabelsOf(const ContainerSpec& spec) {
  if (spec.pod.empty()) return {{"tenant", spec.tenant}, {"container", spec.name}};
  return {{"tenant", spec.tenant}, {"namespace", spec.pod_namespace}, {"pod", spec.pod}};
}

std::string PageOf(const Counts& counts) {
  // A name can pass to a new container while the counts are being copied.
  ByName containers;
  for (const Container& container : counts.containers)
    containers[LabelsOf(container.spec)] = &container;
  Page page;
  AddTraffic(page, containers);
  AddUsage(page, containers);
  AddFaults(page, containers);
  AddWaiting(page, containers);
  AddTenants(page, counts);
  AddCards(page, counts);
  AddHost(page, counts);
  return page.Finish();
}

}  // namespace

metrics::HttpServer::Routes RoutesOf(Snapshot& snapshot) {
  return {.metrics = [&snapshot]() -> Result<std::string> {
            const Result<Counts> counts = snapshot.Take(/*with_containers=*/true);
            if (!counts) return counts.error();
            return PageOf(*counts);
          },
          .health =
              [&snapshot] {
                const Result<Counts> counts = snapshot.Take(/*with_containers=*/false);
                return counts ? Result<>() : counts.error();
              },
          .readiness =
              [&snapshot] {
                const Result<Counts> counts = snapshot.Take(/*with_containers=*/false);
                return counts ? CheckReadiness(*counts) : counts.error();
              }};
}

}  // namespace freeflow::router
