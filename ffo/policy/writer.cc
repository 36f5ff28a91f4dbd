#include "ffo/policy/writer.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "ffo/policy/reader.h"
#include "ffo/policy/units.h"

namespace freeflow::ffo {
namespace {

using Tree = nlohmann::ordered_json;

const char* Action(bool allow) { return allow ? "allow" : "deny"; }
std::string End(bool given, const records::Subnet& subnet) {
  return given ? PrefixOf(subnet).Format() : "any";
}

Tree Ends(const google::protobuf::RepeatedPtrField<records::Subnet>& subnets) {
  Tree list = Tree::array();
  for (const records::Subnet& subnet : subnets) list.push_back(PrefixOf(subnet).Format());
  if (list.empty()) return "any";
  return list.size() == 1 ? list[0] : list;
}

std::string InBrief(const google::protobuf::RepeatedPtrField<records::Subnet>& subnets) {
  constexpr int kShown = 4;
  std::string text;
  for (int i = 0; i < std::min(subnets.size(), kShown); ++i)
    text += (i == 0 ? "" : ", ") + PrefixOf(subnets[i]).Format();
  if (subnets.size() > kShown) text += " and " + std::to_string(subnets.size() - kShown) + " more";
  return subnets.empty() ? "any" : text;
}

std::string Text(const records::Ports& ports) {
  return std::to_string(ports.first()) +
         (ports.first() == ports.last() ? "" : "-" + std::to_string(ports.last()));
}

void AddOutside(Tree& owner, const records::ContainerPolicy& container) {
  for (const records::Outbound& entry : container.outbound()) {
    owner["outbound"].push_back({{"to", End(entry.has_to(), entry.to())},
                                 {"port", entry.has_ports() ? Text(entry.ports()) : "any"}});
  }
  for (const records::Published& entry : container.published()) {
    owner["publish"].push_back({{"port", entry.port()},
                                {"host_port", entry.host_port()},
                                {"from", End(entry.has_from(), entry.from())}});
  }
}

void AddQuota(Tree& owner, const records::Quota& quota) {
  if (quota.has_qps()) owner["quota"]["qps"] = quota.qps();
  if (quota.has_cqs()) owner["quota"]["cqs"] = quota.cqs();
  if (quota.has_regions()) owner["quota"]["regions"] = quota.regions();
  if (quota.has_memory_bytes()) owner["quota"]["memory"] = FormatSize(quota.memory_bytes());
  if (quota.has_control_rate()) owner["quota"]["control_rate"] = quota.control_rate();
}

void AddLimit(Tree& owner, const auto& record) {
  if (record.has_rate_bps()) owner["rate"] = FormatRate(record.rate_bps());
  if (record.has_request_rate()) owner["request_rate"] = record.request_rate();
}

void AddTerms(Tree& owner, const auto& record) {
  AddLimit(owner, record);
  if (record.has_min_rate_bps()) owner["min_rate"] = FormatRate(record.min_rate_bps());
  if (record.has_ingress_rate_bps()) owner["ingress_rate"] = FormatRate(record.ingress_rate_bps());
  if (record.has_weight()) owner["weight"] = record.weight();
  if (record.has_priority()) owner["priority"] = kPriorityNames.at(record.priority());
  if (record.has_direct()) owner["datapath"] = record.direct() ? "direct" : "routed";
}

Tree TreeOf(const records::Rule& rule) {
  Tree tree = {
      {"action", Action(rule.allow())}, {"from", Ends(rule.from())}, {"to", Ends(rule.to())}};
  if (rule.has_ports()) tree["port"] = Text(rule.ports());
  if (!rule.name().empty()) tree["name"] = rule.name();
  return tree;
}

Tree TreeOf(const records::ContainerPolicy& container) {
  Tree tree = {{"name", container.name()}};
  AddTerms(tree, container);
  if (container.has_flow_rate_bps()) tree["flow_rate"] = FormatRate(container.flow_rate_bps());
  if (container.has_flow_request_rate()) tree["flow_request_rate"] = container.flow_request_rate();
  if (container.has_fastpath()) tree["fastpath"] = container.fastpath();
  AddQuota(tree, container.quota());
  AddOutside(tree, container);
  return tree;
}

Tree TreeOf(const records::TenantPolicy& tenant) {
  Tree tree = {{"name", tenant.name()}};
  for (const records::Subnet& subnet : tenant.subnets())
    tree["subnet"].push_back(PrefixOf(subnet).Format());
  if (tenant.subnets_size() == 1) tree["subnet"] = Tree(tree["subnet"][0]);
  AddTerms(tree, tenant);
  AddQuota(tree, tenant.quota());
  for (const records::Rule& rule : tenant.rules()) tree["rules"].push_back(TreeOf(rule));
  for (const records::ContainerPolicy& container : tenant.containers())
    tree["containers"].push_back(TreeOf(container));
  return tree;
}

Tree TreeOf(const records::Policy& policy) {
  Tree tree = {{"version", kPolicyFileVersion},
               {"unknown_tenants", Action(policy.admits_unknown_tenants())},
               {"tenants", Tree::array()}};
  for (const records::TenantPolicy& tenant : policy.tenants())
    tree["tenants"].push_back(TreeOf(tenant));
  for (const records::HostPolicy& host : policy.hosts()) {
    tree["hosts"].push_back({{"name", host.name()}});
    AddLimit(tree["hosts"].back(), host);
    if (host.has_fastpath()) tree["hosts"].back()["fastpath"] = host.fastpath();
  }
  return tree;
}

// What holds only plain values goes on one line.
void Emit(YAML::Emitter& out, const Tree& tree, bool is_root = false) {
  if (tree.is_primitive()) {
    out << (tree.is_string() ? tree.get<std::string>() : tree.dump());
    return;
  }
  if (!is_root && std::ranges::all_of(tree, &Tree::is_primitive)) out << YAML::Flow;
  out << (tree.is_array() ? YAML::BeginSeq : YAML::BeginMap);
  for (const auto& [key, value] : tree.items()) {
    if (tree.is_object()) out << key;
    Emit(out, value);
  }
  out << (tree.is_array() ? YAML::EndSeq : YAML::EndMap);
}

}  // namespace

std::string PolicyAsYaml(const records::Policy& policy) {
  YAML::Emitter out;
  Emit(out, TreeOf(policy), /*is_root=*/true);
  return std::string(out.c_str()) + '\n';
}

std::string PolicyAsJson(const records::Policy& policy) { return TreeOf(policy).dump(2) + '\n'; }

std::string Describe(const records::Rule& rule) {
  return Action(rule.allow()) + (" from " + InBrief(rule.from())) + " to " + InBrief(rule.to()) +
         (rule.has_ports() ? " port " + Text(rule.ports()) : "");
}

}  // namespace freeflow::ffo
