// Turns the memory that a program's request names into pinned guest-physical pages. It does that on
// a thread of its own, so that a large region delays no other program's doorbells and events.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/host/request_parser.h"
#include "ffr/memory/memory_mapper.h"
#include "tools/freeflow/vm/agent/pin_table.h"
#include "tools/freeflow/vm/link/wire.h"

namespace freeflow::vm {

class Pinner {
 public:
  using Pins = std::shared_ptr<void>;  // the pages stay where they are while it lives

  struct Job {
    ParsedRequest request;
    std::vector<os::UniqueFd> files;
    router::Credentials peer;
  };
  struct Pinned {
    Pins pins;
    frames::Memory memory;
  };
  using Done = std::function<void(Result<Pinned, Refusal>)>;

  explicit Pinner(EventLoop& loop);

  // Whether this process can pin pages and learn their addresses. Before any Pin().
  Result<> Check();
  // `done` is called from the loop.
  void Pin(Job job, Done done);
  // For files of a program's choosing, which may be slow to close.
  router::Janitor& janitor() { return janitor_; }

 private:
  using Pieces = std::vector<PinTable::Pinned>;

  Result<Pinned, Refusal> PinNow(const Job& job);
  Verdict PinPiece(std::span<std::byte> pages, bool for_writing, Pieces& pieces,
                   frames::Memory& memory);
  // Empty unless all are present.
  std::vector<uint64_t> FindPages(std::span<std::byte> pages) const;
  void CollapseRings(const Job& job);

  EventLoop& loop_;
  router::Janitor janitor_;
  // Only the thread uses these.
  router::MemoryMapper mapper_;
  PinTable table_;
  os::UniqueFd pagemap_;
  std::pair<uint64_t, uint64_t> last_collapsed_;  // a session, and the end of the range
  router::Janitor thread_;
};

}  // namespace freeflow::vm
