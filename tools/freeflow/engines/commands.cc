#include "tools/freeflow/engines/commands.h"

#include <iostream>

#include "ffo/base/names/names.h"
#include "tools/freeflow/engines/attachment.h"
#include "tools/freeflow/engines/hook.h"
#include "tools/freeflow/host/cluster_query.h"
#include "tools/freeflow/host/installation.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

constexpr const char* kDeviceOfTheNetwork = "cni";
constexpr int kHookTimeoutSeconds = 90;

json HookWith(const std::vector<std::string>& flags) {
  json arguments = {"freeflow", "oci-hook",
                    "--dir=" + admin::HostFolder::FromEnvironment().path().string()};
  for (const std::string& flag : flags) arguments.push_back(flag);
  const std::string program = Installation::OfThisProgram().programs / "freeflow";
  return {{"path", program}, {"args", std::move(arguments)}, {"timeout", kHookTimeoutSeconds}};
}

json CdiDevice(const std::string& name, const std::string& flag,
               std::initializer_list<const char*> stages) {
  json hooks = json::array();
  for (const char* stage : stages) {
    hooks.push_back(HookWith({flag}));
    hooks.back()["hookName"] = stage;
  }
  return {{"name", name}, {"containerEdits", {{"hooks", std::move(hooks)}}}};
}

Result<int> PrintCdi(const std::vector<std::string>& tenants) {
  json devices = json::array({CdiDevice(kDeviceOfTheNetwork, "--required", {"createRuntime"})});
  for (const std::string& tenant : std::set(tenants.begin(), tenants.end())) {
    RETURN_IF_ERROR(ffo::CheckName("tenant", tenant));
    if (tenant == kDeviceOfTheNetwork || std::isalnum(tenant.back()) == 0)
      return Failure{"no device can be named for the tenant " + tenant + "; rename it"};
    devices.push_back(CdiDevice(tenant, "--tenant=" + tenant, {"createRuntime", "poststop"}));
  }
  PrintJson({{"cdiVersion", "0.5.0"}, {"kind", "freeflow/nic"}, {"devices", std::move(devices)}});
  return 0;
}

Result<int> PrintHook() {
  PrintJson({{"version", "1.0.0"},
             {"hook", HookWith({})},
             {"when", {{"always", true}}},
             {"stages", {"createRuntime"}}});
  return 0;
}

Result<int> PrintRuntimeSpec() {
  json spec = json::parse(std::cin, nullptr, false);
  if (!spec.is_object() || !spec.contains("ociVersion"))
    return Failure{"the standard input is not an OCI configuration; give it `ctr oci spec`"};
  // `ctr oci spec` allows 1,024 open files. Without a base spec, containers get the runtime's
  // limit.
  if (json& limits = spec["process"]["rlimits"]; limits.is_array())
    std::erase(limits.get_ref<json::array_t&>(),
               json{{"type", "RLIMIT_NOFILE"}, {"hard", 1024}, {"soft", 1024}});
  json& hooks = spec["hooks"]["createRuntime"];
  if (std::count(hooks.begin(), hooks.end(), HookWith({})) == 0) hooks.push_back(HookWith({}));
  PrintJson(spec);
  return 0;
}

Result<int> Detach(const std::string& tenant, const std::string& name) {
  const admin::HostFolder host = admin::HostFolder::FromEnvironment();
  RETURN_IF_ERROR(host.CheckIsNotOnKubernetes());
  for (auto& [attachment, record] : Attachment::All(host)) {
    if (record["tenant"] != tenant || record["name"] != name) continue;
    RETURN_IF_ERROR(attachment.Remove());
    std::cout << "The container has no NIC now, and its name and addresses are free.\n";
    return 0;
  }
  return Failure{"no engine has attached " + ffo::Quoted(name) + " of tenant " +
                 ffo::Quoted(tenant) + " on this host; see `freeflow status`"};
}

}  // namespace

void AddEngineCommands(CLI::App& app, Commands& commands) {
  struct EngineOptions {
    std::vector<std::string> tenants = {"default"};
    std::string tenant = "default";
    std::string name;
    HookOptions hook;
  };
  const auto options = std::make_shared<EngineOptions>();

  CLI::App* config = app.add_subcommand("config", "Print a file that a container engine needs")
                         ->require_subcommand(1);
  config->footer(
      "Examples:\n  freeflow config cdi --tenant blue >/etc/cdi/freeflow.json\n"
      "  freeflow config hook >/etc/containers/oci/hooks.d/freeflow.json\n"
      "  ctr oci spec | freeflow config runtime-spec >/etc/containerd/freeflow.json");
  CLI::App* cdi =
      config->add_subcommand("cdi", "The devices freeflow/nic=cni and freeflow/nic=TENANT");
  cdi->add_option("--tenant", options->tenants, "Each gets a device; by default, `default`")
      ->type_name("NAME");
  commands[cdi] = [options] { return PrintCdi(options->tenants); };
  commands[config->add_subcommand("hook", "The OCI hook, for Podman and CRI-O")] = PrintHook;
  commands[config->add_subcommand(
      "runtime-spec", "The standard input with that hook, for containerd's base_runtime_spec")] =
      PrintRuntimeSpec;

  CLI::App* detach =
      app.add_subcommand("detach", "Free the NIC of a container that its engine has lost track of");
  detach->add_option("name", options->name, "The container")->type_name("NAME")->required();
  detach->add_option("--tenant", options->tenant, "Its tenant")
      ->type_name("NAME")
      ->capture_default_str();
  commands[detach] = [options] { return Detach(options->tenant, options->name); };

  CLI::App* hook = app.add_subcommand("oci-hook", "For OCI runtimes alone")->group("");
  hook->add_option("--tenant", options->hook.tenant, "For a container that CNI has given no NIC");
  hook->add_flag("--required", options->hook.required, "Fail for such a container");
  hook->add_option("--dir", options->hook.folder, "In place of FREEFLOW_DIR");
  hook->add_option("--pod", options->hook.pod, "From Kubernetes' node agent");
  commands[hook] = [options] { return RunHook(options->hook); };
}

}  // namespace freeflow::cli
