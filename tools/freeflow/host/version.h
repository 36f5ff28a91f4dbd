// The product's version, which the packages take from `freeflow --version`.
#pragma once

namespace freeflow::cli {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace freeflow::cli
