// `freeflow` as a chained CNI plugin. It changes nothing in the network: it gives the namespace a
// virtual NIC with the addresses that earlier plugins have set.
#pragma once

namespace freeflow::cli {

// Takes its request from the environment and the standard input, as the CNI specification has it.
// Returns the exit status.
int RunAsCniPlugin();

}  // namespace freeflow::cli
