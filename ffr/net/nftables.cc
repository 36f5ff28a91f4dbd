#include "ffr/net/nftables.h"

#include <linux/netlink.h>
#include <nftables/libnftables.h>
#include <sys/socket.h>

#include <memory>

#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::net {

Result<> RunNftables(const std::string& commands) {
  // The library ends the process if it cannot make this socket.
  if (!os::UniqueFd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER)))
    return os::SystemFailure("cannot reach nftables");
  const std::unique_ptr<nft_ctx, void (*)(nft_ctx*)> context(nft_ctx_new(NFT_CTX_DEFAULT),
                                                             nft_ctx_free);
  nft_ctx_buffer_output(context.get());
  nft_ctx_buffer_error(context.get());
  if (nft_run_cmd_from_buffer(context.get(), commands.c_str()) == 0) return {};
  const std::string error = nft_ctx_get_error_buffer(context.get());
  return Failure{"nftables refuses a filter: " + error.substr(0, error.find('\n'))};
}

}  // namespace freeflow::net
