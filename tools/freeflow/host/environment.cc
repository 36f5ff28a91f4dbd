#include "tools/freeflow/host/environment.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "core/abi/control.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::cli {
namespace {

enum class Place : uint8_t { kFirst, kLast };

void AddToList(const char* variable, const std::string& item, Place place) {
  const char* before = std::getenv(variable);
  std::string value = item;
  if (before != nullptr && before[0] != '\0') {
    value = place == Place::kFirst ? item + ":" + before : before + (":" + item);
  }
  setenv(variable, value.c_str(), 1);
}

}  // namespace

Result<> CheckLibrary(const std::filesystem::path& library) {
  if (access(library.c_str(), R_OK) != 0) {
    return Failure{os::SystemFailure("cannot read " + library.string()).message +
                   "; run tools/install again"};
  }
  if (library.string().find_first_of(":;$") != std::string::npos) {
    return Failure{"the dynamic loader cannot load " + library.string() +
                   "; move the installation to a path without ':', ';' or '$'"};
  }
  return {};
}

Result<> CheckPreload(const std::filesystem::path& library) {
  if (absolute(library).string().find_first_of(" :$") == std::string::npos) return {};
  return Failure{"the dynamic loader cannot preload " + library.string() +
                 "; move it to a path without spaces, ':' or '$'"};
}

void SetContainerEnvironment(const std::filesystem::path& library,
                             const std::filesystem::path& container_folder,
                             const std::vector<std::string>& preloads) {
  for (const std::string& other : preloads)
    AddToList("LD_PRELOAD", std::filesystem::absolute(other), Place::kLast);
  setenv(abi::kContainerFolderVariable, container_folder.c_str(), 1);
  setenv("SYSFS_PATH", (container_folder / abi::kSysfsName).c_str(), 1);
  // LD_PRELOAD splits at spaces, but the search path does not.
  const bool has_space = library.string().find(' ') != std::string::npos;
  if (has_space) AddToList("LD_LIBRARY_PATH", library.parent_path(), Place::kLast);
  // First, since a library such as tcmalloc has an mremap() of its own that calls no other.
  AddToList("LD_PRELOAD", has_space ? library.filename() : library, Place::kFirst);
}

void LeaveContainerEnvironment() {
  setenv(abi::kContainerFolderVariable, "", 1);
  unsetenv("LD_PRELOAD");
  unsetenv("SYSFS_PATH");
}

void Exec(std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  // libc's own. In a container, the library's would keep the program in that one.
  auto* exec = reinterpret_cast<decltype(&execvp)>(dlsym(dlopen(LIBC_SO, RTLD_LAZY), "execvp"));
  exec(arguments[0], arguments.data());
}

void ExecOrExit(std::vector<std::string>& command) {
  constexpr int kCannotExecute = 126;
  constexpr int kNotFound = 127;
  Exec(command);
  const int error = errno;
  std::cerr << "freeflow: " + os::SystemFailure("cannot run " + command[0], error).message + '\n';
  _exit(error == ENOENT ? kNotFound : kCannotExecute);
}

}  // namespace freeflow::cli
