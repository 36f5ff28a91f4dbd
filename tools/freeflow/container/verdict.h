// Asks the store, through a host's orchestrator, whether a container has moved.
#pragma once

#include <iostream>
#include <thread>

#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {

inline api::MigrationStep MigrationStepOf(const records::Container& container, NodeId to,
                                          uint64_t migration) {
  api::MigrationStep step;
  *step.mutable_container() = container;
  step.set_to(Raw(to));
  step.set_id(migration);
  return step;
}

// `request` is `arrive` or `close_migration`. Neither end may run the container without the answer,
// so this never gives up.
inline bool AwaitVerdict(const admin::HostFolder& host, const api::Request& request) {
  for (bool complained = false;; std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    const Result<api::Reply> reply = AskOrchestrator(host, request);
    if (reply) return reply->migrated();
    if (!std::exchange(complained, true))
      std::cerr << "freeflow: the container waits to learn whether it has moved: "
                << reply.error().message << '\n';
  }
}

}  // namespace freeflow::cli
