// For programs that are built with a sanitizer.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the sanitizers' names

// ThreadSanitizer sees the library's copies but not its locks, and would report races between them.
extern "C" const char* __tsan_default_suppressions() { return "called_from_lib:libffl.so\n"; }

// AddressSanitizer stops a program in which any library is loaded before its own.
extern "C" const char* __asan_default_options() { return "verify_asan_link_order=0"; }

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
