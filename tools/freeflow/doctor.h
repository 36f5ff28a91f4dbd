// `freeflow doctor`: what is wrong with this host, and how to fix it. It starts no router.
#pragma once

namespace freeflow::cli {

// Returns 1 if programs cannot run. What only limits them is a warning.
int Doctor(bool as_json);

}  // namespace freeflow::cli
