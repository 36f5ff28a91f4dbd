// Output for people.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace freeflow::cli {

using Row = std::vector<std::string>;

// Left-aligned columns. All rows have as many cells.
std::string FormatTable(const std::vector<Row>& rows);

// Such as "512B" or "1.5MiB".
std::string FormatBytes(uint64_t bytes);

}  // namespace freeflow::cli
