#include "tools/freeflow/commands/guarantees.h"

#include <fmt/format.h>

#include "ffo/policy/units.h"
#include "ffr/protocol/client.h"

namespace freeflow::cli {
namespace {

// 0 if no router answers, or its NIC has no line.
uint64_t AskLineRate(const admin::HostFolder& folder) {
  Result<admin::Client> router = admin::Client::Connect(folder);
  if (!router) return 0;
  const Result<admin::Client::Reply> status = router->Call(admin::Status{});
  if (!status) return 0;
  uint64_t bits = 0;
  for (const nlohmann::json& card : status->fields.value("cards", nlohmann::json::array()))
    bits += card.value("line_bits_per_second", uint64_t{0});
  return bits;
}

}  // namespace

std::vector<std::string> WarnOfGuarantees(const records::Policy& policy,
                                          const admin::HostFolder& folder) {
  std::vector<std::string> warnings;
  const auto check = [&](uint64_t sum, std::string_view whose, uint64_t most,
                         std::string_view what) {
    if (most == 0 || sum <= most) return;
    warnings.push_back(
        fmt::format("{} min_rate values add up to {}, but {} is {}, so they cannot all be kept "
                    "there at once; lower some",
                    whose, ffo::FormatRate(sum), what, ffo::FormatRate(most)));
  };
  uint64_t of_all = 0;
  for (const records::TenantPolicy& tenant : policy.tenants()) {
    uint64_t of_containers = 0;
    for (const records::ContainerPolicy& container : tenant.containers())
      of_containers += container.min_rate_bps();
    check(of_containers, "the containers'", tenant.rate_bps(),
          "the rate of tenant " + tenant.name());
    of_all += std::max(tenant.min_rate_bps(), of_containers);
  }
  for (const records::HostPolicy& host : policy.hosts())
    check(of_all, "the tenants'", host.rate_bps(), "the rate of host " + host.name());
  if (of_all != 0) check(of_all, "the tenants'", AskLineRate(folder), "this host's line rate");
  return warnings;
}

}  // namespace freeflow::cli
