// Any bytes as each kind of word that people type. What is accepted must survive being written.
#include <cstdlib>
#include <functional>

#include "ffo/base/host/listen_address.h"
#include "ffo/base/names/address_text.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/names/store_url.h"
#include "ffo/base/os/cpu_list.h"
#include "ffo/policy/units.h"

namespace freeflow::test {
namespace {

template <typename Parse, typename Format>
void RoundTrip(const std::string& text, Parse parse, Format format) {
  const auto value = parse(text);
  if (!value) return;
  const std::string written = std::invoke(format, *value);
  const auto again = parse(written);
  if (!again || std::invoke(format, *again) != written) std::abort();
  if constexpr (requires { *again == *value; }) {
    if (*again != *value) std::abort();
  }
}

void FuzzWords(const std::string& text) {
  RoundTrip(text, ffo::ParseRate, ffo::FormatRate);
  RoundTrip(text, ffo::ParseSize, ffo::FormatSize);
  RoundTrip(text, ffo::ParseDuration, ffo::FormatDuration);
  RoundTrip(text, ffo::ParseCount, [](uint64_t count) { return std::to_string(count); });
  RoundTrip(text, ffo::ParseAddress, ffo::FormatAddress);
  RoundTrip(
      text, [](const std::string& word) { return ffo::Prefix::Parse(word); }, &ffo::Prefix::Format);
  RoundTrip(text, ffo::ParseNode, ffo::FormatNode);
  RoundTrip(text, admin::ListenAddress::Parse, &admin::ListenAddress::Format);
  if (const auto ports = ffo::ParsePorts(text); ports && ports->first > ports->last) std::abort();
  if (const auto url = ffo::StoreUrl::Parse(text); url && url->HttpUrls().empty()) std::abort();
  if (ffo::Quoted(text).find_first_of("\n\r\x1b") != std::string::npos) std::abort();
  if (const auto cpus = os::ReadCpuList(text); cpus && cpus->empty()) std::abort();
}

}  // namespace
}  // namespace freeflow::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  freeflow::test::FuzzWords({data, data + size});
  return 0;
}
