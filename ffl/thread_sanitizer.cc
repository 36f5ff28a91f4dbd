// In a program that is built with ThreadSanitizer, the sanitizer sees the library's copies but not
// its locks, and would report races between them.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's name
extern "C" const char* __tsan_default_suppressions() { return "called_from_lib:libffl.so\n"; }
