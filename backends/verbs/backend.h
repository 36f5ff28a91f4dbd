// Makes the table's entry for a family of verbs devices. Its selector is DEVICE[:PORT[:GID_INDEX]],
// and each part that is left out is chosen. The device `all` stands for several.
#pragma once

#include "backends/verbs/config.h"

namespace freeflow::verbs {

using Chooser = Choice (*)(const HostAttributes& host, const Selector& selector);

std::optional<Selector> ParseSelector(std::string_view text);
std::vector<std::string> Expand(const HostAttributes& host, Chooser choose, std::string_view text);
Result<backend::Device> OpenDevice(std::string_view family, Chooser choose,
                                   const backend::OpenRequest& request);

template <const char* kName, Chooser kChoose>
constexpr backend::Backend MakeBackend(std::string_view usage) {
  return {
      .name = kName,
      .usage = usage,
      .uses_streams = false,
      .accepts = [](std::string_view text) { return ParseSelector(text).has_value(); },
      .expand = [](std::string_view text) { return Expand(Survey(), kChoose, text); },
      .probe =
          [](std::string_view text) { return kChoose(Survey(), *ParseSelector(text)).findings; },
      .open =
          [](const backend::OpenRequest& request) { return OpenDevice(kName, kChoose, request); }};
}

}  // namespace freeflow::verbs
