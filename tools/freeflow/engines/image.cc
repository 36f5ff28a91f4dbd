#include "tools/freeflow/engines/image.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "ffo/base/os/read_file.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::cli {
namespace {

constexpr std::array kLibraryFolders = {"usr/lib/x86_64-linux-gnu",
                                        "lib/x86_64-linux-gnu",
                                        "usr/lib64",
                                        "lib64",
                                        "usr/lib",
                                        "lib",
                                        "usr/local/lib",
                                        "usr/local/lib64",
                                        "opt/conda/lib"};
// The number that follows is the release of rdma-core that last changed the providers' interface.
constexpr std::string_view kProvider = "librxe-rdmav";
constexpr int kOldestProvider = 25;
constexpr size_t kMaxEntriesLookedAt = 20'000;
constexpr size_t kMaxLibcBytes = size_t{32} << 20;

}  // namespace

Result<Image> Image::At(const std::string& root) {
  os::UniqueFd folder(open(root.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return os::SystemFailure("cannot open the root file system " + root);
  return Image(std::move(folder));
}

std::optional<std::string> Image::Read(const std::string& path, size_t limit_bytes) const {
  const os::UniqueFd file = Open(path, O_PATH);
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<size_t>(status.st_size) > limit_bytes)
    return std::nullopt;
  // The files of /proc have no size, and some never end.
  if (status.st_size == 0) return "";
  Result<std::string> text = os::ReadFile(PathOf(file), limit_bytes);
  return text ? std::optional(std::move(*text)) : std::nullopt;
}

std::optional<std::string> Image::FindLibrary(const std::string& subfolder,
                                              std::string_view prefix) const {
  for (const std::filesystem::path libraries : kLibraryFolders) {
    const os::UniqueFd folder = Open(libraries / subfolder, O_PATH | O_DIRECTORY);
    std::error_code ignored;  // most of them are not there
    size_t seen = 0;
    for (const auto& entry : std::filesystem::directory_iterator(PathOf(folder), ignored)) {
      if (entry.path().filename().native().starts_with(prefix))
        return libraries / subfolder / entry.path().filename();
      if (++seen == kMaxEntriesLookedAt) break;
    }
  }
  return std::nullopt;
}

// Every glibc names the versions of those before it. ffl/old_glibc.cc says why the library needs
// these.
void Image::SurveyLibc(Survey& survey) const {
  survey.libc = '/' + FindLibrary("", "libc.so.6").value_or("");
  const std::string libc = Read(survey.libc, kMaxLibcBytes).value_or("");
  for (const char* name : {"libdl.so.2", "libpthread.so.0"}) {
    if (!FindLibrary("", name)) survey.merged_libraries.emplace_back(name);
  }
  survey.can_load_library =
      libc.find(survey.merged_libraries.empty() ? "GLIBC_2.25" : "GLIBC_2.34") != std::string::npos;
}

Image::Survey Image::Inspect() const {
  Survey survey{FindLibrary("", "libibverbs.so").has_value()};
  SurveyLibc(survey);
  std::optional<std::string> provider = FindLibrary("libibverbs", kProvider);
  if (!provider) provider = FindLibrary("", kProvider);
  if (!survey.can_load_library) {
    survey.problem =
        "has no glibc of version 2.25 or later, with libdl and libpthread; build it on an image "
        "that has";
  } else if (!survey.has_verbs) {
    survey.problem =
        "has no libibverbs; add ibverbs-providers (Debian, Ubuntu) or libibverbs (RHEL)";
  } else if (!provider) {
    survey.problem =
        "lacks the rxe provider of libibverbs; add ibverbs-providers (Debian, Ubuntu) or the "
        "distribution's own libibverbs (RHEL)";
  } else if (std::strtol(&provider->at(provider->rfind(kProvider)) + kProvider.size(), nullptr,
                         10) < kOldestProvider) {
    survey.problem = "has an rdma-core before 25; build it on a later release";
  }
  return survey;
}

}  // namespace freeflow::cli
