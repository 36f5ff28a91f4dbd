// The store of a host that is in no cluster: one SQLite file, which one process has to itself.
#pragma once

#include <filesystem>
#include <memory>

#include "ffo/store/store.h"

namespace freeflow::ffo {

// A watch can start this many changes back.
inline constexpr size_t kSqliteHistory = 4096;

// Leases end with the process.
Result<std::unique_ptr<Store>> OpenSqlite(const std::filesystem::path& file);
void RemoveSqlite(const std::filesystem::path& file);

}  // namespace freeflow::ffo
