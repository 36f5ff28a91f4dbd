// The source's end of a move. It brings the programs to rest first, and takes them back if the move
// is called off.
#pragma once

#include <optional>

#include "ffr/move_end.h"

namespace freeflow::router {

class Departure final : public MoveEnd {
 public:
  using MoveEnd::MoveEnd;

  void Start() override;
  void Decide(bool moved) override;
  void Cancel(const std::string& why) override;

  // Of the move, as it is once the plan has been sent.
  const std::vector<ContainerId>& movers() const { return order_.containers; }
  // The shard has handed over, and has had no doubt since.
  bool may_commit() const { return stage_ == move::Stage::kHandedOver; }
  Time stopped_at() const { return stopped_at_; }

  // Containers that cannot move are left out, in place of calling the move off.
  bool leaves_behind = false;

 private:
  void Send(move::Message message) override;
  void OnStage(move::Stage stage, const std::string& why) override;
  void React(move::Stage stage, const std::string& why) override;
  void OnTick() override;

  void CheckRest();
  void Detach();
  void CheckDetached();
  void TakeBack();
  void Thaw() const;
  void CallOff(const std::string& why);
  void Notify(abi::Notice::Kind kind) const;

  move::Stage stage_ = move::Stage::kNew;
  bool resting_ = false;
  std::vector<ContainerId> left_;
  Time deadline_{};
  Time stopped_at_{};
  std::string why_;

  // Of programs that travel.
  std::string state_;
  bool has_let_go_ = false;
  bool detaching_ = false;
  bool takes_back_ = false;
  std::shared_ptr<MoveEnd> way_back_;
};

}  // namespace freeflow::router
