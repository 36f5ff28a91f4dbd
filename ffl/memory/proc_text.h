// Reads the kernel's text in /proc. Names in it are the program's, and can hold anything.
#pragma once

#include <string_view>

#include "ffl/memory/address_space.h"

namespace freeflow::ffl {

// Such as "7f00-7f10 rw-s 00001000 00:01 42    /name". An empty mapping if it is cut short.
Mapping ParseMapsLine(std::string_view line);

// Of "tid (name) state ppid pgrp session tty tpgid flags ...": false for a thread that has ended,
// or that is the kernel's. It allocates nothing.
bool StatShowsUserCode(std::string_view stat);

}  // namespace freeflow::ffl
