#include "backends/sim/schemes/schemes.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "backends/sim/schemes/dcqcn.h"
#include "backends/sim/schemes/dctcp.h"
#include "backends/sim/schemes/hpcc.h"
#include "backends/sim/schemes/swift.h"
#include "backends/sim/schemes/timely.h"

namespace freeflow::congestion {
namespace {

constexpr uint32_t kMaxHeaderBytes = 128;

template <typename Made>
Scheme With(Scheme scheme) {
  scheme.parameters = Made::kParameters;
  scheme.make = [](const Path& path, std::span<const double> values) -> std::unique_ptr<Control> {
    return std::make_unique<Made>(path, values);
  };
  return scheme;
}

std::vector<Scheme>& Table() {
  static std::vector<Scheme> table = {
      With<Dcqcn>({.name = "dcqcn", .feedback = Feedback::kCnps, .uses_ecn = true}),
      With<Hpcc>({.name = "hpcc",
                  .feedback = Feedback::kAcks,
                  .records_hops = true,
                  .header_bytes = Hpcc::kRecordBytes}),
      {.name = "pfc-only",
       .make = [](const Path&, std::span<const double>) { return std::make_unique<Control>(); }},
      With<Timely>({.name = "timely", .feedback = Feedback::kAcks}),
      With<Dctcp>({.name = "dctcp", .feedback = Feedback::kAcks, .uses_ecn = true}),
      With<Swift>({.name = "swift", .feedback = Feedback::kAcks})};
  return table;
}

Result<> CheckPlugin(const Scheme* scheme) {
  if (scheme == nullptr) return Failure{"gives no scheme; define FreeFlowScheme() in it"};
  if (scheme->version != kVersion)
    return Failure{
        fmt::format("is for version {} of <freeflow/congestion.h>; build it with version {}",
                    scheme->version, kVersion)};
  if (scheme->name.empty() || scheme->make == nullptr || scheme->header_bytes > kMaxHeaderBytes)
    return Failure{"needs a `name`, a `make`, and `header_bytes` of at most 128 in its scheme"};
  if (std::ranges::count(Table(), scheme->name, &Scheme::name) != 0)
    return Failure{fmt::format("has the scheme {}, which exists; rename it", scheme->name)};
  return {};
}

}  // namespace

const std::vector<Scheme>& Schemes() { return Table(); }

const Scheme& SchemeNamed(std::string_view name) {
  return *std::ranges::find(Table(), name, &Scheme::name);
}

std::vector<double> DefaultsOf(const Scheme& scheme) {
  std::vector<double> values;
  for (const Parameter& parameter : scheme.parameters) values.push_back(parameter.value);
  return values;
}

Result<> LoadPlugin(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr)
    return Failure{fmt::format("cannot load the plug-in {}; build it with `-shared -fPIC`",
                               dlerror())};  // NOLINT(concurrency-mt-unsafe): one thread runs
  const auto entry = reinterpret_cast<decltype(&FreeFlowScheme)>(dlsym(library, "FreeFlowScheme"));
  const Scheme* scheme = entry == nullptr ? nullptr : entry();
  if (const Result<> checked = CheckPlugin(scheme); !checked)
    return Failure{fmt::format("the plug-in {} {}", path, checked.error().message)};
  Table().push_back(*scheme);
  return {};
}

}  // namespace freeflow::congestion
