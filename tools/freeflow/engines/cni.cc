#include "tools/freeflow/engines/cni.h"

#include <fmt/format.h>

#include <iostream>
#include <sstream>

#include "ffo/names.h"
#include "ffr/os/read_file.h"
#include "tools/freeflow/daemons.h"
#include "tools/freeflow/engines/attachment.h"
#include "tools/freeflow/engines/namespaces.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

constexpr std::array<std::string_view, 5> kCniVersions = {"0.3.0", "0.3.1", "0.4.0", "1.0.0",
                                                          "1.1.0"};
constexpr size_t kMaxConfigurationBytes = size_t{4} << 20;

// Those below 100 are the specification's.
enum class CniCode : uint8_t {
  kIncompatibleVersion = 1,
  kUnknownContainer = 3,
  kBadEnvironment = 4,
  kInputOutput = 5,
  kUndecodable = 6,
  kBadConfiguration = 7,
  kTryAgainLater = 11,
  kNotAvailable = 50,
  kRefused = 100,
};

struct CniError {
  CniCode code;
  std::string message;
};
using CniOutcome = std::optional<CniError>;

CniOutcome AsCniError(const os::MaybeFailure& failure) {
  if (!failure) return std::nullopt;
  const bool passes = failure->error == ENOENT || failure->error == EAGAIN ||
                      failure->error == ETIMEDOUT || failure->error == ECONNRESET;
  return CniError{passes ? CniCode::kTryAgainLater : CniCode::kRefused, failure->message};
}

std::string CniVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// CNI_ARGS is such as "A=1;B=2".
std::string CniArgument(const std::string& key) {
  std::istringstream arguments(CniVariable("CNI_ARGS"));
  for (std::string pair; std::getline(arguments, pair, ';');) {
    if (pair.starts_with(key + '=')) return pair.substr(key.size() + 1);
  }
  return "";
}

CniOutcome RequireVariables(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (CniVariable(name).empty())
      return CniError{CniCode::kBadEnvironment, fmt::format("{} is not set", name)};
  }
  return std::nullopt;
}

// A value of the wrong type in the configuration throws.
class CniCall {
 public:
  explicit CniCall(json configuration)
      : configuration_(std::move(configuration)),
        host_(configuration_.contains("dir")
                  ? admin::HostFolder::At(configuration_["dir"].get<std::string>())
                  : admin::HostFolder::FromEnvironment()),
        key_{CniVariable("CNI_CONTAINERID"), configuration_.at("name"), CniVariable("CNI_IFNAME")} {
  }

  CniOutcome Add() const {
    NetworkIdentity identity;
    std::string network_namespace;
    if (CniOutcome error = Survey(identity, network_namespace)) return error;
    if (CniOutcome error = IsSkipped() ? std::nullopt : Attach(identity, network_namespace))
      return error;
    json result = configuration_["prevResult"];
    result["cniVersion"] = configuration_["cniVersion"];
    std::cout << result << '\n';
    return std::nullopt;
  }

  CniOutcome Delete() const {
    if (CniOutcome error = RequireVariables({"CNI_CONTAINERID", "CNI_IFNAME"})) return error;
    return AsCniError(Attachment(host_, key_).Remove());
  }

  CniOutcome Check() const {
    NetworkIdentity identity;
    std::string network_namespace;
    if (CniOutcome error = Survey(identity, network_namespace); error || IsSkipped()) return error;
    const Attachment attachment(host_, key_);
    const os::Result<json> record = attachment.Read();
    if (!record && record.failure().error == ENOENT)
      return CniError{CniCode::kUnknownContainer, "the container has no virtual NIC; restart it"};
    if (!record) return AsCniError(record.failure());
    Addresses recorded;
    for (const json& text : record->at("addresses"))
      recorded.Set(ffo::ParseAddress(text).value_or(Gid{}));
    if (recorded != identity.addresses || record->at("namespace") != network_namespace)
      return CniError{CniCode::kRefused,
                      "its virtual NIC has another address or namespace; restart the container"};
    return AsCniError(attachment.TellRouter());
  }

  CniOutcome Status() const {
    const os::Result<admin::Client> router = ConnectToRouter(host_);
    api::Request request;
    request.mutable_describe();
    const os::Result<api::Reply> state =
        router ? AskOrchestrator(host_, request) : router.failure();
    const std::string problem = state ? state->store_problem() : state.failure().message;
    return problem.empty() ? CniOutcome() : CniError{CniCode::kNotAvailable, problem};
  }

  // It removes all that it can, and reports the first that it cannot.
  CniOutcome CollectGarbage() const {
    const json& valid = configuration_.at("cni.dev/valid-attachments");
    CniOutcome first;
    for (auto& [attachment, record] : Attachment::All(host_)) {
      const auto is_this = [&record = record](const json& entry) {
        return entry.at("containerID") == record["container"] &&
               entry.at("ifname") == record["interface"];
      };
      if (record["network"] != key_.network || std::any_of(valid.begin(), valid.end(), is_this))
        continue;
      if (CniOutcome error = AsCniError(attachment.Remove()); !first) first = std::move(error);
    }
    return first;
  }

 private:
  bool IsKubernetes() const { return configuration_.value("kubernetes", false); }

  bool IsSkipped() const {
    const auto skipped =
        configuration_.value("skipNamespaces", std::vector<std::string>{"kube-system"});
    return IsKubernetes() && std::ranges::count(skipped, CniArgument("K8S_POD_NAMESPACE")) != 0;
  }

