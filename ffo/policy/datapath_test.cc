#include <fmt/format.h>
#include <gtest/gtest.h>

#include "ffo/policy/reader.h"
#include "ffo/policy/writer.h"

namespace freeflow::ffo {
namespace {

std::string ComplaintAbout(const std::string& text) {
  const Result<PolicyFile> file = ReadPolicy("p", text);
  return file ? "" : file.error().message;
}

std::string Voids(const std::string& what) {
  return fmt::format(
      "p:1: `datapath: direct` in the tenant \"t\" would void the {}; remove one of the two", what);
}

TEST(Datapath, IsReadAndWrittenForTenantsAndContainers) {
  const records::Policy policy = ReadPolicy("p",
                                            "tenants: [{name: t, datapath: direct, containers: "
                                            "[{name: a, datapath: routed}, {name: b}]}]")
                                     ->policy;
  for (const records::Policy& read : {policy, ReadPolicy("p", PolicyAsYaml(policy))->policy}) {
    const records::TenantPolicy& tenant = read.tenants(0);
    EXPECT_TRUE(tenant.direct());
    EXPECT_TRUE(tenant.containers(0).has_direct() && !tenant.containers(0).direct());
    EXPECT_FALSE(tenant.containers(1).has_direct());
  }
  EXPECT_NE(ComplaintAbout("tenants: [{name: t, datapath: fast}]").find("direct"),
            std::string::npos);
}

TEST(Datapath, DirectIsRefusedBesideEachTermOfItsOwn) {
  for (const auto& [key, value] : {std::pair("rate", "1Gbit"),
                                   {"request_rate", "5/s"},
                                   {"min_rate", "1Gbit"},
                                   {"ingress_rate", "1Gbit"},
                                   {"weight", "2"},
                                   {"priority", "high"}}) {
    const std::string term = fmt::format("{}: {}", key, value);
    EXPECT_EQ(ComplaintAbout("tenants: [{name: t, " + term +
                             ", containers: [{name: c, datapath: direct}]}]"),
              Voids(fmt::format("{} of the tenant \"t\"", key)));
    EXPECT_EQ(ComplaintAbout("tenants: [{name: t, datapath: direct, containers: [{name: c, " +
                             term + "}]}]"),
              Voids(fmt::format("{} of the container \"c\"", key)));
  }
}

TEST(Datapath, DirectIsRefusedBesideWhatItWouldVoidForOthers) {
  const std::string direct = "{name: t, datapath: direct";
  EXPECT_EQ(ComplaintAbout("{hosts: [{name: h, rate: 1Gbit}], tenants: [" + direct + "}]}"),
            Voids("rate of the host \"h\""));
  EXPECT_EQ(ComplaintAbout("tenants: [{name: u, min_rate: 1Gbit}, " + direct + "}]"),
            Voids("min_rate of the tenant \"u\""));
  EXPECT_EQ(ComplaintAbout("tenants: [" + direct +
                           ", containers: [{name: c, datapath: routed, ingress_rate: 1Gbit}]}]"),
            Voids("ingress_rate of the container \"c\""));
}

TEST(Datapath, RoutedContainersKeepTheirOwnRatesBesideDirectOnes) {
  EXPECT_EQ(
      ComplaintAbout("tenants: [{name: u, rate: 1Gbit, weight: 3}, {name: t, datapath: direct, "
                     "containers: [{name: c, datapath: routed, rate: 1Gbit}]}]"),
      "");
}

}  // namespace
}  // namespace freeflow::ffo
