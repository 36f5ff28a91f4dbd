#include "tools/freeflow/commands/top.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "tools/freeflow/commands/table.h"
#include "tools/freeflow/host/cluster_query.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// How a host's or a container's counters have grown between two samples, by its router's clock.
class Growth {
 public:
  Growth(const json& before, const json& after) : before_(before), after_(after) {}

  double Of(const char* counter) const {
    return std::max(after_.value(counter, 0.0) - before_.value(counter, 0.0), 0.0);
  }
  double PerSecond(const char* counter) const { return 1e9 * Fraction(counter); }
  double Fraction(const char* counter) const { return Over(counter, "sampled_at_ns"); }
  double Over(const char* counter, const char* other) const {
    return Of(other) == 0 ? 0 : Of(counter) / Of(other);
  }

  double FractionAt(const json::json_pointer& counter) const {
    const double span = Of("sampled_at_ns");
    return span == 0 ? 0 : (after_.value(counter, 0.0) - before_.value(counter, 0.0)) / span;
  }

 private:
  const json& before_;
  const json& after_;
};

// What has held a container's work back for the longest, if that was a tenth of the time or more.
json FindHolder(const json& container, const Growth& growth, const json& host) {
  constexpr double kLeastHeld = 0.1;
  constexpr double kSaturated = 0.9;
  std::vector<std::pair<std::string, double>> times = {
      {"container_limit", growth.Fraction("throttled_ns")},
      {"tenant_limit", growth.Fraction("tenant_throttled_ns")},
      {"host_limit", host.value("throttled", 0.0)}};
  // The limits above it also make other containers wait.
  const double waited = growth.Fraction("wait_ns");
  for (auto& [name, time] : times) time = std::min(time, waited);
  const json held = container.value("held_ns", json::object());
  for (const auto& [name, time] : held.items())
    times.emplace_back(name, growth.FractionAt("/held_ns"_json_pointer / name));
  const auto longest = std::ranges::max_element(times, {}, &std::pair<std::string, double>::second);
  if (longest->second >= kLeastHeld) return longest->first;
  return waited >= kLeastHeld && host.value("busy", 0.0) >= kSaturated ? json("router") : json();
}

json RatesOf(const json& container, const Growth& growth, const json& host) {
  const double throttled =
      std::max({growth.Fraction("throttled_ns"), growth.Fraction("tenant_throttled_ns")});
  return {{"name", container["name"]},
          {"tenant", container["tenant"]},
          {"host", container["host"]},
          {"qps", container["qps"]},
          {"registered_bytes", container["registered_bytes"]},
          {"bits_per_second", 8 * growth.PerSecond("bytes")},
          {"transmit_bits_per_second", 8 * growth.PerSecond("transmit_bytes")},
          {"receive_bits_per_second", 8 * growth.PerSecond("receive_bytes")},
          {"requests_per_second", growth.PerSecond("requests")},
          {"self_reported_bits_per_second", 8 * growth.PerSecond("self_reported_bytes")},
          {"errors_per_second", growth.PerSecond("errors")},
          {"denials_per_second", growth.PerSecond("denials")},
          {"throttled", std::min(throttled, 1.0)},
          {"held_by", FindHolder(container, growth, host)},
          {"mean_wait_seconds", growth.Over("wait_ns", "turns") / 1e9}};
}

json CompareHosts(const json& before, const json& after) {
  json hosts = json::array();
  for (const json& host : after) {
    const auto found = std::ranges::find_if(before, [&](const json& other) {
      return other["name"] == host["name"] && other.value("pid", 0) == host.value("pid", 0);
    });
    const Growth growth(found == before.end() ? host : *found, host);
    double busy = 0;
    for (size_t i = 0; i < host.value("shards", json::array()).size(); ++i)
      busy = std::max(busy, growth.FractionAt("/shards"_json_pointer / i / "busy_ns"));
    hosts.push_back({{"name", host["name"]},
                     {"problem", host["problem"]},
                     {"bits_per_second", 8 * growth.PerSecond("bytes")},
                     {"requests_per_second", growth.PerSecond("requests")},
                     {"busy", std::min(busy, 1.0)},
                     {"throttled", std::min(growth.Fraction("throttled_ns"), 1.0)}});
  }
  return hosts;
}

