#include "ffo/store/etcd_gateway.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <random>
#include <thread>

#include "ffo/base/names/names.h"

namespace freeflow::ffo {
namespace {

using nlohmann::json;

constexpr std::chrono::seconds kTimeout{5};
constexpr int64_t kConnectMs = 1500;
constexpr int64_t kSilentSeconds = 2;
constexpr size_t kMaxMessageBytes = size_t{1} << 30;

// The gRPC statuses that another try cannot change.
constexpr int kInvalidArgument = 3;
constexpr int kNotFound = 5;
constexpr int kPermissionDenied = 7;
constexpr int kResourceExhausted = 8;

constexpr const char* kHasUsers =
    "it has user authentication on, which FreeFlow does not use; run `etcdctl auth disable`, and "
    "let --client-cert-auth keep others out";
// What etcd says, some of it as plain text, and what that means for the operator.
constexpr std::array<std::pair<std::string_view, const char*>, 4> kKnownRefusals = {{
    {"404 page not found", "its JSON gateway is off; start it with --enable-grpc-gateway=true"},
    {"CommonName of client sending a request against gateway", kHasUsers},
    {"etcdserver: user name is empty", kHasUsers},
    {"database space exceeded", kEtcdIsFull},
}};

Result<> KnownRefusalIn(std::string_view line) {
  for (const auto& [words, meaning] : kKnownRefusals) {
    if (line.find(words) != std::string_view::npos) return Failure{meaning, EINVAL};
  }
  return {};
}

// A call's error is at the top, and a stream's is an object of its own.
Result<> ErrorIn(const json& message) {
  if (!message.is_object()) return Failure{"it does not answer as etcd 3.4 or later does"};
  if (!message.contains("error") && !message.contains("code")) return {};
  const json& error = message.contains("code") ? message : message["error"];
  const int code = error.value("code", error.value("grpc_code", 0));
  const bool final = code == kInvalidArgument || code == kNotFound || code == kPermissionDenied ||
                     code == kResourceExhausted;
  return Failure{Quoted(error.value("message", "")), final ? EINVAL : 0};
}

void SetBlob(CURL* handle, CURLoption option, std::string& text) {
  curl_blob blob{text.data(), text.size(), CURL_BLOB_NOCOPY};
  curl_easy_setopt(handle, option, &blob);
}

std::shared_ptr<void> NewHandle(std::optional<Token::Credentials>& credentials) {
  // A member that has lost its leader then ends streams, and does not just fall silent.
  static curl_slist* const headers =
      curl_slist_append(curl_slist_append(nullptr, "Grpc-Metadata-hasleader: true"), "Expect:");
  CURL* handle = curl_easy_init();
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, int64_t{CURL_HTTP_VERSION_1_1});
  for (const CURLoption one :
       {CURLOPT_NOSIGNAL, CURLOPT_TCP_KEEPALIVE, CURLOPT_TCP_KEEPINTVL, CURLOPT_TCP_KEEPIDLE})
    curl_easy_setopt(handle, one, int64_t{1});
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, int64_t{0});
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, kConnectMs);
  if (credentials) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, nullptr);
    curl_easy_setopt(handle, CURLOPT_CAPATH, nullptr);
    SetBlob(handle, CURLOPT_CAINFO_BLOB, credentials->authority);
    SetBlob(handle, CURLOPT_SSLCERT_BLOB, credentials->certificate);
    SetBlob(handle, CURLOPT_SSLKEY_BLOB, credentials->key);
  }
  return {handle, curl_easy_cleanup};
}

}  // namespace

struct EtcdGateway::Exchange {
  using Clock = std::chrono::steady_clock;

  // Each message of a stream ends with a new line.
  bool Take(std::string_view bytes) {
    heard = Clock::now();
    for (size_t end = 0; outcome && (end = bytes.find('\n')) != std::string::npos;
         bytes.remove_prefix(end + 1)) {
      line.append(bytes.substr(0, end));
      EndLine();
    }
    line.append(bytes);
    return outcome && line.size() < kMaxMessageBytes;
  }

