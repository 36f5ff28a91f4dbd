#include "tools/freeflow/commands/explain.h"

#include <fmt/format.h>

#include <iostream>
#include <set>

#include "ffo/base/names/names.h"
#include "ffo/client/pod_table.h"
#include "ffo/policy/writer.h"
#include "tools/freeflow/commands/policy_commands.h"
#include "tools/freeflow/host/cluster_query.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// A tenant with such a container goes before one with such a subnet, and that before any other.
Result<std::string> GuessTenant(const api::Reply& state, const std::string& end) {
  const std::optional<Gid> address = ffo::ParseAddress(end);
  std::set<std::string> running;
  std::set<std::string> housing;
  std::set<std::string> all;
  for (const records::Container& container : state.containers()) {
    if (address ? ffo::AddressesOf(container).Has(*address) : container.name() == end)
      running.insert(container.tenant());
  }
  for (const records::TenantPolicy& tenant : state.policy().tenants()) {
    all.insert(tenant.name());
    for (const records::Subnet& subnet : tenant.subnets()) {
      if (address && ffo::PrefixOf(subnet).subnet().Contains(*address))
        housing.insert(tenant.name());
    }
  }
  for (const std::set<std::string>& tenants : {running, housing, all}) {
    if (tenants.size() == 1) return *tenants.begin();
    if (!tenants.empty())
      return Failure{fmt::format("{} could be in tenant {} or {}; name one with --tenant",
                                 ffo::Quoted(end), *tenants.begin(), *tenants.rbegin())};
  }
  return std::string("default");
}

Result<Addresses> Resolve(const api::Reply& state, const std::string& tenant,
                          const std::string& end) {
  if (const std::optional<Gid> address = ffo::ParseAddress(end))
    return Addresses::Of(address->Address());
  std::string elsewhere;
  for (const records::Container& container : state.containers()) {
    if (container.name() != end) continue;
    if (container.tenant() == tenant) return ffo::AddressesOf(container);
    elsewhere = container.tenant();
  }
  if (!elsewhere.empty())
    return Failure{fmt::format("{} is in tenant {}, not {}, and nothing crosses tenants", end,
                               elsewhere, tenant),
                   EACCES};
  return Failure{ffo::Quoted(end) +
                 " is no address, and no running container; `freeflow status` lists them"};
}

Party PartyAt(const api::Reply& state, const std::string& tenant, const Gid& address) {
  for (const records::Container& container : state.containers()) {
    const Addresses addresses = ffo::AddressesOf(container);
    if (container.tenant() == tenant && addresses.Has(address) && addresses.OtherThan(address))
      return {address, addresses.OtherThan(address)};
  }
  return address;
}

json Decide(const api::Reply& state, const std::string& name, const Gid& from, const Gid& to,
            Port port) {
  const records::Policy& policy = state.policy();
  const records::TenantPolicy* tenant = ffo::FindNamed(policy.tenants(), name);
  const Decision decision = ffo::RulesOf(policy, tenant)
                                .Decide(PartyAt(state, name, from), PartyAt(state, name, to), port);
  json step = {{"from", ffo::FormatAddress(from)},
               {"to", ffo::FormatAddress(to)},
               {"allowed", decision.allowed},
               {"rule", nullptr}};
  if (tenant != nullptr && decision.rule) {
    const records::Rule& rule = tenant->rules(static_cast<int>(*decision.rule));
    step["rule"] = *decision.rule + 1;
    step["reason"] =
        fmt::format("rule {}{}: {}", *decision.rule + 1,
                    rule.name().empty() ? "" : " (" + rule.name() + ")", ffo::Describe(rule));
  } else if (decision.allowed) {
    step["reason"] = "the tenant has no rules";
  } else {
    step["reason"] = tenant == nullptr ? "the policy has no such tenant"
                                       : "no rule matches, and the default is to deny";
  }
  return step;
}

// The policy's entry for the running container that has the address. None if none has it, and null
// if the policy does not name it.
std::optional<const records::ContainerPolicy*> EntryAt(const api::Reply& state,
                                                       const std::string& name, const Gid& address,
                                                       const std::string& said) {
  const records::TenantPolicy* tenant = ffo::FindNamed(state.policy().tenants(), name);
  for (const records::Container& container : state.containers()) {
    if (container.tenant() == name && ffo::AddressesOf(container).Has(address) &&
        (container.name() == said || ffo::ParseAddress(said)))
      return tenant == nullptr ? nullptr : ffo::FindNamed(tenant->containers(), container.name());
  }
  return std::nullopt;
}

