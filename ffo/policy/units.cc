#include "ffo/policy/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

namespace freeflow::ffo {
namespace {

using Wide = __uint128_t;

constexpr std::string_view kPrefixes = "kmgtp";
constexpr uint64_t kLargest = uint64_t{1} << 62;
// A smaller number without a unit is more likely to mean MiB or GiB than bytes.
constexpr uint64_t kLeastPlainBytes = uint64_t{1} << 20;

std::string Lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

// Such as "1.5 Gibit/s": 15 over 10, times 2^30, of "bit/s".
struct Quantity {
  static std::optional<Quantity> Parse(std::string_view text) {
    constexpr size_t kMostDigits = 20;
    const size_t length = std::min(text.find_first_not_of("0123456789."), text.size());
    Quantity quantity;
    bool in_fraction = false;
    for (const char c : text.substr(0, std::min(length, kMostDigits))) {
      if (c == '.' && std::exchange(in_fraction, true)) return std::nullopt;
      if (c == '.') continue;
      quantity.digits = quantity.digits * 10 + (c - '0');
      if (in_fraction) quantity.divisor *= 10;
    }
    if (length == 0 || length > kMostDigits || text.substr(0, length) == ".") return std::nullopt;
    text.remove_prefix(length);
    while (!text.empty()) {
      // Text that is pasted from a document has spaces that do not break.
      const size_t space = text.starts_with(' ')        ? 1
                           : text.starts_with("\u00a0") ? 2
                           : text.starts_with("\u202f") ? 3
                                                        : 0;
      if (space == 0) quantity.unit += text.front();
      text.remove_prefix(std::max<size_t>(space, 1));
    }
    quantity.TakePrefix();
    return quantity;
  }

  void TakePrefix() {
    const std::string lower = Lower(unit);
    const size_t power = lower.empty() ? std::string::npos : kPrefixes.find(lower[0]);
    if (power == std::string::npos) return;
    binary = lower.size() > 1 && lower[1] == 'i';
    for (size_t i = 0; i <= power; ++i) scale *= binary ? 1024 : 1000;
    prefix = unit.substr(0, binary ? 2 : 1);
    unit.erase(0, prefix.size());
  }

  Result<uint64_t> Times(uint64_t factor) const {
    const Wide value = digits * scale * factor / divisor;
    if (value > kLargest) return Failure{"is too large"};
    return static_cast<uint64_t>(value);
  }

