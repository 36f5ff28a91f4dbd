// Connects as a task of SparkUCX does, and prints whether its worker could then be flushed:
//   ucx_connections OWN_IP
// It opens one endpoint through the RDMA CM and one by a worker's address, with other work after
// each, and only then calls ucp_worker_progress(). docs/applications.md says why that can hang.
#include <arpa/inet.h>
#include <ucp/api/ucp.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

// Several ticks of the timer on which UCX's own thread takes datagrams.
constexpr std::chrono::milliseconds kOtherWork{500};
constexpr std::chrono::seconds kTimeout{20};
constexpr uint16_t kPort = 13337;

void Check(ucs_status_t status, const char* what) {
  if (status == UCS_OK) return;
  std::cerr << what << ": " << ucs_status_string(status) << '\n';
  std::_Exit(1);
}

ucp_worker_h CreateWorker() {
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                              .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  Check(ucp_init(&features, nullptr, &context), "ucp_init");
  const ucp_worker_params_t defaults{};
  ucp_worker_h worker = nullptr;
  Check(ucp_worker_create(context, &defaults, &worker), "ucp_worker_create");
  return worker;
}

void Connect(ucp_worker_h worker, ucp_ep_params_t params) {
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t status) { Check(status, "endpoint"); };
  ucp_ep_h endpoint = nullptr;
  Check(ucp_ep_create(worker, &params, &endpoint), "ucp_ep_create");
}

void Accept(ucp_conn_request_h request, void* worker) {
  Connect(static_cast<ucp_worker_h>(worker),
          {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

void Serve(ucp_worker_h worker, const ucs_sock_addr_t& address) {
  const ucp_listener_params_t params{
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
      .sockaddr = address,
      .conn_handler = {Accept, worker}};
  ucp_listener_h listener = nullptr;
  Check(ucp_listener_create(worker, &params, &listener), "ucp_listener_create");
  std::thread([worker] {
    for (;;) {
      if (ucp_worker_progress(worker) == 0) Check(ucp_worker_wait(worker), "ucp_worker_wait");
    }
  }).detach();
}

ucs_status_t Flush(ucp_worker_h worker) {
  const ucp_request_param_t defaults{};
  void* request = ucp_worker_flush_nbx(worker, &defaults);
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  const Clock::time_point deadline = Clock::now() + kTimeout;
  while (ucp_request_check_status(request) == UCS_INPROGRESS && Clock::now() < deadline)
    ucp_worker_progress(worker);
  return ucp_request_check_status(request);
}

}  // namespace

int main(int argc, char** argv) {
  sockaddr_in own{.sin_family = AF_INET, .sin_port = htons(kPort)};
  if (argc != 2 || inet_pton(AF_INET, argv[1], &own.sin_addr) != 1)
    Check(UCS_ERR_INVALID_PARAM, "OWN_IP");
  const ucs_sock_addr_t socket_address{reinterpret_cast<sockaddr*>(&own), sizeof own};

  ucp_worker_h server = CreateWorker();
  ucp_address_t* worker_address = nullptr;
  size_t length = 0;
  Check(ucp_worker_get_address(server, &worker_address, &length), "ucp_worker_get_address");
  Serve(server, socket_address);

  ucp_worker_h task = CreateWorker();
  Connect(task, {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                 .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                 .sockaddr = socket_address});
  std::this_thread::sleep_for(kOtherWork);
  Connect(task, {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = worker_address});
  std::this_thread::sleep_for(kOtherWork);
  const ucs_status_t status = Flush(task);
  std::cout << "flush: " << ucs_status_string(status) << '\n' << std::flush;
  // The server's thread still runs.
  std::_Exit(0);
}
