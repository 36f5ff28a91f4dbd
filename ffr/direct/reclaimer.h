// No mapping can be taken from a process. So a container whose former peer still has its memory
// leaves that memory: it migrates to the shard that it is on, and its programs move their pages to
// new files as they do when they travel. That also gives it new QPs, so it is how lent queues are
// taken back too.
#pragma once

#include <map>
#include <memory>

#include "ffr/migration/source_end.h"

namespace freeflow::router {

class Reclaimer {
 public:
  explicit Reclaimer(MigrationEnd::Parts parts)
      : parts_(parts), ticker_(parts.loop, [this] { Review(); }) {}
  ~Reclaimer();
  Reclaimer(const Reclaimer&) = delete;
  Reclaimer& operator=(const Reclaimer&) = delete;

  bool works() const { return ticker_.works(); }
  // It goes on trying for as long as Shard::NeedsReclaim() says so.
  void Ask(ContainerId id);

 private:
  struct Task {
    std::shared_ptr<SourceEnd> end;  // while a try is under way
    Time next_try{};
    Duration pause = std::chrono::milliseconds(250);
    bool has_tried = false;
  };

  void Review();
  void Try(const Containers::Container& container, Task& task);
  void OnProgress(ContainerId id, const MigrationEnd::Progress& progress);

  MigrationEnd::Parts parts_;
  Ticker ticker_;
  std::map<ContainerId, Task> tasks_;
};

}  // namespace freeflow::router
