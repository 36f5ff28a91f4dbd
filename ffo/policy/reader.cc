#include "ffo/policy/reader.h"

#include <fmt/format.h>

#include <set>

#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/policy/datapath.h"
#include "ffo/policy/document.h"
#include "ffo/policy/units.h"

namespace freeflow::ffo {
namespace {

constexpr size_t kMaxTenants = 4096;
constexpr size_t kMaxRules = 1024;
constexpr size_t kMaxSubnetsInAList = 8192;
constexpr size_t kMaxContainers = 4096;
constexpr size_t kMaxOutsideEntries = 64;
constexpr uint64_t kLeastRate = 1000;
constexpr uint64_t kMaxWeight = 10'000;
constexpr uint64_t kMaxPerSecond = 1'000'000'000;

using Value = Document::Value;
using Handler = Document::Handler;
using Names = std::set<std::string>;

class Reader : public Document {
 public:
  using Document::Document;

  void Read(const Value& root, records::Policy& policy) {
    Names tenants;
    Names hosts;
    std::vector<Value> tenant_items;
    std::vector<Value> host_items;
    ReadMap(
        root, "the policy",
        {{"tenants", List(kMaxTenants,
                          [&](const Value& item) {
                            Read(tenant_items.emplace_back(item), *policy.add_tenants(), tenants);
                          })},
         {"hosts", List(kMaxHosts,
                        [&](const Value& item) {
                          Read(host_items.emplace_back(item), *policy.add_hosts(), hosts);
                        })},
         {"unknown_tenants",
          [&](const Value& value) { policy.set_admits_unknown_tenants(Allows(value)); }},
         {"version", Number(ParseCount, kPolicyFileVersion, kPolicyFileVersion, [](uint64_t) {})}},
        "tenants");
    for (int i = 0; const Value& item : tenant_items) {
      if (const auto voided = FindVoidedGuarantee(policy, policy.tenants(i++)))
        Complain(item, *voided);
    }
    for (int i = 0; const Value& item : host_items) {
      if (const auto voided = FindVoidedTerm(policy, policy.hosts(i++))) Complain(item, *voided);
    }
  }

 private:
  Handler Rate(const std::function<void(uint64_t)>& set) {
    return Number(ParseRate, kLeastRate, UINT64_MAX, set);
  }
  Handler PerSecond(const std::function<void(uint64_t)>& set) {
    return Number(ParsePerSecond, 1, kMaxPerSecond, set);
  }
  Handler Count(const std::function<void(uint64_t)>& set) {
    return Number(ParseCount, 0, UINT64_MAX, set);
  }

  Handler Name(const std::string& kind, std::string* name, Names& taken) {
    return [=, this, &taken](const Value& value) {
      const std::optional<std::string> text = ReadText(value);
      if (!text) return;
      *name = *text;
      if (const Result<> checked = CheckName(kind, *name); !checked)
        Complain(value, checked.error().message);
      if (!taken.insert(*name).second)
        Complain(value,
                 fmt::format("another {} is named {}; merge or rename them", kind, Quoted(*name)));
    };
  }

  template <typename Record>
  Handler Fastpath(Record& record) {
    return [&](const Value& value) { record.set_fastpath(ReadSwitch(value)); };
  }

  bool Allows(const Value& value) { return ReadChoice(value, {"allow", "deny"}) == 0; }

  std::optional<Prefix> ReadSubnet(const Value& value) {
    const std::optional<std::string> text = ReadText(value);
    if (!text) return std::nullopt;
    const std::optional<Prefix> prefix = Prefix::Parse(*text);
    if (!prefix) {
      Complain(value, fmt::format("{} {} is not a subnet; write it as 10.1.0.0/16 or fd00:1::/64",
                                  value.key, Quoted(*text)));
      return std::nullopt;
    }
    const Prefix whole{Subnet::AddressAt(prefix->subnet().first()), prefix->length};
    if (whole != *prefix)
      Complain(
          value,
          fmt::format("{} {} is not the start of its subnet; write {}, or {} alone for one address",
                      value.key, Quoted(*text), whole.Format(), FormatAddress(prefix->address)));
    return prefix;
  }

  void AddSubnet(const Value& value, records::TenantPolicy& tenant) {
    const std::optional<Prefix> prefix = ReadSubnet(value);
    if (!prefix) return;
    const Prefix second{Subnet::AddressAt(prefix->subnet().first() + 1), prefix->length};
    if (prefix->length > prefix->longest() - 2 || !second.SuitsAContainer())
      Complain(value,
               fmt::format("subnet {} has no addresses for containers; use one such as 10.1.0.0/16",
                           prefix->Format()));
    if (!tenant.subnets().empty() && PrefixOf(tenant.subnets(0)).longest() == prefix->longest())
      Complain(value, "a tenant has one subnet of IPv4 and one of IPv6 at most");
    *tenant.add_subnets() = RecordOf(*prefix);
  }

