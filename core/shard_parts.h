// The parts of a shard, from the lowest layer up. Each is given the lower parts that it uses, and
// the only calls that lead upwards are those of ConnectionControl, `wake_migrations` and the news
// of a cap.
#pragma once

#include <functional>
#include <optional>

#include "core/datapath/completion_path.h"
#include "core/migration/migrations.h"
#include "core/shares/arbiter.h"

namespace freeflow {

struct ShardParts final : private ConnectionControl {
  ShardParts(NodeId node, const abi::Limits& limits, Host& host, std::span<nic::Nic* const> nics,
             SchedulingPolicy& scheduler)
      : runtime(node, limits, host, nics, scheduler) {}

  Runtime runtime;
  const std::function<void()> wake_migrations = [this] { migrations.ReviewSoon(); };

  // core/device/
  Registry registry{runtime};
  Events events{runtime, registry};
  MulticastGroups groups{runtime};

  // core/accounting/
  Firewall firewall{runtime};
  TrafficCounters traffic{runtime, registry};
  TenantRates rates{runtime, registry};

  // core/shares/
  shares::Arbiter arbiter{runtime};
  shares::Aggregates aggregates{runtime, registry,
                                [this](const auto& pair) { caps.Release(pair); }};

  // core/datapath/
  SendPoller poller{runtime};
  CapPacer caps{runtime, registry, poller};
  ReceivePath receives{runtime, registry, events, poller};
  Doorbells doorbells{runtime, poller, receives, *this};
  RkeyCache rkeys{runtime, registry, poller};
  CompletionWriter completions{traffic, events, receives, doorbells, *this};
  RelayDatagramPath relay{runtime, registry, poller, completions};
  DatagramPath datagrams{runtime, registry, groups, firewall, traffic, completions, relay};
  SendPath sends{runtime,     registry,  traffic, rates, poller,     doorbells,
                 completions, datagrams, *this,   rkeys, aggregates, caps};
  CompletionPath completion_path{registry, traffic, doorbells, completions, sends, *this};
  RingAttachments rings{runtime, poller, receives, doorbells};

  // core/direct/
  DirectLinks direct{runtime, firewall};
  LentLinks lent{runtime, registry, sends, *this};

  // core/connection/
  Quiescer quiescer{runtime,     registry, poller, receives,
                    completions, sends,    *this,  wake_migrations};
  Connections connections{runtime, registry,    events, firewall, traffic,    poller, receives,
                          rkeys,   completions, sends,  quiescer, aggregates, direct, lent};

  // core/cm/
  CmEvents cm_events{runtime};
  CmPorts ports{runtime};
  CmResolver resolver{runtime, registry, cm_events};
  CmCalls calls{runtime, registry, firewall, cm_events, ports, *this};
  CmVerbs cm_verbs{runtime, cm_events, ports, resolver, calls};

  // core/verbs/
  MemoryVerbs memory_verbs{runtime, rkeys};
  CqVerbs cq_verbs{runtime, doorbells, cm_verbs};
  SrqVerbs srq_verbs{runtime, rings};
  QpVerbs qp_verbs{runtime,     registry, groups, firewall, poller,      receives,
                   completions, sends,    rings,  quiescer, connections, lent};
  Quotas quotas{runtime};
  Contexts contexts{runtime,      registry, rates,     doorbells, rings,  cm_verbs,
                    memory_verbs, cq_verbs, srq_verbs, qp_verbs,  quotas, wake_migrations};

  // core/migration/
  CmCheckpoints cm_checkpoints{runtime, ports, resolver, calls, cm_verbs};
  WindowRebinder rebinder{runtime, registry, connections, contexts};
  Capturer capturer{runtime, registry, rings, cm_checkpoints, rebinder};
  Restorer restorer{runtime,  registry, events, rings,    quiescer,      connections,
                    resolver, calls,    quotas, contexts, cm_checkpoints};
  MigrationSource source{runtime, registry, quiescer, capturer, restorer};
  MigrationTarget target{runtime, registry, contexts, rebinder, restorer, wake_migrations};
  Migrations migrations{runtime, registry, rkeys, contexts, capturer, source, target};

 private:
  void Reconcile(QueuePair& qp) override { connections.Reconcile(qp); }
  void FailQp(QueuePair& qp, std::optional<AsyncEvent> event) override {
    connections.FailQp(qp, event);
  }
  void OfferLink(QueuePair& qp) override { connections.OfferLink(qp); }
};

}  // namespace freeflow
