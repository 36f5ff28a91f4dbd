#include "tools/freeflow/exit_side.h"

#include <poll.h>

#include "tools/freeflow/verdict.h"

namespace freeflow::cli {

void ExitSide::ReportStep(const std::string& step) {
  source_.Tell({{"op", "report"}, {"id", id_}, {"step", step}});
}

void ExitSide::ReportResult(const nlohmann::json& result) {
  source_.Tell({{"op", "report"}, {"id", id_}, {"result", result}});
  // So that it has been read before the connection closes.
  if (source_.router() != nullptr)
    static_cast<void>(source_.router()->Call({{"op", "migration"}, {"id", id_}}));
}

os::MaybeFailure ExitSide::Open() {
  api::Request request;
  *request.mutable_open_move() = MoveStepOf(source_.record(), to_, id_);
  const os::Result<api::Reply> reply = AskOrchestrator(source_.host(), request);
  is_open_ = static_cast<bool>(reply);
  return reply ? os::MaybeFailure() : reply.failure();
}

void ExitSide::Depart(bool travels) {
  in_router_ = true;
  source_.Tell({{"op", "depart"}, {"move", {{"id", id_}, {"to", Raw(to_)}, {"travels", travels}}}});
  if (source_.router() == nullptr) Act({{"event", "called_off"}, {"why", "its router has gone"}});
}

void ExitSide::Cancel(const std::string& cause) {
  if (why.empty()) why = cause;
  source_.Tell({{"op", "cancel"}, {"why", why.substr(0, 1000)}});
}

void ExitSide::LearnVerdict(bool moved) {
  verdict = moved;
  is_open_ = false;
  source_.Tell({{"op", "decide"}, {"moved", moved}});
}

void ExitSide::Wait(int other) {
  const admin::Client* router = source_.router();
  std::array<pollfd, 2> watched = {{{source_.descriptors()[0], POLLIN, 0}, {other, POLLIN, 0}}};
  poll(watched.data(), watched.size(), router != nullptr && router->has_event() ? 0 : 1000);
  for (nlohmann::json event; in_router_ && !(event = source_.TakeEvent()).is_null();) Act(event);
}

void ExitSide::Act(const nlohmann::json& event) {
  const std::string kind = event.value("event", "");
  const std::string cause = event.value("why", "");
  if (why.empty() || (kind == "called_off" && cause.starts_with(why))) why = cause;
  if (kind == "preparing") ReportStep("The target is preparing its QPs and regions.");
  if (kind == "stopped") ReportStep("Its connections are at rest.");
  has_detached = has_detached || kind == "detached";
  if ((kind == "in_doubt" || kind == "gone") && !verdict)
    LearnVerdict(AwaitVerdict(source_.host(), Closing()));
  if (kind == "moved" || kind == "called_off") verdict = kind == "moved";
  if (kind == "moved") stopped_ns = event.value("took_ns", int64_t{0});
  if (kind == "moved" || kind == "called_off" || kind == "gone") in_router_ = false;
}

void ExitSide::Close() {
  while (in_router_) Wait();
  // No target can be ready any more, so this only tidies up.
  if (std::exchange(is_open_, false) && verdict != true)
    static_cast<void>(AskOrchestrator(source_.host(), Closing()));
}

api::Request ExitSide::Closing() const {
  api::Request request;
  *request.mutable_close_move() = MoveStepOf(source_.record(), to_, id_);
  return request;
}

}  // namespace freeflow::cli
