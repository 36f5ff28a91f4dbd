#include "ffr/shard/rails.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

constexpr Duration kRepairTick = std::chrono::milliseconds(50);
constexpr Duration kOpeningInterval = std::chrono::seconds(1);

void NoteProblem(Card& card, const Failure& failure) {
  if (std::exchange(card.problem, failure.message) != failure.message)
    spdlog::error("{}: {}", card.name(), failure.message);
}

}  // namespace

Rails::Rails(EventLoop& main_loop, Handlers handlers)
    : main_loop_(main_loop),
      handlers_(std::move(handlers)),
      ticker_(main_loop, [this] { Tick(); }) {}

Result<> Rails::Open(const admin::Daemon& daemon, NodeId self, std::vector<EventLoop*> loops,
                     std::vector<std::function<void()>> wakers) {
  if (!ticker_.works()) return os::SystemFailure("cannot make a timer");
  loops_ = std::move(loops);
  Result<backend::OpenRequest> request = OpenRequestOf(daemon.settings, self);
  if (!request) return request.error();
  request->wakers = std::move(wakers);
  const auto name = backend::NicName::Parse(daemon.settings.nic.value_or(backend::kDefaultNic));
  if (!name) return name.error();
  uses_streams_ = name->backend->uses_streams;
  const Result<std::vector<backend::CardName>> names = name->FindCards();
  if (!names) return names.error();
  for (const backend::CardName& card : *names) {
    const auto on_failure = [this, rail = cards_.size()](const Failure& failure) {
      main_loop_.Soon([this, rail, failure] { OnFailure(cards_[rail], failure); });
    };
    cards_.emplace_back(card, *request, loops_, on_failure).StartOpening();
  }
  return CheckFirstOpening(daemon);
}

Result<> Rails::CheckFirstOpening(const admin::Daemon& daemon) {
  // A card that is not there is a typing mistake, unless the same flags have worked before.
  const bool wants_all_there = !daemon.is_service && !daemon.takes_over;
  Result<> last_failure;
  for (Card& card : cards_) {
    Result<> opened = card.FinishOpening();
    if (!opened && opened.error().code == ENODEV && wants_all_there) return opened;
    if (opened && std::ranges::count_if(cards_, [&](const Card& other) {
                    return other.is_open() && other.name() == card.name();
                  }) > 1)
      return Failure{"--nic has " + card.name() + " twice; name each card once"};
    if (opened) continue;
    NoteProblem(card, opened.error());
    last_failure = opened;
    ticker_.Start(kRepairTick);
  }
  return std::ranges::any_of(cards_, &Card::is_open) ? Result<>() : last_failure;
}

void Rails::Close() {
  for (Card& card : cards_) card.Close();
}

void Rails::OnFailure(Card& card, const Failure& failure) {
  if (!card.problem.empty()) return;
  NoteProblem(card, {failure.message + "; see `dmesg`"});
  ticker_.Start(kRepairTick);
}

void Rails::Tick() {
  const bool may_retry = Now() >= next_try_;
  if (may_retry) next_try_ = Now() + kOpeningInterval;
  for (uint32_t rail = 0; rail < cards_.size(); ++rail) {
    if (!cards_[rail].problem.empty()) Repair(RailId{rail}, may_retry);
  }
  if (std::ranges::all_of(cards_, &std::string::empty, &Card::problem)) ticker_.Stop();
}

void Rails::Repair(RailId rail, bool may_retry) {
  Card& card = cards_[Raw(rail)];
  if (card.is_open()) {
    if (!handlers_.vacate(rail)) return;
    card.StartOpening();
    handlers_.use(rail, nullptr);
  } else if (!card.IsOpening()) {
    if (may_retry) card.StartOpening();
  } else if (card.HasResult()) {
    if (const Result<> opened = card.FinishOpening(); !opened)
      return NoteProblem(card, opened.error());
    card.problem.clear();
    spdlog::info("{} works again", card.name());
    handlers_.use(rail, &card);
  }
}

std::string Rails::Name() const {
  std::string name;
  for (const Card& card : cards_) name += (name.empty() ? "" : ",") + card.name();
  return name;
}

std::vector<nic::Nic*> Rails::NicsOf(uint32_t shard) const {
  std::vector<nic::Nic*> nics;
  nics.reserve(cards_.size());
  for (const Card& card : cards_) nics.push_back(card.NicOf(shard));
  return nics;
}

HostPorts Rails::Ports() const {
  HostPorts ports{.rails = static_cast<uint32_t>(cards_.size())};
  for (uint32_t shard = 0; shard < loops_.size(); ++shard) {
    for (const nic::Nic* nic : NicsOf(shard))
      ports.all.push_back(nic == nullptr ? HostPorts::kNone : nic->capabilities().address);
  }
  return ports;
}

std::vector<std::string> Rails::Nodes() const {
  std::vector<std::string> nodes;
  for (const Card& card : cards_) {
    const std::string& cpus = card.place().local_cpus;
    if (!cpus.empty() && std::ranges::count(nodes, cpus) == 0) nodes.push_back(cpus);
  }
  return nodes;
}

}  // namespace freeflow::router