  CniOutcome Survey(NetworkIdentity& identity, std::string& network_namespace) const {
    if (CniOutcome error = RequireVariables({"CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"}))
      return error;
    if (!configuration_.contains("prevResult"))
      return CniError{CniCode::kBadConfiguration,
                      "there is no prevResult; list this plugin after the one that sets addresses"};
    identity = {AddressesIn(configuration_["prevResult"]), key_.interface};
    if (identity.addresses == Addresses{} && !IsSkipped())
      return CniError{CniCode::kBadConfiguration, "the earlier plugins gave " +
                                                      ffo::Quoted(key_.interface) +
                                                      " no address; configure their `ipam`"};
    const os::Result<std::string> found = NamespaceIdentity(CniVariable("CNI_NETNS"));
    if (!found) return CniError{CniCode::kBadEnvironment, "CNI_NETNS: " + found.failure().message};
    network_namespace = *found;
    return std::nullopt;
  }

  // The first of each family.
  Addresses AddressesIn(const json& result) const {
    Addresses addresses;
    const json interfaces = result.value("interfaces", json::array());
    for (const json& entry : result.value("ips", json::array())) {
      const auto index = static_cast<size_t>(entry.value("interface", -1));
      if (index < interfaces.size() && (interfaces.at(index).value("name", "") != key_.interface ||
                                        interfaces.at(index).value("sandbox", "").empty()))
        continue;
      const std::optional<ffo::Prefix> prefix = ffo::Prefix::Parse(entry.at("address"));
      if (prefix && ffo::Prefix{prefix->address, 32}.SuitsAContainer() &&
          !(prefix->address.IsIpv4() ? addresses.ipv4 : addresses.ipv6))
        addresses.Set(prefix->address);
    }
    return addresses;
  }

  CniOutcome Attach(const NetworkIdentity& identity, const std::string& network_namespace) const {
    const std::string tenant = configuration_.value(
        "tenant", IsKubernetes() ? CniArgument("K8S_POD_NAMESPACE") : "default");
    if (const os::MaybeFailure failure = ffo::CheckName("tenant", tenant))
      return CniError{CniCode::kBadConfiguration, failure->message};
    const Attachment attachment(host_, key_);
    for (auto& [other, record] : Attachment::All(host_)) {
      if (record["namespace"] == network_namespace && record.contains("network") &&
          other.folder() != attachment.folder())
        return CniError{CniCode::kRefused,
                        "the container has a virtual NIC already; list this plugin in only one of "
                        "its networks"};
    }
    // Podman gives a container's name this way too.
    const std::string name = CniArgument("K8S_POD_NAME");
    return AsCniError(attachment.Make(tenant,
                                      FitName(name.empty() ? key_.container.substr(0, 12) : name),
                                      identity, network_namespace));
  }

  json configuration_;
  admin::HostFolder host_;
  Attachment::Key key_;
};

CniOutcome ServeCni(const json& configuration, const std::string& version) {
  struct Verb {
    std::string_view name;
    std::string_view since;
    CniOutcome (CniCall::*carry_out)() const;
  };
  constexpr std::array<Verb, 5> kVerbs = {{{"ADD", "0.3.0", &CniCall::Add},
                                           {"DEL", "0.3.0", &CniCall::Delete},
                                           {"CHECK", "0.4.0", &CniCall::Check},
                                           {"STATUS", "1.1.0", &CniCall::Status},
                                           {"GC", "1.1.0", &CniCall::CollectGarbage}}};
  const std::string command = CniVariable("CNI_COMMAND");
  if (command == "VERSION") {
    std::cout << json{{"cniVersion", version}, {"supportedVersions", kCniVersions}} << '\n';
    return std::nullopt;
  }
  const auto* verb = std::ranges::find(kVerbs, command, &Verb::name);
  if (verb == kVerbs.end())
    return CniError{CniCode::kBadEnvironment, "unknown CNI_COMMAND " + ffo::Quoted(command)};
  if (!configuration.is_object())
    return CniError{CniCode::kUndecodable, "the configuration is not a JSON object of up to 4 MiB"};
  if (!configuration.contains("cniVersion") || version < verb->since ||
      std::ranges::count(kCniVersions, version) == 0)
    return CniError{CniCode::kIncompatibleVersion,
                    fmt::format("{} needs a cniVersion from {} to {}", command, verb->since,
                                kCniVersions.back())};
  try {
    return (CniCall(configuration).*verb->carry_out)();
  } catch (const json::exception& error) {
    return CniError{CniCode::kBadConfiguration,
                    fmt::format("a key is missing or has the wrong type: {}", error.what())};
  }
}

}  // namespace

int RunAsCniPlugin() {
  const os::Result<std::string> text = os::ReadFile("-", kMaxConfigurationBytes);
  // Copying a value is recursive, so what is nested too deeply is left out.
  const auto is_shallow = [](int depth, json::parse_event_t, json&) { return depth < 64; };
  const json configuration = text ? json::parse(*text, is_shallow, false) : json();
  const auto given = configuration.find("cniVersion");
  const std::string version = given != configuration.end() && given->is_string()
                                  ? given->get<std::string>()
                                  : std::string(kCniVersions.back());
  const CniOutcome error = text ? ServeCni(configuration, version)
                                : CniError{CniCode::kInputOutput, text.failure().message};
  if (!error) return 0;
  const json reply = {
      {"cniVersion", version}, {"code", Raw(error->code)}, {"msg", "freeflow: " + error->message}};
  std::cout << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n';
  return 1;
}

}  // namespace freeflow::cli
