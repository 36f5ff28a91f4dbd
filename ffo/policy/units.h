// Rates, sizes, times, counts and ports, as people write them. A failure's message goes after the
// quoted text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/policy/rules.h"
#include "core/types/result.h"

namespace freeflow::ffo {

// In bits a second.
Result<uint64_t> ParseRate(std::string_view text);
// In bytes.
Result<uint64_t> ParseSize(std::string_view text);
// In picoseconds.
Result<uint64_t> ParseDuration(std::string_view text);
Result<uint64_t> ParseCount(std::string_view text);
// One count, or a range such as 3-7.
Result<std::pair<uint64_t, uint64_t>> ParseRange(std::string_view text);
// One port, or a range such as 7000-7100.
Result<PortRange> ParsePorts(std::string_view text);

// Exact, so that parsing gives the same number.
std::string FormatRate(uint64_t bits_per_second);
std::string FormatSize(uint64_t bytes);
std::string FormatDuration(uint64_t picoseconds);

}  // namespace freeflow::ffo