  Wide digits = 0;
  Wide divisor = 1;
  uint64_t scale = 1;
  bool binary = false;
  std::string prefix;
  std::string unit;
};

std::string Format(uint64_t value, uint64_t step, const std::array<const char*, 5>& units) {
  size_t unit = 0;
  for (; value != 0 && value % step == 0 && unit + 1 < units.size(); ++unit) value /= step;
  return std::to_string(value) + units.at(unit);
}

}  // namespace

Result<uint64_t> ParseRate(std::string_view text) {
  const std::string fix = "; write it as 10Gbit for bits, or 10GB/s for bytes";
  const std::optional<Quantity> quantity = Quantity::Parse(text);
  const std::string unit = quantity ? Lower(quantity->unit) : "?";
  const bool capital =
      text.find_first_of("KMGTP") != std::string::npos || (quantity && quantity->scale == 1);
  if (IsAmong(unit, {"bit", "bits", "bit/s", "bits/s", "bit/sec", "bits/sec", "bitps"}))
    return quantity->Times(1);
  if (IsAmong(unit, {"byte/s", "bytes/s", "byte/sec", "bytes/sec"})) return quantity->Times(8);
  if (!IsAmong(unit, {"", "b", "bps", "b/s", "b/sec"})) return Failure{"is not a rate" + fix};
  // In text of one case, a "b" could be either.
  if (quantity->unit == "bps" || (capital && IsAmong(quantity->unit, {"b/s", "b/sec"})))
    return quantity->Times(1);
  if (IsAmong(quantity->unit, {"B/s", "B/sec"})) return quantity->Times(8);
  return Failure{"is ambiguous: it could count bits or bytes" + fix};
}

Result<uint64_t> ParseSize(std::string_view text) {
  const std::string fix = "; write it as 8GiB, 8GB or 8192B";
  const std::optional<Quantity> quantity = Quantity::Parse(text);
  const std::string unit = quantity ? Lower(quantity->unit) : "?";
  if (!IsAmong(unit, {"", "b", "byte", "bytes"})) return Failure{"is not a size" + fix};
  Result<uint64_t> bytes = quantity->Times(1);
  const bool plain =
      unit.empty() && quantity->scale == 1 && bytes && (*bytes == 0 || *bytes >= kLeastPlainBytes);
  if (!bytes || plain || quantity->binary || quantity->unit == "B" || unit.starts_with("byte"))
    return bytes;
  return Failure{"has an ambiguous unit" + fix};
}

Result<uint64_t> ParseDuration(std::string_view text) {
  const Failure failure{"is not a time; write it as 500ns, 1.5us, 10ms or 2s"};
  std::optional<Quantity> quantity = Quantity::Parse(text);
  if (!quantity) return failure;
  if (quantity->unit.empty() && quantity->digits == 0) return 0;
  const std::string unit = Lower(quantity->prefix + quantity->unit);
  quantity->scale = 1;
  if (unit == "ps") return quantity->Times(1);
  if (IsAmong(unit, {"ns", "nsec"})) return quantity->Times(1'000);
  if (IsAmong(unit, {"us", "usec", "\u00b5s", "\u03bcs"})) return quantity->Times(1'000'000);
  if (IsAmong(unit, {"ms", "msec"})) return quantity->Times(1'000'000'000);
  if (IsAmong(unit, {"s", "sec"})) return quantity->Times(1'000'000'000'000);
  return failure;
}

Result<uint64_t> ParseCount(std::string_view text) {
  const std::optional<Quantity> quantity = Quantity::Parse(text);
  // "1.000" is a thousand to many people.
  if (!quantity || !quantity->unit.empty() || quantity->scale != 1 ||
      quantity->digits % quantity->divisor != 0 || quantity->divisor == 1000)
    return Failure{"is not a whole number; write it in digits alone, such as 1024"};
  return quantity->Times(1);
}

Result<std::pair<uint64_t, uint64_t>> ParseRange(std::string_view text) {
  std::string_view first = text;
  std::string_view last = text;
  // iptables writes a colon, and a word processor an en dash.
  for (const std::string_view dash : {"-", ":", "\u2013"}) {
    if (const size_t at = text.find(dash); at != std::string_view::npos) {
      first = text.substr(0, at);
      last = text.substr(std::min(text.find_first_not_of(' ', at + dash.size()), text.size()));
    }
  }
  const Result<uint64_t> from = ParseCount(first);
  const Result<uint64_t> to = ParseCount(last);
  if (!from || !to || *from > *to) return Failure{"is not a range; write it as 3 or 3-7"};
  return std::pair(*from, *to);
}

Result<PortRange> ParsePorts(std::string_view text) {
  const auto range = ParseRange(text);
  if (!range || range->first == 0 || range->second > UINT16_MAX)
    return Failure{"is not a port from 1 to 65535, or a range; write it as 7471 or 7000-7100"};
  return PortRange{static_cast<uint16_t>(range->first), static_cast<uint16_t>(range->second)};
}

std::string FormatRate(uint64_t bits_per_second) {
  return Format(bits_per_second, 1000, {"bit", "kbit", "Mbit", "Gbit", "Tbit"});
}
std::string FormatSize(uint64_t bytes) {
  return Format(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string FormatDuration(uint64_t picoseconds) {
  return Format(picoseconds, 1000, {"ps", "ns", "us", "ms", "s"});
}

}  // namespace freeflow::ffo
