#include "ffr/handover.h"

#include <spdlog/spdlog.h>

#include "ffr/json_fields.h"

namespace freeflow::router {

os::MaybeFailure Handover::Check(bool changes_network) const {
  if (departure_) return os::Failure{"another router is taking over already"};
  for (const auto& [id, container] : parts_.containers.all()) {
    if (container.passage.is_closed)
      return os::Failure{"the container " + container.spec.name + " is moving; try again"};
  }
  uint32_t cursor = 0;
  for (const ConnectionReport& connection :
       parts_.shard.ListConnections(cursor, changes_network ? SIZE_MAX : 0)) {
    if (connection.peer_node && links_.PortOf(*connection.peer_node))
      return os::Failure{
          "soft and real NICs cannot reach each other, and containers here are connected to other "
          "hosts; stop those first"};
  }
  return std::nullopt;
}

void Handover::Start(std::unique_ptr<EventLoop::Watch> connection, bool leaves_behind) {
  // The orchestrator feeds one router. Without it, this one takes no new container.
  follower_.SetPaused(true);
  link_ = std::make_unique<HandoverLink>(std::move(connection),
                                         std::bind_front(&Handover::OnLetter, this));
  move::Order order;
  for (const auto& [id, container] : parts_.containers.all()) order.containers.push_back(id);
  departure_ =
      std::make_shared<Departure>(parts_, order,
                                  MoveEnd::Handlers{std::bind_front(&Handover::Send, this),
                                                    std::bind_front(&Handover::OnEvent, this)});
  departure_->leaves_behind = leaves_behind;
  departure_->Start();
}

void Handover::Send(const move::Message& message) {
  if (message.kind == move::Message::Kind::kPlan) {
    nlohmann::json specs = nlohmann::json::array();
    for (const ContainerId id : departure_->movers())
      specs.push_back(WriteSpec(parts_.containers.Find(id)->spec));
    link_->Send(HandoverLink::kContainers, Dump(specs), lock_.get());
  }
  link_->Send(Raw(message.kind), message.body);
}

void Handover::OnLetter(HandoverLink::Letter letter) {
  if (letter.kind == HandoverLink::kReady && departure_->may_commit()) Commit();
  if (letter.kind == HandoverLink::kClosed) {
    std::shared_ptr(departure_)->Cancel("the next router has gone");
  } else if (letter.kind < HandoverLink::kContainers) {
    departure_->Deliver({static_cast<move::Message::Kind>(letter.kind), std::move(letter.body)});
  }
}

void Handover::OnEvent(const MoveEnd::Event& event) {
  if (event.kind == MoveEnd::Event::Kind::kInDoubt) departure_->Decide(false);
  if (event.kind != MoveEnd::Event::Kind::kCalledOff) return;
  spdlog::warn("the router goes on, since the restart is off: {}", event.why);
  link_->Send(Raw(move::Message::Kind::kRefusal), event.why);
  link_->Close();
  departure_.reset();
  follower_.SetPaused(false);
}

// Nothing is cleared up: folders, sockets and tunnels are the next router's now. Supervisors join
// that when this process ends.
void Handover::Commit() {
  links_.Flush();
  links_.Close();
  link_->Send(HandoverLink::kCommit, std::to_string(departure_->stopped_at().count()));
  link_->AwaitLetter();
  spdlog::info("the router has handed over to the next");
  std::_Exit(0);
}

}  // namespace freeflow::router
