#include "ffr/shard/shards.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <thread>

#include "core/sched/policies.h"
#include "ffo/base/names/names.h"
#include "ffo/base/os/cpu_list.h"

namespace freeflow::router {
namespace {

// While shards send, the main thread leaves them three times as long as it has stopped them for.
constexpr int kRestPerStop = 3;
constexpr Duration kLongestRest = std::chrono::milliseconds(1);

Result<std::unique_ptr<SchedulingPolicy>> PolicyOf(const admin::Settings& settings) {
  if (!settings.scheduler) return Policies().front().make();
  if (auto policy = MakePolicy(*settings.scheduler)) return policy;
  std::vector<std::string_view> names;
  for (const NamedPolicy& policy : Policies()) names.push_back(policy.name);
  return Failure{fmt::format("no scheduler is named {}; use one of {}",
                             ffo::Quoted(*settings.scheduler), fmt::join(names, ", "))};
}

// Moves this thread there for good.
bool Pin(unsigned cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  return sched_setaffinity(0, sizeof only, &only) == 0;
}

bool MayUse(unsigned cpu) {
  bool may = false;
  std::thread([&] { may = Pin(cpu); }).join();
  return may;
}

}  // namespace

Shards::Shards(EventLoop& main_loop, const admin::Settings& settings, Janitor& shared_janitor,
               const Directory& host_directory, PeerLinks& host_links)
    : janitor(shared_janitor),
      directory(host_directory),
      links(host_links),
      placement(settings.shards.value_or(1)),
      main_loop_(main_loop),
      have_threads_(settings.shards > 1 || settings.shard_cpus),
      rails_(main_loop,
             {std::bind_front(&Shards::Vacate, this), std::bind_front(&Shards::Use, this)}) {}

Result<> Shards::Open(const admin::Daemon& daemon) {
  const admin::Settings& settings = daemon.settings;
  const Result<std::vector<unsigned>> cpus = admin::ShardCpusOf(settings);
  if (!cpus) return cpus.error();
  cpus_ = *cpus;
  if (const auto barred = std::ranges::find_if_not(cpus_, MayUse); barred != cpus_.end())
    return Failure{fmt::format(
        "CPU {} is offline or outside the router's cpuset; give --shard-cpus others", *barred)};

  std::vector<EventLoop*> loops(settings.shards.value_or(1), &main_loop_);
  std::vector<std::function<void()>> wakers(loops.size(), [] {});
  for (size_t i = 0; have_threads_ && i < loops.size(); ++i) {
    Result<std::unique_ptr<EventLoop>> loop = EventLoop::Create();
    if (!loop) return loop.error();
    loops[i] = loops_.emplace_back(std::move(*loop)).get();
    wakers[i] = std::bind_front(&EventLoop::Wake, loops[i]);
  }
  RETURN_IF_ERROR(rails_.Open(daemon, self(), loops, std::move(wakers)));
  ports_ = rails_.Ports();
  nodes_ = rails_.Nodes();
  os::KeepToCpus(fmt::format("{}", fmt::join(nodes_, ",")));
  for (uint32_t i = 0; i < loops.size(); ++i) {
    Result<std::unique_ptr<SchedulingPolicy>> policy = PolicyOf(settings);
    if (!policy) return policy.error();
    runners_.push_back(
        std::make_unique<ShardRunner>(*this, i, ShardRunner::Parts{*loops[i], std::move(*policy)},
                                      daemon.mode, daemon.allow_realtime));
  }
  return {};
}

void Shards::Run(const bool& stop) {
  if (have_threads_) RunThreads(stop);
  for (ShardRunner& only = *runners_.front(); !stop;) only.Step();
  links.Flush();
}

bool Shards::Vacate(RailId rail) {
  bool is_vacant = true;
  for (const auto& runner : runners_) {
    const auto& sessions = runner->switchboard().sessions;
    for (const ContextId context : runner->shard().FailRail(rail)) {
      is_vacant = false;
      if (const auto found = sessions.find(context); found != sessions.end())
        found->second->OnDeviceFailed();
    }
  }
  return is_vacant;
}

void Shards::Use(RailId rail, const Card* card) {
  for (const auto& runner : runners_)
    runner->shard().SetNic(rail, card == nullptr ? nullptr : card->NicOf(runner->index()));
  UpdatePorts();
  on_cards_changed();
}

void Shards::UpdatePorts() {
  if (std::exchange(ports_, rails_.Ports()) != ports_) links.SetPorts(ports_);
}

std::vector<PeerLinks::SoftPort> Shards::SoftPorts() const {
  std::vector<PeerLinks::SoftPort> ports;
  for (const auto& runner : runners_) {
    nic::Nic* nic = rails_.cards().front().NicOf(runner->index());
    if (auto* soft = dynamic_cast<soft::NetworkNic*>(nic)) ports.push_back(runner->PortFor(*soft));
  }
  return ports;
}

RailReport Shards::Report(RailId rail) const {
  RailReport all{.port_is_up = true};
  for (const auto& runner : runners_) {
    const RailReport one = runner->shard().Report(rail);
    all.port_is_up = all.port_is_up && one.port_is_up;
    all.traffic += one.traffic;
  }
  return all;
}

void Shards::RunThreads(const bool& stop) {
  std::vector<std::jthread> threads;
  threads.reserve(size());
  for (const auto& runner : runners_) threads.emplace_back([&] { RunShard(*runner); });
  while (!threads_end_) {
    main_loop_.WaitUntil(kNever);
    const Time began = Now();
    for (const auto& runner : runners_) runner->gate().Ask();
    for (const auto& runner : runners_) runner->gate().Close();
    ServeMainLoop();
    threads_end_ = stop;
    const bool any_sends = std::ranges::any_of(
        runners_, [&](const auto& runner) { return runner->last_send() + kLongestRest > began; });
    for (const auto& runner : runners_) {
      runner->gate().Open();
      runner->loop().Wake();
    }
    if (any_sends)
      std::this_thread::sleep_for(std::min(kRestPerStop * (Now() - began), kLongestRest));
  }
}

void Shards::RunShard(ShardRunner& runner) {
  pthread_setname_np(pthread_self(), fmt::format("ffr-shard-{}", runner.index()).c_str());
  if (!cpus_.empty()) {
    Pin(cpus_[runner.index()]);
  } else if (!nodes_.empty()) {
    os::KeepToCpus(nodes_[runner.index() % nodes_.size()]);
  }
  runner.gate().Enter();
  while (!threads_end_) runner.Step();
  runner.gate().Leave();
}

// First what the shards have said, since that came before.
void Shards::ServeMainLoop() {
  main_loop_.RunSoon();
  main_loop_.Dispatch();
  while (main_loop_.RunSoon() || links.has_output()) links.Flush();
}

void Shards::Configure(admin::Mode mode, bool allow_realtime) {
  for (const auto& runner : runners_)
    runner->loop().Soon(std::bind_front(&Pacer::Configure, &runner->pacer(), mode, allow_realtime));
}

std::optional<uint32_t> Shards::AddresseeOf(const peer::Message& message) const {
  if (size() == 1) return 0;
  return std::visit(
      [this]<typename Kind>(const Kind& one) -> std::optional<uint32_t> {
        if constexpr (std::is_same_v<Kind, cm::Message>) {
          return placement.Find(one.tenant, one.to.address.Address());
        } else if constexpr (std::is_same_v<Kind, peer::Claim>) {
          return 0;  // the host's arbiter
        } else if constexpr (std::is_same_v<Kind, peer::Allowance>) {
          return placement.Find(one.tenant, one.address);
        } else if constexpr (requires { one.connection; }) {
          return placement.Find(one.connection.tenant, one.connection.to.address);
        } else {
          return std::nullopt;
        }
      },
      message);
}

void Shards::Deliver(NodeId from, const peer::Message& message) {
  const std::optional<uint32_t> addressee = AddresseeOf(message);
  for (const auto& runner : runners_) {
    if (addressee.value_or(runner->index()) == runner->index())
      runner->shard().Deliver(from, message);
  }
}

std::shared_ptr<Account> Shards::AccountOf(TenantId tenant) {
  if (std::shared_ptr<Account> account = accounts_[tenant].lock()) return account;
  std::erase_if(accounts_, [](const auto& entry) { return entry.second.expired(); });
  auto account = std::make_shared<Account>();
  accounts_[tenant] = account;
  return account;
}

// `to` may come from a checkpoint, and so name a shard of another host or of an earlier router.
void Shards::Send(uint32_t from, NodeId to, peer::Message message) {
  if (auto* demand = std::get_if<peer::Demand>(&message)) demand->shard = from;
  const NodeId host = ffo::HostOf(to);
  if (host == self()) {
    ShardRunner& other = *runners_[AddresseeOf(message).value_or(ffo::ShardOf(to) % size())];
    other.loop().Soon([&other, sender = ffo::ShardNode(host, from), message] {
      other.shard().Deliver(sender, message);
    });
  } else if (have_threads_) {
    main_loop_.Soon([this, host, message] { links.Send(host, message); });
  } else {
    links.Send(host, message);
  }
}

}  // namespace freeflow::router
