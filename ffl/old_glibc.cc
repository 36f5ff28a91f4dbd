// Lets the library load in images whose glibc is older than the one that it was built with.
//
// libstdc++ and libgcc are linked in, and name these three of later versions. exports.map keeps
// them from the program. What is left would need glibc 2.34, which took over libdl and
// libpthread. BUILD links against stand-ins for those two, so the library needs only 2.25, for
// getentropy().
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

char __libc_single_threaded = 0;

// The library is built without exceptions, so its unwinder has nothing to find.
int _dl_find_object(void* /*address*/, struct dl_find_object* /*result*/) noexcept { return -1; }

uint32_t arc4random() noexcept {
  uint32_t value = 0;
  if (getentropy(&value, sizeof value) != 0) std::abort();
  return value;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