  void Read(const Value& value, records::Quota& quota) {
    if (value.node.IsNull()) return;
    ReadMap(value, "a quota",
            {{"qps", Count([&](uint64_t n) { quota.set_qps(n); })},
             {"cqs", Count([&](uint64_t n) { quota.set_cqs(n); })},
             {"regions", Count([&](uint64_t n) { quota.set_regions(n); })},
             {"memory",
              Number(ParseSize, 0, UINT64_MAX, [&](uint64_t n) { quota.set_memory_bytes(n); })},
             {"control_rate", PerSecond([&](uint64_t n) { quota.set_control_rate(n); })}});
  }

  template <typename Record>
  Handler Quota(Record& record) {
    return [&](const Value& value) {
      Read(value, *record.mutable_quota());
      if (record.quota().ByteSizeLong() == 0) record.clear_quota();
    };
  }

  // These two add keys to those of a map.
  template <typename Record>
  Fields WithLimit(Record& record, Fields fields) {
    fields.insert(fields.end(),
                  {{"rate", Rate([&](uint64_t n) { record.set_rate_bps(n); })},
                   {"request_rate", PerSecond([&](uint64_t n) { record.set_request_rate(n); })}});
    return fields;
  }

  template <typename Record>
  Fields WithTerms(Record& record, Fields fields) {
    const Handler priority = [&](const Value& given) {
      record.set_priority(
          ReadChoice(given, {kPriorityNames.begin(), kPriorityNames.end()}).value_or(0));
    };
    const Handler datapath = [&](const Value& given) {
      record.set_direct(ReadChoice(given, {"routed", "direct"}) == 1);
    };
    fields = WithLimit(record, std::move(fields));
    fields.insert(
        fields.end(),
        {{"min_rate", Rate([&](uint64_t n) { record.set_min_rate_bps(n); })},
         {"weight", Number(ParseCount, 1, kMaxWeight, [&](uint64_t n) { record.set_weight(n); })},
         {"ingress_rate", Rate([&](uint64_t n) { record.set_ingress_rate_bps(n); })},
         {"priority", priority},
         {"datapath", datapath}});
    return fields;
  }

  // `rate_bps` is 0 if there is no such rate.
  void CheckGuarantee(const Value& value, uint64_t min_rate_bps, uint64_t rate_bps,
                      std::string_view whose) {
    if (rate_bps == 0 || min_rate_bps <= rate_bps) return;
    Complain(value,
             fmt::format("min_rate {} is above {} rate of {}; lower the one or raise the other",
                         FormatRate(min_rate_bps), whose, FormatRate(rate_bps)));
  }

  static Result<uint64_t> ParsePerSecond(std::string_view text) {
    return ParseCount(text.substr(0, text.size() - (text.ends_with("/s") ? 2 : 0)));
  }

  // `any` leaves the field out.
  Handler End(const std::function<records::Subnet*()>& field) {
    return [=, this](const Value& given) {
      if (IsAny(given)) return;
      if (const std::optional<Prefix> prefix = ReadSubnet(given)) *field() = RecordOf(*prefix);
    };
  }

  // One, or a list.
  Handler Ends(const std::function<records::Subnet*()>& add) {
    return [=, this](const Value& given) {
      if (!given.node.IsSequence()) return End(add)(given);
      if (given.node.size() == 0)
        Complain(given,
                 fmt::format("`{}` is an empty list; write `any`, or remove the rule", given.key));
      ReadList(given, kMaxSubnetsInAList, [&](const Value& item) {
        if (const std::optional<Prefix> prefix = ReadSubnet(item)) *add() = RecordOf(*prefix);
      });
    };
  }

  // A bit for IPv4 and one for IPv6.
  static unsigned FamiliesOf(const google::protobuf::RepeatedPtrField<records::Subnet>& subnets) {
    unsigned families = subnets.empty() ? 3 : 0;
    for (const records::Subnet& subnet : subnets)
      families |= PrefixOf(subnet).address.IsIpv4() ? 1 : 2;
    return families;
  }

  Handler Ports(const std::function<records::Ports*()>& field) {
    return [=, this](const Value& given) {
      const std::optional<std::string> text = ReadText(given);
      if (!text || IsAny(given)) return;
      const Result<PortRange> range = ParsePorts(*text);
      if (!range) return Complain(given, "port " + Quoted(*text) + " " + range.error().message);
      field()->set_first(range->first);
      field()->set_last(range->last);
    };
  }

  static bool IsAny(const Value& value) {
    return strcasecmp(value.node.Scalar().c_str(), "any") == 0;
  }