  void EndLine() {
    if (line.empty() || !outcome) return;
    const std::string text = std::exchange(line, {});
    const json message = json::parse(text, nullptr, false);
    try {
      outcome = ErrorIn(message);
      if (!outcome && !KnownRefusalIn(text)) outcome = KnownRefusalIn(text);
      if (outcome) outcome = on_message(message.contains("result") ? message["result"] : message);
    } catch (const json::exception&) {
      outcome = ErrorIn(nullptr);
    }
    ++messages;
  }

  // A stream may be silent once it has begun.
  bool IsOverdue() const {
    return !(ends && messages != 0) && Clock::now() - heard > std::chrono::seconds(kSilentSeconds);
  }

  size_t turn;
  std::string path;
  std::string body;
  std::function<Result<>(const json&)> on_message;
  std::function<bool()> ends;  // a stream's
  Clock::time_point heard = Clock::now();
  std::string line;
  size_t messages = 0;
  Result<> outcome;
};

EtcdGateway::EtcdGateway(std::vector<std::string> urls,
                         std::optional<Token::Credentials> credentials)
    : urls_(std::move(urls)), credentials_(std::move(credentials)), turn_(std::random_device()()) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

Result<> EtcdGateway::Perform(Exchange& exchange) {
  std::unique_lock lock(mutex_);
  if (idle_handles_.empty()) idle_handles_.push_back(NewHandle(credentials_));
  std::shared_ptr<void> owner = std::move(idle_handles_.back());
  idle_handles_.pop_back();
  lock.unlock();

  CURL* handle = owner.get();
  const std::string& url = urls_[exchange.turn % urls_.size()];
  const curl_write_callback write = [](char* bytes, size_t, size_t size, void* to) -> size_t {
    return static_cast<Exchange*>(to)->Take({bytes, size}) ? size : 0;
  };
  const curl_xferinfo_callback check = [](void* of, curl_off_t, curl_off_t, curl_off_t,
                                          curl_off_t) -> int {
    const auto& checked = *static_cast<Exchange*>(of);
    return checked.IsOverdue() || (checked.ends && checked.ends());
  };
  curl_easy_setopt(handle, CURLOPT_URL, (url + exchange.path).c_str());
  curl_easy_setopt(handle, CURLOPT_POSTFIELDS, exchange.body.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, write);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, check);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &exchange);
  const CURLcode code = curl_easy_perform(handle);
  if (code == CURLE_OK) exchange.EndLine();

  if (exchange.outcome && (code != CURLE_OK || exchange.messages == 0)) {
    exchange.outcome =
        Failure{code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_OK ? "it does not answer"
                                                                      : curl_easy_strerror(code)};
  }
  if (!exchange.outcome) {
    const Failure& failure = exchange.outcome.error();
    return Failure{fmt::format("etcd at {}: {}", url, failure.message), failure.code};
  }
  lock.lock();
  idle_handles_.push_back(std::move(owner));
  return {};
}

Result<json> EtcdGateway::Call(const std::string& path, const json& request) {
  const auto deadline = Exchange::Clock::now() + kTimeout;
  for (size_t tries = 1;; ++tries) {
    json reply;
    Exchange exchange{turn_, path, request.dump(), [&](const json& message) {
                        reply = message;
                        return Result<>();
                      }};
    const Result<> performed = Perform(exchange);
    if (performed) return reply;
    if (performed.error().code == EINVAL) return performed.error();
    turn_.compare_exchange_strong(exchange.turn, exchange.turn + 1);
    if (tries < urls_.size()) continue;
    if (Exchange::Clock::now() > deadline) {
      return Failure{performed.error().message + (credentials_
                                                      ? "; see that most of its members run, with "
                                                        "certificates from this token or --etcd-ca"
                                                      : "; see that most of its members run")};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

Failure EtcdGateway::Stream(const std::string& path, const json& request,
                            const std::function<Result<>(const json&)>& on_message) {
  Exchange exchange{turn_, path, request.dump(), on_message};
  exchange.ends = [this, turn = exchange.turn, interruptions = interruptions_.load()] {
    return turn != turn_ || interruptions != interruptions_;
  };
  const Result<> performed = Perform(exchange);
  Failure failure = performed ? Failure{"etcd ended the stream"} : performed.error();
  if (failure.code != ESTALE) turn_.compare_exchange_strong(exchange.turn, exchange.turn + 1);
  return failure;
}

}  // namespace freeflow::ffo
