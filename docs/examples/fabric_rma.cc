// One-sided access with libfabric's verbs provider: the client writes to the server's memory and
// reads it back.
//
//   fabric_rma           the server
//   fabric_rma ADDRESS   the client
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

namespace {

constexpr const char* kPort = "7471";
constexpr size_t kWords = size_t{1} << 17;
constexpr size_t kBytes = kWords * sizeof(uint64_t);
constexpr int kForEver = -1;

// The server sends this with its acceptance.
struct Target {
  uint64_t address;
  uint64_t key;
};

// Ending the process frees whatever libfabric holds.
void Must(const char* what, ssize_t result) {
  if (result >= 0) return;
  std::fprintf(stderr, "cannot %s: %s\n", what, fi_strerror(static_cast<int>(-result)));
  std::exit(1);
}

fi_info* Find(const char* server) {
  fi_info* hints = fi_allocinfo();
  hints->caps = FI_MSG | FI_RMA;
  hints->mode = FI_RX_CQ_DATA;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_MSG;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup("verbs");
  fi_info* info = nullptr;
  Must("find a verbs device", fi_getinfo(FI_VERSION(1, 9), server, kPort,
                                         server == nullptr ? FI_SOURCE : 0, hints, &info));
  fi_freeinfo(hints);
  return info;
}

struct Side {
  explicit Side(const char* server) : info(Find(server)) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    Must("open the fabric", fi_fabric(info->fabric_attr, &fabric, nullptr));
    Must("open an event queue", fi_eq_open(fabric, &attributes, &events, nullptr));
  }

  // What it returns lasts until the next call.
  const fi_eq_cm_entry& Await(uint32_t expected) {
    uint32_t event = 0;
    Must("connect", fi_eq_sread(events, &event, entry.data(), entry.size(), kForEver, 0));
    Must("follow the peer", event == expected ? 0 : -FI_ECONNABORTED);
    return *reinterpret_cast<fi_eq_cm_entry*>(entry.data());
  }

  void Open(fi_info* of) {
    fid_domain* domain = nullptr;
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
    Must("open the domain", fi_domain(fabric, of, &domain, nullptr));
    Must("open a completion queue", fi_cq_open(domain, &attributes, &completions, nullptr));
    Must("open an endpoint", fi_endpoint(domain, of, &endpoint, nullptr));
    Must("bind the events", fi_ep_bind(endpoint, &events->fid, 0));
    Must("bind the completions", fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
    Must("enable the endpoint", fi_enable(endpoint));
    Must("register memory", fi_mr_reg(domain, memory.data(), kBytes,
                                      FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0,
                                      0, &region, nullptr));
  }

  void Complete() const {
    fi_cq_entry done{};
    Must("complete a transfer", fi_cq_sread(completions, &done, 1, nullptr, kForEver));
  }

  fi_info* info;
  fid_fabric* fabric = nullptr;
  fid_eq* events = nullptr;
  fid_cq* completions = nullptr;
  fid_ep* endpoint = nullptr;
  fid_mr* region = nullptr;
  std::vector<uint64_t> memory = std::vector<uint64_t>(kWords);
  alignas(fi_eq_cm_entry) std::array<char, 512> entry{};
};

std::vector<uint64_t> Pattern() {
  std::vector<uint64_t> words(kWords);
  std::iota(words.begin(), words.end(), 1);
  return words;
}

void Serve(Side& side) {
  fid_pep* listener = nullptr;
  Must("open a listener", fi_passive_ep(side.fabric, side.info, &listener, nullptr));
  Must("bind the listener", fi_pep_bind(listener, &side.events->fid, 0));
  Must("listen", fi_listen(listener));
  side.Open(side.Await(FI_CONNREQ).info);
  const Target target{reinterpret_cast<uint64_t>(side.memory.data()), fi_mr_key(side.region)};
  Must("accept", fi_accept(side.endpoint, &target, sizeof target));
  side.Await(FI_CONNECTED);
  side.Await(FI_SHUTDOWN);
}

void WriteAndRead(Side& side) {
  side.Open(side.info);
  Must("connect", fi_connect(side.endpoint, side.info->dest_addr, nullptr, 0));
  Target target{};
  std::memcpy(&target, side.Await(FI_CONNECTED).data, sizeof target);
  void* memory = side.memory.data();
  void* descriptor = fi_mr_desc(side.region);
  std::memcpy(memory, Pattern().data(), kBytes);
  Must("write",
       fi_write(side.endpoint, memory, kBytes, descriptor, 0, target.address, target.key, nullptr));
  side.Complete();
  std::memset(memory, 0, kBytes);
  Must("read",
       fi_read(side.endpoint, memory, kBytes, descriptor, 0, target.address, target.key, nullptr));
  side.Complete();
  Must("disconnect", fi_shutdown(side.endpoint, 0));
}

}  // namespace

int main(int argc, char** argv) {
  const char* server = argc > 1 ? argv[1] : nullptr;
  Side side(server);
  server == nullptr ? Serve(side) : WriteAndRead(side);
  const bool right = side.memory == Pattern();
  std::printf("%zu bytes %s: %s\n", kBytes, server == nullptr ? "written here" : "read back",
              right ? "right" : "WRONG");
  return right ? 0 : 1;
}
