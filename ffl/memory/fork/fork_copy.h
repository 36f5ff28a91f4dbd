// Gives a forked child private copies of the registered pages, before the parent goes on.
#pragma once

namespace freeflow::ffl {

// The three atfork handlers.
void PrepareMemoryForFork();
void ResumeMemoryInParent();
void SeparateMemoryInChild();

}  // namespace freeflow::ffl
