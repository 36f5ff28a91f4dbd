// Takes control at the very system call by which fork() makes its child.
//
// No atfork handler runs there. Between that call and the first handler, glibc unlocks malloc in
// the parent and rewrites thread and lock state in the child, and any of that may lie on a page
// that both still share. The trap is the kernel's syscall user dispatch (Linux 5.11).
#pragma once

#include <array>
#include <cstdint>

namespace freeflow::ffl {

// Makes the call, given its five arguments, and returns its result in both processes.
using CloneHandler = int64_t (*)(const std::array<int64_t, 5>& arguments);

// False under Valgrind, and if the kernel is too old.
bool CanTrapFork();
// From an atfork prepare handler; one thread at a time. Does nothing if it cannot trap.
void ArmForkTrap(CloneHandler handler);
// From the parent and the child handler.
void DisarmForkTrap();

}  // namespace freeflow::ffl