// None unless one end is a container that may reach outside, and the other is no container.
std::optional<json> DecideOutside(const api::Reply& state, const std::string& tenant,
                                  const ExplainOptions& options, const Gid& from, const Gid& to) {
  const auto caller = EntryAt(state, tenant, from, options.from);
  const auto callee = EntryAt(state, tenant, to, options.to);
  const records::ContainerPolicy* entry = caller.value_or(callee.value_or(nullptr));
  if (!options.port || (caller && callee) || entry == nullptr) return std::nullopt;
  const OutsideAccess access = ffo::OutsideAccessOf(*entry);
  if (access.empty()) return std::nullopt;
  const bool allowed =
      caller ? access.AllowsCall(to, options.port) : access.AllowsCaller(from, *options.port);
  return json{
      {"from", ffo::FormatAddress(from)},
      {"to", ffo::FormatAddress(to)},
      {"allowed", allowed},
      {"rule", nullptr},
      {"reason", fmt::format("a host outside, {} the `{}` list of {}", allowed ? "in" : "not in",
                             caller ? "outbound" : "publish", entry->name())}};
}

// On Kubernetes, what the rules allow may still be stopped.
json JudgeAsPods(json step, const ffo::PodTable& pods, TenantId tenant, const Gid& from,
                 const Gid& to, Protocol protocol, Port port) {
  if (step["allowed"] == false) return step;
  std::string obstacle(
      FindIsolation(pods.ProfilesAt(tenant, from), pods.ProfilesAt(tenant, to), protocol, port));
  for (const Gid& end : {to, from}) {
    if (pods.ProfilesAt(tenant, end).empty())
      obstacle = ffo::FormatAddress(end) +
                 " is no pod with a NIC in this tenant, nor a Service with such a pod ready at "
                 "that --port";
  }
  if (!obstacle.empty()) step.update({{"allowed", false}, {"rule", nullptr}, {"reason", obstacle}});
  return step;
}

json JudgeDirections(const api::Reply& state, const std::string& tenant,
                     const ExplainOptions& options, const Gid& source, Gid destination) {
  ffo::PodTable pods;
  pods.Apply(state.update());
  const TenantId id = ffo::TenantIdOf(tenant);
  const Protocol protocol = options.datagram ? Protocol::kUdp : Protocol::kTcp;
  Port port = options.port;
  if (const auto backend =
          pods.FindBackend(id, source, {destination, port.value_or(0)}, protocol)) {
    destination = backend->address;
    port = backend->port;
  }
  const auto judge = [&](const Gid& from, const Gid& to) {
    const json step = Decide(state, tenant, from, to, port);
    return state.has_update() ? JudgeAsPods(step, pods, id, from, to, protocol, port) : step;
  };
  json directions = json::array({DecideOutside(state, tenant, options, source, destination)
                                     .value_or(judge(source, destination))});
  if (!options.datagram && !port) directions.push_back(judge(destination, source));
  return directions;
}

const char* Verdict(const json& judged) { return judged["allowed"] == true ? "allowed" : "denied"; }

}  // namespace

Result<int> Explain(const ExplainOptions& options, bool as_json) {
  const Result<api::Reply> state = FetchState(admin::HostFolder::FromEnvironment());
  if (!state) return state.error();
  const Result<std::string> tenant =
      options.tenant ? *options.tenant : GuessTenant(*state, options.from);
  if (!tenant) return tenant.error();
  RETURN_IF_ERROR(ffo::CheckName("tenant", *tenant));
  const Result<Addresses> from = Resolve(*state, *tenant, options.from);
  const Result<Addresses> to = from ? Resolve(*state, *tenant, options.to) : from;
  if (!to && to.error().code != EACCES) return to.error();

  json answer = {{"tenant", *tenant}, {"allowed", false}, {"directions", json::array()}};
  if (to) {
    const bool by_ipv6 = from->ipv6 && to->ipv6 && !(from->ipv4 && to->ipv4);
    const Gid source = by_ipv6 ? *from->ipv6 : from->Primary();
    const Gid destination = by_ipv6 ? *to->ipv6 : to->Primary();
    answer["directions"] = JudgeDirections(*state, *tenant, options, source, destination);
    answer["allowed"] = std::ranges::any_of(
        answer["directions"], [](const json& step) { return step["allowed"] == true; });
  }
  answer["reason"] = !to                ? to.error().message
                     : options.datagram ? "a datagram needs its own direction allowed"
                     : options.port
                         ? "an RDMA-CM connection needs the direction of the side that starts it"
                         : "a connection needs one direction allowed";
  if (!state->store_problem().empty())
    std::cerr << "warning: this is by the last policy that this host saw: "
              << state->store_problem() << '\n';
  if (as_json) {
    PrintJson(answer);
    return 0;
  }
  std::cout << fmt::format("{} in tenant {}: {}\n", Verdict(answer), *tenant,
                           Cell(answer["reason"]));
  for (const json& step : answer["directions"])
    std::cout << fmt::format("  {} -> {}  {:7}  {}\n", Cell(step["from"]), Cell(step["to"]),
                             Verdict(step), Cell(step["reason"]));
  return 0;
}

}  // namespace freeflow::cli
