// Verbs can only return an errno value. These say the cause and the fix on stderr.
#pragma once

#include <string_view>

namespace freeflow::ffl {

// For what would have worked on a plain NIC. Prints the first 20, or all with FREEFLOW_VERBOSE=1.
void Warn(std::string_view message, std::string_view detail = {});

// For what any device refuses, and programs may try on purpose. Prints with FREEFLOW_VERBOSE=1.
void Explain(std::string_view message);

// What this thread has last given to either.
std::string_view LastCause();
void ForgetCause();

}  // namespace freeflow::ffl
