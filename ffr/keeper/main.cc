// libexec/freeflow/card-keeper. The router starts it, with a socket as its standard input.
#include <rdma/ib_user_ioctl_verbs.h>
#include <unistd.h>

#include <csignal>

#include "ffr/keeper/keeper.h"

int main() {
  // What ends the router must not end this process first.
  setsid();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  freeflow::router::RunKeeper(STDIN_FILENO, RDMA_DRIVER_MLX5);
  return 0;
}
