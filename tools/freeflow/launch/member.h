// What runs inside the containers of `freeflow launch`. They meet in a folder that only their user
// can enter.
#pragma once

#include <optional>
#include <span>

#include "core/types/result.h"

namespace freeflow::cli {

inline constexpr const char* kJobVariable = "FREEFLOW_JOB";  // the folder
inline constexpr const char* kBarrierName = "barrier.sock";

// `freeflow launch-member NAME [COMMAND...]` is a container's first program. It waits for the
// others, and becomes COMMAND. Without one, it serves the remote shell.
inline constexpr const char* kMemberCommand = "launch-member";
// Under this name, the program stands in for ssh: `freeflow-rsh NAME WORD...`.
inline constexpr const char* kRemoteShellName = "freeflow-rsh";

// None unless the arguments are those of one of the two.
std::optional<Result<int>> RunAsMember(std::span<char*> arguments);

}  // namespace freeflow::cli
