// Finds the rest of the installed tree from where this program is, so that the tree can be moved.
#pragma once

#include <filesystem>

namespace freeflow::cli {

struct Installation {
  std::filesystem::path programs;
  std::filesystem::path library;
  std::filesystem::path nic_check;
  std::filesystem::path simulator;
  std::filesystem::path studies;

  static Installation OfThisProgram() {
    std::error_code ignored;  // the paths then lead nowhere, which their users report
    const auto bin = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
    return {bin, bin.parent_path() / "lib" / "libffl.so",
            bin.parent_path() / "libexec/freeflow/nic-check",
            bin.parent_path() / "libexec/freeflow/simulator",
            bin.parent_path() / "share/freeflow/studies"};
  }
};

}  // namespace freeflow::cli
