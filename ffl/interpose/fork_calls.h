// The calls that make a child with memory of its own. Only fork() runs the atfork handlers, so the
// library runs its own around the others.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace freeflow::ffl {

// For SYS_fork, SYS_clone and SYS_clone3. Returns the result, or minus the error. None if the call
// needs nothing of the library, and has not been made.
std::optional<int64_t> ForkBySystemCall(int64_t number, const std::array<int64_t, 6>& arguments);

void ResetForkCallsInChild();

}  // namespace freeflow::ffl
