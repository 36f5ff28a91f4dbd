// Tells this host's router what it needs of the cluster's state, a bounded piece at a time.
#pragma once

#include "ffo/client/channel.h"
#include "ffo/daemon/view.h"

namespace freeflow::ffo {

// Answers the `follow` that came on `channel`, and those after it, until the router goes.
void FeedRouter(View& view, Channel& channel);

// Waits, within reason, until the router has acted on all that the view has now.
void AwaitRouter(View& view);

}  // namespace freeflow::ffo
