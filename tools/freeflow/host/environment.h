// How a program is started inside a container.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::cli {

Result<> CheckLibrary(const std::filesystem::path& library);
Result<> CheckPreload(const std::filesystem::path& library);

// Sets this process's environment so that programs load the library and find their container.
void SetContainerEnvironment(const std::filesystem::path& library,
                             const std::filesystem::path& container_folder,
                             const std::vector<std::string>& preloads);

// Searches PATH. Returns only on failure, with errno set.
void Exec(std::vector<std::string>& command);
// On failure, it says why, and exits as a shell would.
[[noreturn]] void ExecOrExit(std::vector<std::string>& command);

// The programs that this process starts from now on are in no container, even if it is.
void LeaveContainerEnvironment();

}  // namespace freeflow::cli
