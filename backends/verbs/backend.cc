#include "backends/verbs/backend.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "backends/verbs/verbs_nic.h"
#include "ffo/base/os/cpu_list.h"

namespace freeflow::verbs {
namespace {

std::string_view TakeField(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// An empty field leaves the choice open.
bool TakeNumber(std::string_view& text, std::optional<uint8_t>& number) {
  const std::string_view field = TakeField(text);
  if (field.empty()) return true;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), number.emplace());
  return error == std::errc{} && end == field.end();
}

}  // namespace

std::optional<Selector> ParseSelector(std::string_view text) {
  Selector selector{.device = std::string(TakeField(text))};
  if (TakeNumber(text, selector.port) && TakeNumber(text, selector.gid_index) && text.empty())
    return selector;
  return std::nullopt;
}

std::vector<std::string> Expand(const HostAttributes& host, Chooser choose, std::string_view text) {
  Selector selector = *ParseSelector(text);
  const bool wants_all = selector.device == "all";
  if (!wants_all && !selector.device.empty()) return {std::string(text)};
  const std::string rest(text.substr(std::exchange(selector.device, {}).size()));
  const std::optional<Config> fastest = choose(host, selector).config;
  if (!fastest) return {rest};
  if (!wants_all) return {fastest->device + rest};
  std::vector<std::string> all;
  for (const DeviceAttributes& device : host.devices) {
    selector.device = device.name;
    const std::optional<Config> config = choose(host, selector).config;
    if (config && config->gid_rank == fastest->gid_rank &&
        config->capabilities.address.IsOnNetworkLike(fastest->capabilities.address))
      all.push_back(device.name + rest);
  }
  std::ranges::sort(all, [](const std::string& one, const std::string& other) {
    return strverscmp(one.c_str(), other.c_str()) < 0;
  });
  return all;
}

Result<backend::Device> OpenDevice(std::string_view family, Chooser choose,
                                   const backend::OpenRequest& request) {
  Selector selector = *ParseSelector(request.selector);
  selector.wire = request.wire;
  const Choice choice = choose(Survey(), selector);
  for (const Finding& finding : choice.findings) {
    if (finding.level == Finding::Level::kError)
      return Failure{finding.detail, finding.check == "device" ? ENODEV : 0};
  }
  const Config& config = *choice.config;
  // First, so that the queues are allocated on that node.
  os::KeepToCpus(config.place.local_cpus);
  backend::Device device{.name = std::string(family) + ':' + config.device + ':' +
                                 std::to_string(config.port) + ':' +
                                 std::to_string(config.gid_index),
                         .findings = choice.findings,
                         .place = config.place};
  while (device.nics.size() < request.wakers.size()) {
    Result<std::unique_ptr<nic::Nic>> nic = Open(config);
    if (!nic) return nic.error();
    device.nics.push_back(std::move(*nic));
  }
  return device;
}

}  // namespace freeflow::verbs
