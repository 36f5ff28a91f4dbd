// The target's end of a move. Its containers are here already, and empty.
#pragma once

#include <map>

#include "ffr/move_end.h"

namespace freeflow::router {

class Arrival final : public MoveEnd {
 public:
  using MoveEnd::MoveEnd;

  void Start() override;
  void Decide(bool moved) override;

 private:
  void React(move::Stage stage, const std::string& why) override;
  void OnTick() override;
  ContextId NameContext(ContainerId container, ContextId token) override;
  void OpenPassages();

  std::map<ContainerId, std::map<ContextId, ContextId>> names_;  // by token
  Time decided_at_{};
};

}  // namespace freeflow::router
