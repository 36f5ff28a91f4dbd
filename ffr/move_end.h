// One end of a move (core/move.h) on this host: what the shard's part needs of programs and
// folders.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/shard.h"
#include "ffr/containers.h"
#include "ffr/event_loop.h"
#include "ffr/ticker.h"

namespace freeflow::router {

// Hold it in a shared_ptr. The loop keeps it alive for as long as the shard needs it.
class MoveEnd : public std::enable_shared_from_this<MoveEnd>, protected move::Escort {
 public:
  struct Parts {
    EventLoop& loop;
    Shards& shards;
    Containers& containers;
  };

  struct Event {
    enum class Kind : uint8_t {
      kPreparing,
      kStopped,
      kDetached,  // the programs can be frozen
      kInDoubt,
      kReady,
      // The last. At the target, kMoved comes once the connections flow again.
      kMoved,
      kCalledOff,
    };

    Kind kind;
    std::string why;
    // With kMoved: the time since kStopped, or at the target since the decision.
    Duration took{};
  };

  struct Handlers {
    std::function<void(move::Message)> send;
    std::function<void(const Event&)> on_event;
  };

  // That shard has all the containers.
  MoveEnd(Parts parts, uint32_t shard, move::Order order, Handlers handlers);
  MoveEnd(const MoveEnd&) = delete;
  MoveEnd& operator=(const MoveEnd&) = delete;
  virtual ~MoveEnd() = default;

  virtual void Start() = 0;
  virtual void Decide(bool moved) = 0;
  void Deliver(move::Message message) { shard().Deliver(id_, std::move(message)); }
  // If it is too late for that, a source comes to be in doubt, and a target goes on.
  virtual void Cancel(const std::string& why) { Deliver({move::Message::Kind::kRefusal, why}); }
  // The handlers are called no more.
  void Abandon();

 protected:
  virtual void React(move::Stage stage, const std::string& why) = 0;
  virtual void OnTick() = 0;

  void Send(move::Message message) override;
  void OnStage(move::Stage stage, const std::string& why) override;
  ContextId NameContext(ContainerId /*container*/, ContextId /*token*/) override { return {}; }

  // Call it before the shard learns of this.
  void EnterShard();
  Shard& shard() const { return parts_.shards[shard_index_].shard(); }
  // Those that have not been removed meanwhile.
  std::vector<Containers::Container*> containers() const;
  void Report(const Event& event) const;
  // Runs `action` once the shard has returned, if this still exists.
  std::function<void()> Later(std::function<void()> action);

  Parts parts_;
  uint32_t shard_index_;
  move::Order order_;
  move::Id id_;
  Handlers handlers_;
  Ticker ticker_;
  bool in_shard_ = false;
};

}  // namespace freeflow::router
