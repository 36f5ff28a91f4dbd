// The libc calls that start a program. Under `freeflow run`, two variables give a program its NIC.
// These put them back where `sudo`, `su`, `env -i`, sshd or another LD_PRELOAD has dropped them.
//
// They may run in a vfork() child, so they allocate only on the stack.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <string_view>

#include "ffl/runtime/container.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

using List = char* const*;
using Spawn = int(pid_t*, const char*, const posix_spawn_file_actions_t*, const posix_spawnattr_t*,
                  List, List);

constinit NextSymbol<int(const char*, List, List)> next_execve("execve");
constinit NextSymbol<int(const char*, List, List)> next_execvpe("execvpe");
constinit NextSymbol<int(int, List, List)> next_fexecve("fexecve");
constinit NextSymbol<Spawn> next_posix_spawn("posix_spawn");
constinit NextSymbol<Spawn> next_posix_spawnp("posix_spawnp");

constexpr std::string_view kPreload = "LD_PRELOAD=";

// Null unless LD_PRELOAD can name this library.
const char* own_path = nullptr;

[[gnu::constructor]] void ResolveEarly() {
  next_execve.Resolve();
  next_execvpe.Resolve();
  next_fexecve.Resolve();
  next_posix_spawn.Resolve();
  next_posix_spawnp.Resolve();
  Dl_info own{};
  if (dladdr(&own_path, &own) != 0 && own.dli_fname[0] == '/' &&
      std::strpbrk(own.dli_fname, " :") == nullptr)
    own_path = own.dli_fname;
}

// Calls `start` with the environment that the program gets. One with an empty folder is meant to
// leave the container. Another container's folder is an accident: MPICH gives all its ranks the
// environment of mpirun.
template <typename Start>
int InContainerWith(List given, Start start) {
  const char* setting = InheritedSetting();
  if (setting == nullptr || own_path == nullptr) return start(given);
  const std::string_view name(setting, std::strcspn(setting, "=") + 1);
  size_t count = 0;
  std::string_view preloads;
  bool names_folder = false;
  for (; given != nullptr && given[count] != nullptr; ++count) {
    const std::string_view entry = given[count];
    if (entry == name) return start(given);
    if (entry.starts_with(kPreload)) preloads = entry.substr(kPreload.size());
    if (entry.starts_with(name)) names_folder = entry == setting;
  }
  const bool loads_library = preloads.find(std::strrchr(own_path, '/')) != std::string_view::npos;
  if (names_folder && loads_library) return start(given);

  auto* preload =
      static_cast<char*>(alloca(kPreload.size() + std::strlen(own_path) + preloads.size() + 2));
  char* end = std::ranges::copy(kPreload, preload).out;
  if (!loads_library) end = stpcpy(stpcpy(end, own_path), preloads.empty() ? "" : ":");
  *std::ranges::copy(preloads, end).out = '\0';
  auto** mended = static_cast<char**>(alloca((count + 3) * sizeof(char*)));
  char** next = std::remove_copy_if(given, given + count, mended, [&](std::string_view entry) {
    return entry.starts_with(kPreload) || entry.starts_with(name) ||
           (!names_folder && entry.starts_with("SYSFS_PATH="));
  });
  std::ranges::copy(std::array<char*, 3>{preload, const_cast<char*>(setting), nullptr}, next);
  return start(mended);
}

// Calls `start` with the arguments of execl() or its like. `rest` is then past their end.
template <typename Start>
int WithArguments(const char* first, va_list rest, Start start) {
  size_t count = 1;
  va_list counted;
  va_copy(counted, rest);
  for (const char* word = first; word != nullptr; word = va_arg(counted, char*)) ++count;
  va_end(counted);
  auto** arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, char*);
  return start(arguments);
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;
using ffl::List;

extern "C" {

int execve(const char* path, List arguments, List environment) noexcept {
  return ffl::InContainerWith(
      environment, [&](List mended) { return ffl::next_execve(path, arguments, mended); });
}
int execvpe(const char* file, List arguments, List environment) noexcept {
  return ffl::InContainerWith(
      environment, [&](List mended) { return ffl::next_execvpe(file, arguments, mended); });
}
int fexecve(int fd, List arguments, List environment) noexcept {
  return ffl::InContainerWith(
      environment, [&](List mended) { return ffl::next_fexecve(fd, arguments, mended); });
}
int execv(const char* path, List arguments) noexcept { return execve(path, arguments, environ); }
int execvp(const char* file, List arguments) noexcept { return execvpe(file, arguments, environ); }

int execl(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = ffl::WithArguments(first, rest, [&](List all) { return execv(path, all); });
  va_end(rest);
  return result;
}
int execlp(const char* file, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = ffl::WithArguments(first, rest, [&](List all) { return execvp(file, all); });
  va_end(rest);
  return result;
}
int execle(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = ffl::WithArguments(
      first, rest, [&](List all) { return execve(path, all, va_arg(rest, List)); });
  va_end(rest);
  return result;
}

int posix_spawn(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, List arguments, List environment) {
  return ffl::InContainerWith(environment, [&](List mended) {
    return ffl::next_posix_spawn(child, path, actions, attributes, arguments, mended);
  });
}
int posix_spawnp(pid_t* child, const char* file, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, List arguments, List environment) {
  return ffl::InContainerWith(environment, [&](List mended) {
    return ffl::next_posix_spawnp(child, file, actions, attributes, arguments, mended);
  });
}

}  // extern "C"
