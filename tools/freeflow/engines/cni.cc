#include "tools/freeflow/engines/cni.h"

#include <fmt/format.h>

#include <iostream>
#include <sstream>

#include "ffo/base/names/names.h"
#include "ffo/base/os/read_file.h"
#include "tools/freeflow/engines/attachment.h"
#include "tools/freeflow/engines/namespaces.h"
#include "tools/freeflow/host/daemons.h"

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
using CniOutcome = Result<void, CniError>;

CniOutcome AsCniError(const Result<>& result) {
  if (result) return {};
  const auto& [message, code] = result.error();
  const bool passes = code == ENOENT || code == EAGAIN || code == ETIMEDOUT || code == ECONNRESET;
  return CniError{passes ? CniCode::kTryAgainLater : CniCode::kRefused, message};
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
  return {};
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
    RETURN_IF_ERROR(Survey(identity, network_namespace));
    if (!IsSkipped()) RETURN_IF_ERROR(Attach(identity, network_namespace));
    json result = configuration_["prevResult"];
    result["cniVersion"] = configuration_["cniVersion"];
    std::cout << result << '\n';
    return {};
  }

  CniOutcome Delete() const {
    RETURN_IF_ERROR(RequireVariables({"CNI_CONTAINERID", "CNI_IFNAME"}));
    return AsCniError(Attachment(host_, key_).Remove());
  }

  CniOutcome Check() const {
    NetworkIdentity identity;
    std::string network_namespace;
    RETURN_IF_ERROR(Survey(identity, network_namespace));
    if (IsSkipped()) return {};
    const Attachment attachment(host_, key_);
    const Result<json> record = attachment.Read();
    if (!record && record.error().code == ENOENT)
      return CniError{CniCode::kUnknownContainer, "the container has no virtual NIC; restart it"};
    if (!record) return AsCniError(record.error());
    Addresses recorded;
    for (const json& text : record->at("addresses"))
      recorded.Set(ffo::ParseAddress(text).value_or(Gid{}));
    if (recorded != identity.addresses || record->at("namespace") != network_namespace)
      return CniError{CniCode::kRefused,
                      "its virtual NIC has another address or namespace; restart the container"};
    return AsCniError(attachment.TellRouter());
  }

  CniOutcome Status() const {
    const Result<admin::Client> router = ConnectToRouter(host_);
    api::Request request;
    request.mutable_describe();
    const Result<api::Reply> state = router ? AskOrchestrator(host_, request) : router.error();
    const std::string problem = state ? state->store_problem() : state.error().message;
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
      if (CniOutcome removed = AsCniError(attachment.Remove()); first) first = std::move(removed);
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
    RETURN_IF_ERROR(RequireVariables({"CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"}));
    if (!configuration_.contains("prevResult"))
      return CniError{CniCode::kBadConfiguration,
                      "there is no prevResult; list this plugin after the one that sets addresses"};
    identity = {AddressesIn(configuration_["prevResult"]), key_.interface};
    if (identity.addresses == Addresses{} && !IsSkipped())
      return CniError{CniCode::kBadConfiguration, "the earlier plugins gave " +
                                                      ffo::Quoted(key_.interface) +
                                                      " no address; configure their `ipam`"};
    const Result<std::string> found = NamespaceIdentity(CniVariable("CNI_NETNS"));
    if (!found) return CniError{CniCode::kBadEnvironment, "CNI_NETNS: " + found.error().message};
    network_namespace = *found;
    return {};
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
    if (const Result<> checked = ffo::CheckName("tenant", tenant); !checked)
      return CniError{CniCode::kBadConfiguration, checked.error().message};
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
    return {};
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
  const Result<std::string> text = os::ReadFile("-", kMaxConfigurationBytes);
  // Copying a value is recursive, so what is nested too deeply is left out.
  const auto is_shallow = [](int depth, json::parse_event_t, json&) { return depth < 64; };
  const json configuration = text ? json::parse(*text, is_shallow, false) : json();
  const auto given = configuration.find("cniVersion");
  const std::string version = given != configuration.end() && given->is_string()
                                  ? given->get<std::string>()
                                  : std::string(kCniVersions.back());
  const CniOutcome served = text ? ServeCni(configuration, version)
                                 : CniError{CniCode::kInputOutput, text.error().message};
  if (served) return 0;
  const auto& [code, message] = served.error();
  const json reply = {
      {"cniVersion", version}, {"code", Raw(code)}, {"msg", "freeflow: " + message}};
  std::cout << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n';
  return 1;
}

}  // namespace freeflow::cli
