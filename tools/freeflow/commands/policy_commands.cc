#include "tools/freeflow/commands/policy_commands.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <iostream>
#include <set>

#include "ffo/base/os/read_file.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/policy/reader.h"
#include "ffo/policy/writer.h"
#include "tools/freeflow/commands/guarantees.h"
#include "tools/freeflow/host/cluster_query.h"
#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {
namespace {

using Lines = std::vector<std::string>;

// An older backup stays whole until the new one is.
Result<> ReplaceFile(const std::string& name, const std::string& text) {
  std::error_code ignored;
  const std::filesystem::file_status before = std::filesystem::symlink_status(name, ignored);
  const bool in_place = exists(before) && !is_regular_file(before);
  const std::string draft = in_place ? name : fmt::format("{}.{}.new", name, getpid());
  const os::UniqueFd file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (in_place ? O_TRUNC : O_EXCL), 0666));
  if (file.get() >= 0 && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      (in_place || (fsync(file.get()) == 0 && rename(draft.c_str(), name.c_str()) == 0)))
    return {};
  Failure failure = os::SystemFailure("cannot write " + name);
  if (file && !in_place) unlink(draft.c_str());
  return failure;
}

template <typename List>
void Compare(std::string_view kind, const List& before, const List& after, Lines& changes) {
  for (const auto& item : after) {
    const auto* older = ffo::FindNamed(before, item.name());
    if (older == nullptr || older->SerializeAsString() != item.SerializeAsString())
      changes.push_back(
          fmt::format("{} {} {}", kind, item.name(), older == nullptr ? "added" : "changed"));
  }
  for (const auto& item : before) {
    if (ffo::FindNamed(after, item.name()) == nullptr)
      changes.push_back(fmt::format("{} {} removed", kind, item.name()));
  }
}

Lines Changes(const records::Policy& before, const records::Policy& after) {
  Lines changes;
  Compare("tenant", before.tenants(), after.tenants(), changes);
  Compare("host", before.hosts(), after.hosts(), changes);
  if (before.admits_unknown_tenants() != after.admits_unknown_tenants())
    changes.push_back(
        fmt::format("unknown tenants {}", after.admits_unknown_tenants() ? "allowed" : "denied"));
  return changes;
}

void WarnOfEffects(const records::Policy& policy, const api::Reply& state, Lines& warnings) {
  std::set<std::string> found;
  for (const records::Container& container : state.containers()) {
    const records::TenantPolicy* tenant = ffo::FindNamed(policy.tenants(), container.tenant());
    const auto holds = [&](const records::Subnet& subnet) {
      return ffo::PrefixOf(subnet).subnet().Contains(ffo::AddressesOf(container).Primary());
    };
    if (tenant == nullptr && !policy.admits_unknown_tenants())
      found.insert(fmt::format(
          "tenant {} is not in the file, so its running containers lose all RDMA traffic",
          container.tenant()));
    if (tenant != nullptr && container.own_network() && !tenant->subnets().empty() &&
        std::ranges::none_of(tenant->subnets(), holds))
      found.insert(fmt::format("running containers of tenant {} keep addresses outside its subnet",
                               container.tenant()));
  }
  for (const records::HostPolicy& host : policy.hosts()) {
    const auto is_it = [&](const api::HostState& known) {
      return known.host().name() == host.name();
    };
    if (!state.hosts().empty() && std::ranges::none_of(state.hosts(), is_it))
      found.insert(fmt::format("no host is named {} yet", host.name()));
  }
  warnings.insert(warnings.end(), found.begin(), found.end());
}

}  // namespace

Result<api::Reply> FetchState(const admin::HostFolder& folder) {
  api::Request request;
  request.mutable_get_policy();
  Result<api::Reply> state = AskOrchestrator(folder, request);
  if (!state) return state;
  request.mutable_describe();
  Result<api::Reply> rest = AskOrchestrator(folder, request);
  if (rest) state->MergeFrom(*rest);
  return rest ? state : rest;
}

Result<int> Apply(const std::string& file, bool dry_run, bool as_json) {
  const Result<std::string> text = os::ReadFile(file, ffo::kMaxPolicyFileBytes);
  if (!text) return text.error();
  Result<ffo::PolicyFile> read = ffo::ReadPolicy(file == "-" ? "stdin" : file, *text);
  if (!read) return Failure{"nothing was changed:\n" + read.error().message};
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  if (!dry_run) RETURN_IF_ERROR(EnsureDaemons(folder));
  Lines& warnings = read->warnings;
  Result<api::Reply> state = FetchState(folder);
  const bool alone = !state && dry_run && state.error().code == ENOENT;
  if (alone) state = api::Reply();
  if (!state) return state.error();
  if (alone)
    warnings.emplace_back("no orchestrator runs, so the file is compared with an empty policy");
  if (!state->store_problem().empty() && dry_run)
    warnings.push_back("it is compared with the last policy that was seen: " +
                       state->store_problem());
  WarnOfEffects(read->policy, *state, warnings);
  std::ranges::copy(WarnOfGuarantees(read->policy, folder), std::back_inserter(warnings));

  api::Request request;
  *request.mutable_apply() = read->policy;
  const Result<api::Reply> applied = dry_run ? api::Reply() : AskOrchestrator(folder, request);
  if (!applied && applied.error().code != 0)
    return Failure{"the policy may or may not have been stored, so apply it again: " +
                   applied.error().message};
  if (!applied) return applied.error();
  for (const api::HostState& host : applied->hosts()) {
    if (!host.has_policy())
      warnings.push_back(fmt::format(
          "the host {} has not confirmed the policy; it gets it when it is back in touch",
          host.host().name()));
  }
  const Lines changes = Changes(state->policy(), read->policy);
  if (as_json) {
    PrintJson({{"applied", !dry_run}, {"changes", changes}, {"warnings", warnings}});
    return 0;
  }
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << '\n';
  for (const std::string& change : changes.empty() ? Lines{"no change"} : changes)
    std::cout << change << (dry_run ? " (dry run)\n" : "\n");
  return 0;
}

Result<int> CompilePolicy() {
  const Result<std::string> text = os::ReadFile("-", ffo::kMaxPolicyFileBytes);
  const Result<ffo::PolicyFile> read = text ? ffo::ReadPolicy("policy", *text) : text.error();
  if (!read) return read.error();
  std::cout << read->policy.SerializeAsString();
  return 0;
}

Result<int> Export(const std::string& file, bool as_json) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  api::Request request;
  request.mutable_get_policy();
  const Result<api::Reply> reply = AskOrchestrator(folder, request);
  if (!reply) return reply.error();
  if (reply->policy_is_lost()) return Failure{ffo::kPolicyIsLost};
  const std::string text =
      as_json ? ffo::PolicyAsJson(reply->policy()) : ffo::PolicyAsYaml(reply->policy());
  if (file == "-" && !(std::cout << text << std::flush))
    return os::SystemFailure("cannot write the policy");
  if (file != "-") RETURN_IF_ERROR(ReplaceFile(file, text));
  if (reply->store_problem().empty()) return 0;
  return Failure{"that is the last policy that this host saw, and may be out of date: " +
                 reply->store_problem()};
}

}  // namespace freeflow::cli
