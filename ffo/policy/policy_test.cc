#include <gtest/gtest.h>

#include <regex>

#include "ffo/policy/reader.h"
#include "ffo/policy/units.h"
#include "ffo/policy/writer.h"

namespace freeflow::ffo {
namespace {

constexpr const char* kClean = R"(tenants:
  - name: blue
    subnet: 10.1.0.0/16          # tenants may overlap
    rate: 10Gbit
    weight: 2
    quota: {qps: 1024, memory: 8GiB}
    rules:
      - {action: allow, from: 10.1.1.0/24, to: 10.1.2.0/24}
    containers:
      - {name: trainer, rate: 2Gbit, flow_rate: 500Mbit, priority: high}
)";

std::string With(const std::string& old, const std::string& replacement) {
  std::string text = kClean;
  return text.replace(text.find(old), old.size(), replacement);
}

std::string Meaning(const std::string& text) {
  const Result<PolicyFile> file = ReadPolicy("p", text);
  return file ? PolicyAsYaml(file->policy) : file.error().message;
}

TEST(PolicyFile, GivesEachKeyItsValue) {
  const records::Policy policy = ReadPolicy("p", kClean)->policy;
  const records::TenantPolicy& blue = policy.tenants(0);
  EXPECT_FALSE(policy.admits_unknown_tenants());
  EXPECT_EQ(PrefixOf(blue.subnets(0)).Format(), "10.1.0.0/16");
  EXPECT_EQ(blue.rate_bps(), 10'000'000'000);
  EXPECT_EQ(blue.weight(), 2);
  EXPECT_EQ(blue.quota().qps(), 1024);
  EXPECT_EQ(blue.quota().memory_bytes(), uint64_t{8} << 30);
  EXPECT_EQ(Describe(blue.rules(0)), "allow from 10.1.1.0/24 to 10.1.2.0/24");
  EXPECT_EQ(blue.containers(0).flow_rate_bps(), 500'000'000);
  EXPECT_EQ(blue.containers(0).priority(), 2);
}

TEST(PolicyFile, TakesAListAtEitherEndOfARule) {
  const std::string text = With("10.1.1.0/24", "[10.1.1.5, 10.1.3.0/24, fd00::1]");
  const records::Policy policy = ReadPolicy("p", Meaning(text))->policy;
  EXPECT_EQ(Describe(policy.tenants(0).rules(0)),
            "allow from 10.1.1.5/32, 10.1.3.0/24, fd00::1/128 to 10.1.2.0/24");
  const Rules rules = RulesOf(policy, &policy.tenants(0));
  EXPECT_TRUE(rules.Allows(*ParseAddress("10.1.3.9"), *ParseAddress("10.1.2.1")));
  EXPECT_FALSE(rules.Allows(*ParseAddress("10.1.1.6"), *ParseAddress("10.1.2.1")));
  EXPECT_EQ(Meaning(With("10.1.1.0/24", "[]")),
            "p:8: `from` is an empty list; write `any`, or remove the rule");
  EXPECT_EQ(Meaning(With("10.1.1.0/24", "[fd00::1, fd00::2]")),
            "p:8: this rule joins IPv4 to IPv6; write one for each");
}

TEST(PolicyFile, GivesEachTermOfSchedulingItsValue) {
  const records::Policy policy = ReadPolicy("p", R"(
hosts: [{name: h, rate: 1Mbit, request_rate: 2/s}]
tenants:
  - {name: t, request_rate: 3, min_rate: 4Mbit, priority: low, containers: [
      {name: c, request_rate: 5, flow_request_rate: 6/s, min_rate: 7Mbit, weight: 8}]}
)")
                                     ->policy;
  for (const records::Policy& read : {policy, ReadPolicy("p", PolicyAsYaml(policy))->policy}) {
    const records::TenantPolicy& tenant = read.tenants(0);
    const auto& container = tenant.containers(0);
    EXPECT_EQ((std::vector<uint64_t>{read.hosts(0).rate_bps(), read.hosts(0).request_rate(),
                                     tenant.request_rate(), tenant.min_rate_bps(),
                                     container.request_rate(), container.flow_request_rate(),
                                     container.min_rate_bps(), container.weight()}),
              (std::vector<uint64_t>{1'000'000, 2, 3, 4'000'000, 5, 6, 7'000'000, 8}));
    EXPECT_TRUE(tenant.has_priority() && tenant.priority() == 0);
  }
}

TEST(PolicyFile, MeansTheSameHoweverItWasTypedOrSaved) {
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string(kClean)) utf16 += {c, '\0'};
  const std::string json = PolicyAsJson(ReadPolicy("p", kClean)->policy);
  for (const std::string& text :
       {"\xef\xbb\xbf" + std::string(kClean), std::regex_replace(kClean, std::regex("\n"), "\r\n"),
        std::regex_replace(kClean, std::regex("\n"), "\r"), utf16,
        "---\n" + std::string(kClean) + "---\n", json,
        std::regex_replace(json, std::regex("  "), "\t"),
        std::regex_replace(json, std::regex("\\s"), ""), With("allow", "Allow"),
        With("weight: ", "weight:\u00a0"), With("1024", "\"1024\""), With("1024", "1024.0")})
    EXPECT_EQ(Meaning(text), Meaning(kClean)) << text;
}

TEST(Units, EverySpellingGivesTheSameNumber) {
  for (const char* rate : {"10Gbit", "10 Gbps", "10gbit/s", "10gbps", "10 Gb/s", "10000 Mbit/sec",
                           "10\u00a0GBit", "1.25GB/s", "0.01Tbit"})
    EXPECT_EQ(*ParseRate(rate), 10'000'000'000) << rate;
  for (const char* size : {"8GiB", "8 gib", "8Gi", "8192MiB", "8589934592", "8589934592 bytes"})
    EXPECT_EQ(*ParseSize(size), uint64_t{8} << 30) << size;
  EXPECT_EQ(*ParseSize("1.5 GB"), 1'500'000'000);
}

TEST(Units, ATimeNeedsItsUnit) {
  for (const char* time :
       {"1500ns", "1.5us", "1.5 \u00b5s", "0.0015ms", "0.0000015 s", "1500000ps"})
    EXPECT_EQ(*ParseDuration(time), 1'500'000) << time;
  EXPECT_EQ(*ParseDuration("0"), 0);
  for (const char* bad : {"1", "1m", "1ks", "1min", "-1ms", "1,5ms", "ms", "9999999s"})
    EXPECT_FALSE(ParseDuration(bad)) << bad;
}

TEST(Units, APortIsOneNumberOrARange) {
  EXPECT_EQ(*ParsePorts("7471"), (PortRange{7471, 7471}));
  for (const char* range : {"7000-7100", "7000 - 7100", "7000\u20137100", "7000:7100"})
    EXPECT_EQ(*ParsePorts(range), (PortRange{7000, 7100})) << range;
  for (const char* bad : {"0", "65536", "-1", "1-", "2-1", "1-2-3", "1,2", "1 2", "http", ""})
    EXPECT_FALSE(ParsePorts(bad)) << bad;
}

TEST(Units, WhatCouldMeanTwoThingsIsRefused) {
  for (const char* rate : {"10", "10G", "10Gb", "10GB", "10GBps", "10GBPS", "10gb/s", "1,5Gbit",
                           "-1Gbit", "1.2.3Gbit", "99999999Pbit", ""})
    EXPECT_FALSE(ParseRate(rate)) << rate;
  for (const char* size : {"8", "8G", "8Gb", "8gb", "8Gbit", "GiB"})
    EXPECT_FALSE(ParseSize(size)) << size;
  for (const char* count : {"1k", "1,024", "1.000", "1.5", "0x10", "-1"})
    EXPECT_FALSE(ParseCount(count)) << count;
}

TEST(PolicyFile, EachFaultIsNamedWithItsLine) {
  for (const auto& [text, complaint] : std::vector<std::pair<std::string, std::string>>{
           {With("weight", "wieght"), "p:5: unknown key \"wieght\""},
           {With("qps", "qp"), "p:6: unknown key \"qp\""},
           {With("0.0/16", "0.0/33"), "p:3: subnet \"10.1.0.0/33\" is not a subnet"},
           {With("1.0/24", "1.5/24"), "p:8: from \"10.1.1.5/24\" is not the start"},
           {With("10.1.0.0/16", "224.0.0.0/8"), "p:3: subnet 224.0.0.0/8 has no addresses"},
           {With("10.1.2.0/24", "\"fd00::/64\""), "p:8: this rule joins"},
           {With("allow,", "allow, port: 9-1,"), "p:8: port \"9-1\" is not"},
           {With("priority: high", "publish: [{port: 1}, {port: 2, host_port: 1}]"),
            "p:10: host_port 1 leads to port 1 already"},
           {With("priority: high", "publish: [{port: 65536}]"),
            "p:10: port \"65536\" is too large"},
           {With("priority: high", "outbound: [{port: 1}]"), "p:10: an outbound entry needs `to`"},
           {With("10Gbit", "10G"), "p:4: rate \"10G\" is ambiguous"},
           {With("10Gbit", ""), "p:4: `rate` needs one value"},
           {With("weight: 2", "rate: 1Gbit"), "p:5: `rate` is given twice"},
           {With("weight: 2", "weight: 0"), "p:5: weight \"0\" is too small"},
           {With("weight: 2", "min_rate: 11Gbit"), "p:2: min_rate 11Gbit is above its rate"},
           {With("priority: high", "min_rate: 3Gbit"), "p:10: min_rate 3Gbit is above its rate"},
           {With("rate: 2Gbit", "min_rate: 11Gbit"), "p:2: min_rate 11Gbit is above the tenant's"},
           {With("weight: 2", "request_rate: 0"), "p:5: request_rate \"0\" is too small"},
           {With("action: allow, ", ""), "p:8: a rule needs `action`"},
           {With("blue", "../blue"), "p:2: bad tenant name"},
           {With("high}", "high"), "p:11: this is not YAML"},
           {kClean + std::string("  - name: blue\n"), "p:11: another tenant"},
           {kClean + std::string("---\ntenants: []\n"), "p:12: a second document"},
           {kClean + std::string("version: 2\n"), "p:11: version \"2\" is too large"},
           {"# nothing\n", "p:1: the file is empty"},
           {",", "p:1: "},
           {std::string(100'000, '['), "p:1: "}})
    EXPECT_EQ(Meaning(text).substr(0, complaint.size()), complaint) << Meaning(text);
}

TEST(PolicyFile, AliasesCannotMakeItEndless) {
  std::string text = "tenants:\n- {name: t, rules: &r [&a {action: deny}";
  for (int i = 0; i < 1000; ++i) text += ", *a";
  text += "]}\n";
  for (int i = 0; i < 4000; ++i) text += "- {name: t" + std::to_string(i) + ", rules: *r}\n";
  EXPECT_NE(Meaning(text).find("items in all"), std::string::npos);
}

TEST(PolicyFile, WhatIsWrittenReadsBackTheSame) {
  const Result<PolicyFile> file = ReadPolicy("p", kClean + std::string(R"(
  - name: "null"
    subnet: [10.2.0.0/24, "fd00:2::/64"]
    rate: 1001bit
    quota: {cqs: 0, regions: 3, memory: 5B, control_rate: 100/s}
    rules: [{action: deny, from: "::/0", name: "007"}, {action: allow, to: "fd00:2::1", port: 1-9}]
    containers:
      - {name: a, fastpath: off, quota: {qps: 1}, priority: low}
      - name: b
        outbound: [{to: any}, {to: 192.0.2.0/24, port: 7471}]
        publish: [{port: 1}, {port: 1, host_port: 2, from: 192.0.2.9}]
hosts: [{name: 192.0.2.1, fastpath: on}]
unknown_tenants: allow)"));
  ASSERT_TRUE(file) << file.error().message;
  for (const records::Policy& policy : {file->policy, OpenPolicy(), records::Policy()}) {
    for (const std::string& text : {PolicyAsYaml(policy), PolicyAsJson(policy)})
      EXPECT_EQ(ReadPolicy("p", text)->policy.SerializeAsString(), policy.SerializeAsString())
          << text;
  }
}

}  // namespace
}  // namespace freeflow::ffo