  void Read(const Value& value, records::Rule& rule, Names& taken) {
    ReadMap(value, "a rule",
            {{"action", [&](const Value& action) { rule.set_allow(Allows(action)); }},
             {"from", Ends([&] { return rule.add_from(); })},
             {"to", Ends([&] { return rule.add_to(); })},
             {"port", Ports([&] { return rule.mutable_ports(); })},
             {"name", Name("rule", rule.mutable_name(), taken)}},
            "action");
    if ((FamiliesOf(rule.from()) & FamiliesOf(rule.to())) == 0)
      Complain(value, "this rule joins IPv4 to IPv6; write one for each");
  }

  void Read(const Value& value, records::Outbound& entry) {
    ReadMap(value, "an outbound entry",
            {{"to", End([&] { return entry.mutable_to(); })},
             {"port", Ports([&] { return entry.mutable_ports(); })}},
            "to");
  }

  void AddPublished(const Value& value, records::ContainerPolicy& container) {
    records::Published entry;
    ReadMap(value, "a published port",
            {{"port", Number(ParseCount, 1, UINT16_MAX, [&](uint64_t n) { entry.set_port(n); })},
             {"host_port",
              Number(ParseCount, 1, UINT16_MAX, [&](uint64_t n) { entry.set_host_port(n); })},
             {"from", End([&] { return entry.mutable_from(); })}},
            "port");
    if (entry.host_port() == 0) entry.set_host_port(entry.port());
    for (const records::Published& other : container.published()) {
      if (other.host_port() == entry.host_port() && other.port() != entry.port())
        Complain(value, fmt::format("host_port {} leads to port {} already; pick another",
                                    other.host_port(), other.port()));
    }
    *container.add_published() = entry;
  }

  void Read(const Value& value, records::ContainerPolicy& container, Names& taken) {
    ReadMap(
        value, "a container",
        WithTerms(
            container,
            {{"name", Name("container", container.mutable_name(), taken)},
             {"flow_rate", Rate([&](uint64_t n) { container.set_flow_rate_bps(n); })},
             {"flow_request_rate",
              PerSecond([&](uint64_t n) { container.set_flow_request_rate(n); })},
             {"quota", Quota(container)},
             {"outbound", List(kMaxOutsideEntries,
                               [&](const Value& item) { Read(item, *container.add_outbound()); })},
             {"publish",
              List(kMaxOutsideEntries, [&](const Value& item) { AddPublished(item, container); })},
             {"fastpath", Fastpath(container)}}),
        "name");
    CheckGuarantee(value, container.min_rate_bps(), container.rate_bps(), "its");
  }

  void Read(const Value& value, records::TenantPolicy& tenant, Names& taken) {
    Names rules;
    Names containers;
    const Handler add_subnet = [&](const Value& item) { AddSubnet(item, tenant); };
    const auto read_rules = [&](const Value& list) {
      ReadList(list, kMaxRules, [&](const Value& item) { Read(item, *tenant.add_rules(), rules); });
      if (tenant.rules().empty())
        Warn(list,
             "with no rules, the tenant's containers talk freely; to stop them, write `- {action: "
             "deny}`");
    };
    ReadMap(value, "a tenant",
            WithTerms(tenant, {{"name", Name("tenant", tenant.mutable_name(), taken)},
                               {"subnet",
                                [&](const Value& given) {
                                  given.node.IsSequence() ? ReadList(given, 2, add_subnet)
                                                          : add_subnet(given);
                                }},
                               {"quota", Quota(tenant)},
                               {"rules", read_rules},
                               {"containers", List(kMaxContainers,
                                                   [&](const Value& item) {
                                                     Read(item, *tenant.add_containers(),
                                                          containers);
                                                   })}}),
            "name");
    CheckGuarantee(value, tenant.min_rate_bps(), tenant.rate_bps(), "its");
    for (const records::ContainerPolicy& container : tenant.containers())
      CheckGuarantee(value, container.min_rate_bps(), tenant.rate_bps(), "the tenant's");
    if (const auto voided = FindVoidedTerm(tenant)) Complain(value, *voided);
  }

  void Read(const Value& value, records::HostPolicy& host, Names& taken) {
    ReadMap(value, "a host",
            WithLimit(host, {{"name", Name("host", host.mutable_name(), taken)},
                             {"fastpath", Fastpath(host)}}),
            "name");
  }
};

}  // namespace

Result<PolicyFile> ReadPolicy(const std::string& name, const std::string& text) {
  if (text.size() > kMaxPolicyFileBytes) return Failure{name + " is longer than 8 MiB, the limit"};
  Document document(name);
  const std::optional<Value> root =
      document.Load(text, "for a policy with no tenants, write `tenants: []`");
  if (!root) return document.outcome().error();
  return ReadPolicy(name, *root);
}

Result<PolicyFile> ReadPolicy(const std::string& name, const Document::Value& root) {
  Reader reader(name);
  PolicyFile file;
  reader.Read(root, file.policy);
  RETURN_IF_ERROR(reader.outcome());
  RETURN_IF_ERROR(CheckSize(file.policy));
  file.warnings = reader.warnings();
  return file;
}

}  // namespace freeflow::ffo
