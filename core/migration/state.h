// One end of a migration (protocol.h), and what both ends do with it.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/device/registry.h"
#include "core/migration/checkpoint.h"
#include "core/migration/protocol.h"
#include "core/verbs/command.h"

namespace freeflow {

// A command that makes one object at the target.
struct Preparation {
  Context* context;
  abi::Request request;
  SharedMemory memory;  // with no bytes yet
  Inheritance inheritance;
};

struct Migration {
  migration::Order order;
  migration::Driver* driver = nullptr;
  bool arrives = false;
  migration::Stage stage = migration::Stage::kNew;
  Time deadline = kNever;
  Time review_at = kNever;  // when it waits for something that gives no signal
  std::deque<migration::Message> inbox;
  std::optional<bool> decision;
  std::optional<std::string> abort_reason;
  std::vector<Context*> contexts;  // in the checkpoint's order
  std::optional<checkpoint::Checkpoint> state;

  // At the source.
  std::vector<QueuePair*> restless;

  // At the target.
  std::optional<checkpoint::Checkpoint> plan;
  std::deque<Preparation> preparations;
  uint32_t open_steps = 0;
  bool told_prepared = false;
  bool windows_bound = false;
};

void Enter(Migration& migration, migration::Stage stage, const std::string& why = {});
// Until then, peers who ask for the containers' addresses are told to wait.
void SetAbsent(Registry& registry, const Migration& migration, Time until);
// Sets `abort_reason` if the step has failed. True if it has not.
bool Require(Migration& migration, const Result<>& step);
// Fails if the migration must be aborted, as long as it can be. It takes the other end's refusal
// out of the inbox.
Result<> CheckViable(Registry& registry, Migration& migration);

}  // namespace freeflow
