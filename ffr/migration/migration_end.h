// One end of a migration (core/migration/protocol.h) on this host: what the shard's part needs of
// programs and folders.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/shard.h"
#include "ffr/container/containers.h"
#include "ffr/loop/event_loop.h"
#include "ffr/loop/ticker.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::router {

// Hold it in a shared_ptr. The loop keeps it alive for as long as the shard needs it.
class MigrationEnd : public std::enable_shared_from_this<MigrationEnd>,
                     protected migration::Driver {
 public:
  struct Parts {
    EventLoop& loop;
    Shards& shards;
    Containers& containers;
  };

  using Progress = admin::MigrationProgress;

  struct Handlers {
    std::function<void(migration::Message)> send;
    std::function<void(const Progress&)> on_progress;
  };

  // That shard has all the containers.
  MigrationEnd(Parts parts, uint32_t shard, migration::Order order, Handlers handlers);
  MigrationEnd(const MigrationEnd&) = delete;
  MigrationEnd& operator=(const MigrationEnd&) = delete;
  virtual ~MigrationEnd() = default;

  virtual void Start() = 0;
  virtual void Decide(bool migrated) = 0;
  void Deliver(migration::Message message) { shard().Deliver(id_, std::move(message)); }
  // If it is too late for that, a source comes to be in doubt, and a target goes on.
  virtual void Cancel(const std::string& why) {
    Deliver({migration::Message::Kind::kRefusal, why});
  }
  // The handlers are called no more.
  void Abandon();

 protected:
  virtual void React(migration::Stage stage, const std::string& why) = 0;
  virtual void OnTick() = 0;

  void Send(migration::Message message) override;
  void OnStage(migration::Stage stage, const std::string& why) override;
  ContextId NameContext(ContainerId /*container*/, ContextId /*token*/) override { return {}; }

  // Call it before the shard learns of this.
  void EnterShard();
  Shard& shard() const { return parts_.shards[shard_index_].shard(); }
  // Those that have not been removed meanwhile.
  std::vector<Containers::Container*> containers() const;
  void Report(const Progress& progress) const;
  // Runs `action` once the shard has returned, if this still exists.
  std::function<void()> Later(std::function<void()> action);

  Parts parts_;
  uint32_t shard_index_;
  migration::Order order_;
  migration::Id id_;
  Handlers handlers_;
  Ticker ticker_;
  bool in_shard_ = false;
};

}  // namespace freeflow::router
