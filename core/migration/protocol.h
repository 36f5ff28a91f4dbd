// Moving containers from one shard to another, with their connections.
//
//   source                                   target
//   takes no more commands   ── plan →       checks, makes QPs and the rest
//   kJoining                ← join ──        kPrepared: programs bring their memory
//   kStopping               ← prepared ──
//   connections come to rest (core/connection/quiescer.h)
//   kHandedOver             ── state →       kReady
//
// Then an arbiter outside the core decides, once, whether the migration has happened: the target
// asks it to say yes, and a source that is kInDoubt asks it to say no. Each end's host passes on
// the answer with Shard::Decide(). Before kHandedOver and kReady, either end may give up by itself.
//
// A program that must stop in order to travel brings its memory after the state.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/types/clock.h"
#include "core/types/ids.h"

namespace freeflow::migration {

// The host's choice. It is never used twice on one shard.
enum class Id : uint64_t {};

enum class Stage : uint8_t {
  kNew,
  // At the source.
  kPlanned,
  kJoining,
  kStopping,
  kHandedOver,  // the source touches the rings no more
  kDetached,    // the programs can be frozen; the host enters this stage, not the shard
  kInDoubt,
  // At the target.
  kPreparing,
  kPrepared,
  kReady,
  // The last, at either end.
  kMigrated,
  kAborted,
};

// The numbers are part of the protocol between routers.
struct Message {
  enum class Kind : uint8_t { kPlan, kJoinRequest, kPrepared, kState, kRefusal };

  Kind kind{};
  std::string body;  // a checkpoint, or why
};

// What a migration needs from its host. The shard calls it from Poll(), and it must not call back.
class Driver {
 public:
  // To the other end's Shard::Deliver(), in order. It may be lost with all that follow.
  virtual void Send(Message message) = 0;
  // `why` comes with kInDoubt and kAborted. The driver is not used after the last stage.
  virtual void OnStage(Stage stage, const std::string& why) = 0;
  // At the target: a new id for the context that a program of that container knows by `token`.
  virtual ContextId NameContext(ContainerId container, ContextId token) = 0;

 protected:
  ~Driver() = default;
};

struct Order {
  // The same containers at both ends, in the same order.
  std::vector<ContainerId> containers;
  bool programs_travel = false;
  // For a restart or a way back, which take nothing that the containers do not have already.
  bool ignores_quotas = false;
  // Connections that do not come to rest in time fail, in place of aborting the migration.
  bool is_forced = false;
  Duration time_to_prepare = std::chrono::seconds(60);
  Duration time_to_stop = std::chrono::seconds(2);
  Duration time_to_hand_over = std::chrono::seconds(10);
};

}  // namespace freeflow::migration