// A container or a host that is not in both samples has no rates yet.
json Compare(const ClusterList& before, const ClusterList& after, const TopOptions& options) {
  const auto key = [](const json& item) {
    return json::array({item["host"], item["tenant"], item["name"], item.value("serial", 0)});
  };
  std::map<json, const json*> earlier;
  for (const json& item : before.items) earlier[key(item)] = &item;
  const json hosts = CompareHosts(before.hosts, after.hosts);
  std::map<json, const json*> hosts_by_name;
  for (const json& host : hosts) hosts_by_name[host["name"]] = &host;
  json containers = json::array();
  for (const json& item : after.items) {
    if (options.tenant && item["tenant"] != *options.tenant) continue;
    const auto found = earlier.find(key(item));
    containers.push_back(RatesOf(item, {found == earlier.end() ? item : *found->second, item},
                                 *hosts_by_name.at(item["host"])));
  }
  const auto rank = [](const json& item) {
    return std::tuple(-item.value("bits_per_second", 0.0),
                      -item.value("receive_bits_per_second", 0.0), item.value("tenant", ""),
                      item.value("name", ""));
  };
  std::sort(containers.begin(), containers.end(),
            [&](const json& one, const json& other) { return rank(one) < rank(other); });
  return {{"hosts", hosts}, {"containers", containers}};
}

// Such as "1.25G".
std::string Scaled(double value, std::string_view unit = "") {
  size_t power = 0;
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T"};
  for (; value >= 999.5 && power + 1 < kPrefixes.size(); ++power) value /= 1000;
  return fmt::format("{:.3g}{}{}", value, kPrefixes.at(power), unit);
}

std::string Percent(double fraction) { return fmt::format("{:.0f}%", 100 * fraction); }

std::string Wait(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.0f}us", seconds * 1e6)
                        : fmt::format("{:.1f}ms", seconds * 1e3);
}

std::string Tables(const json& rates) {
  std::vector<Row> hosts = {{"HOST", "RATE", "REQUESTS/S", "BUSY", "THROTTLED", "STATE"}};
  for (const json& host : rates["hosts"]) {
    const std::string problem = host["problem"];
    hosts.push_back({Cell(host["name"]), Scaled(host["bits_per_second"], "bit/s"),
                     Scaled(host["requests_per_second"]), Percent(host["busy"]),
                     Percent(host["throttled"]),
                     problem.empty() ? "up" : "not reached: " + problem});
  }
  std::vector<Row> rows = {{"CONTAINER", "TENANT", "HOST", "RATE", "OUT", "IN", "REQUESTS/S",
                            "THROTTLED", "WAIT", "ERRORS/S", "QPS", "DIRECT (SELF-REPORTED)",
                            "HELD BY"}};
  for (const json& item : rates["containers"]) {
    rows.push_back({Cell(item["name"]), Cell(item["tenant"]), Cell(item["host"]),
                    Scaled(item["bits_per_second"], "bit/s"),
                    Scaled(item["transmit_bits_per_second"], "bit/s"),
                    Scaled(item["receive_bits_per_second"], "bit/s"),
                    Scaled(item["requests_per_second"]), Percent(item["throttled"]),
                    Wait(item["mean_wait_seconds"]), Scaled(item["errors_per_second"]),
                    Cell(item["qps"]),
                    item["self_reported_bits_per_second"] == 0
                        ? "-"
                        : Scaled(item["self_reported_bits_per_second"], "bit/s"),
                    Cell(item["held_by"])});
  }
  return FormatTable(hosts) + '\n' + (rows.size() == 1 ? "No containers.\n" : FormatTable(rows));
}

// Clears the terminal, and shows as many lines as it has room for.
void Redraw(const std::string& text) {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  const int most_lines = window.ws_row < 2 ? INT_MAX : window.ws_row - 1;
  size_t end = 0;
  for (int line = 0; line < most_lines && end < text.size(); ++line) end = text.find('\n', end) + 1;
  std::cout << "\033[H\033[J" << text.substr(0, end) << std::flush;
}

}  // namespace

Result<int> Top(const TopOptions& options, bool as_json) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  const bool live = isatty(STDOUT_FILENO) != 0 && !as_json;
  const uint64_t count = options.count ? *options.count : live ? UINT64_MAX : 1;
  Result<ClusterList> before = AskEveryRouter<admin::Status>(folder);
  if (!before) return before.error();
  for (uint64_t shown = 0; shown < count && std::cout; ++shown) {
    std::this_thread::sleep_for(std::chrono::duration<double>(options.interval_seconds));
    Result<ClusterList> after = AskEveryRouter<admin::Status>(folder);
    if (!after) return after.error();
    const json rates = Compare(*before, *after, options);
    if (as_json) {
      std::cout << rates.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
    } else if (live) {
      Redraw(Tables(rates));
    } else {
      std::cout << (shown == 0 ? "" : "\n") << Tables(rates) << std::flush;
    }
    *before = std::move(*after);
  }
  return 0;
}

}  // namespace freeflow::cli
