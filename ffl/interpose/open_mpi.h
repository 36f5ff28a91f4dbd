// Makes Open MPI take the NIC unless it is told otherwise.
//
// By itself it uses UCX only with a Mellanox driver, and distributions turn UCX off in its
// system-wide file of parameters. So Open MPI reads that file without those exclusions, and after
// two defaults. The file's other lines, the user's own file, the environment and the command line
// all come first.
#pragma once

#include <cstdio>

namespace freeflow::ffl {

// Null unless `caller`, which is an address in its code, is Open MPI reading that file.
FILE* OpenParametersOfOpenMpi(const char* path, const void* caller);

}  // namespace freeflow::ffl
