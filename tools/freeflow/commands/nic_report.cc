#include "tools/freeflow/commands/nic_report.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "backends/table.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"

namespace freeflow::cli {
namespace {

using enum backend::Finding::Level;
using nlohmann::json;

json Describe(const verbs::PortAttributes& port) {
  json gids = json::array();
  for (const ibv_gid_entry& entry : port.gids) {
    gids.push_back({{"index", entry.gid_index},
                    {"type", entry.gid_type},
                    {"gid", verbs::FormatGid(entry.gid)}});
  }
  const ibv_port_attr& at = port.attributes;
  return {{"number", port.number},
          {"state", ibv_port_state_str(at.state)},
          {"link_layer", at.link_layer},
          {"active_mtu", verbs::MtuBytes(at.active_mtu)},
          {"lid", at.lid},
          {"max_msg_sz", at.max_msg_sz},
          {"gids", gids}};
}

json Describe(const verbs::DeviceAttributes& device) {
  json ports = json::array();
  for (const verbs::PortAttributes& port : device.ports) ports.push_back(Describe(port));
  const ibv_device_attr& at = device.attributes.orig_attr;
  return {{"name", device.name},
          {"fw_ver", at.fw_ver},
          {"vendor_id", at.vendor_id},
          {"vendor_part_id", at.vendor_part_id},
          {"device_cap_flags", at.device_cap_flags},
          {"max_qp", at.max_qp},
          {"max_qp_wr", at.max_qp_wr},
          {"max_sge", at.max_sge},
          {"max_cqe", at.max_cqe},
          {"max_mw", at.max_mw},
          {"max_srq_wr", at.max_srq_wr},
          {"max_qp_rd_atom", at.max_qp_rd_atom},
          {"atomic_cap", at.atomic_cap},
          {"paced_qp_types", device.attributes.packet_pacing_caps.supported_qpts},
          {"local_cpus", device.place.local_cpus},
          {"ports", ports}};
}

// Returns googletest's report, which is no object if the program did not get to its end.
json RunNicCheck(const std::string& name, const std::string& filter, std::string& output) {
  const os::UniqueFd results(memfd_create("results", 0));
  const os::UniqueFd log(memfd_create("log", 0));
  const auto path_of = [](const os::UniqueFd& file) {
    return fmt::format("/proc/self/fd/{}", file.get());
  };
  std::vector<std::string> command = {Installation::OfThisProgram().nic_check, name,
                                      "--gtest_filter=" + filter,
                                      "--gtest_output=json:" + path_of(results)};
  const pid_t child = fork();
  if (child == 0) {
    for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) dup2(log.get(), fd);
    Exec(command);
    std::cerr << os::SystemFailure("cannot run " + command[0]).message;
    _exit(1);
  }
  if (child > 0) waitpid(child, nullptr, 0);
  std::getline(std::ifstream(path_of(log)), output, '\0');
  return json::parse(std::ifstream(path_of(results)), nullptr, false);
}

backend::Finding CheckContract(const std::string& name, json& report) {
  std::string output;
  const json results = RunNicCheck(name, "*NicContract.*", output);
  report["contract"] = {{"output", output}};
  if (!results.is_object())
    return {"contract", kError, "the suite did not run to its end; attach the report to a bug"};
  const int tests = report["contract"]["tests"] = results.value("tests", 0);
  const int failures = report["contract"]["failures"] = results.value("failures", 0);
  if (tests != 0 && failures == 0)
    return {"contract", kOk, fmt::format("all {} tests pass", tests)};
  return {"contract", kError,
          fmt::format("{} of {} tests fail; attach the report to a bug", failures, tests)};
}

backend::Finding Measure(const std::string& name, json& report) {
  std::string output;
  const json results = RunNicCheck(name, "*NicSpeed.*", output);
  const json::json_pointer first("/testsuites/0/testsuite/0");
  if (!results.contains(first / "read_microseconds") || results.value("failures", 0) != 0) {
    report["benchmark"] = {{"output", output}};
    return {"benchmark", kError, "it failed; attach the report to a bug"};
  }
  json& figures = report["benchmark"];
  for (const char* figure : {"write_gbits", "million_writes", "read_microseconds"})
    figures[figure] = std::stod(results[first / figure].get<std::string>());
  return {"benchmark", kOk,
          fmt::format("to itself: {:.3g} Gbit/s at 64 KiB, {:.3g} million writes a second at 64 B, "
                      "{:.3g} us a read",
                      figures["write_gbits"].get<double>(), figures["million_writes"].get<double>(),
                      figures["read_microseconds"].get<double>())};
}

backend::Finding CheckAssumptions(const std::string& name, json& report) {
  std::string output;
  const json results = RunNicCheck(name, "*CardAssumption.*", output);
  report["assumptions"] = {{"output", output}, {"held", json::object()}};
  const json::json_pointer tests("/testsuites/0/testsuite");
  if (!results.contains(tests))
    return {"assumptions", kError,
            "their tests did not run to the end; attach the report to a bug"};
  std::vector<std::string> broken;
  for (const json& test : results[tests]) {
    const std::string full_name = test.value("name", "");
    const std::string assumption = full_name.substr(0, full_name.find('/'));
    report["assumptions"]["held"][assumption] = !test.contains("failures");
    if (test.contains("failures")) broken.push_back(assumption);
  }
  if (broken.empty())
    return {"assumptions", kOk, fmt::format("all {} hold", results[tests].size())};
  return {
      "assumptions", kError,
      fmt::format("these do not hold: {}; attach the report to a bug", fmt::join(broken, ", "))};
}

std::vector<backend::Finding> CheckCard(const backend::CardName& card, json& report) {
  std::vector<backend::Finding> findings = card.backend->probe(card.selector);
  if (std::ranges::count(findings, kError, &backend::Finding::level) != 0) return findings;
  const std::string name = card.Text();
  std::cerr << "Testing " << name << "...\n";
  findings.push_back(CheckContract(name, report));
  findings.push_back(CheckAssumptions(name, report));
  std::cerr << "Measuring " << name << "...\n";
  findings.push_back(Measure(name, report));
  return findings;
}

}  // namespace

Result<> CheckNic(const std::string& name, const verbs::HostAttributes& host,
                  std::vector<backend::Finding>& findings, json& report) {
  const Result<backend::NicName> nic = backend::NicName::Parse(name);
  if (!nic) return nic.error();
  utsname system{};
  uname(&system);
  report = {{"version", 1}, {"nic", name}, {"kernel", system.release}, {"devices", json::array()}};
  for (const verbs::DeviceAttributes& device : host.devices)
    report["devices"].push_back(Describe(device));
  const Result<std::vector<backend::CardName>> cards = nic->FindCards();
  if (!cards) return cards.error();
  for (const backend::CardName& card : *cards) {
    json& results =
        cards->size() == 1 ? report : report["cards"].emplace_back(json{{"nic", card.Text()}});
    for (backend::Finding& finding : CheckCard(card, results)) {
      if (cards->size() > 1) finding.detail.insert(0, card.Text() + ": ");
      findings.push_back(std::move(finding));
    }
  }
  return {};
}

}  // namespace freeflow::cli
