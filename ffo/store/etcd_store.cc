#include "ffo/store/etcd_store.h"

#include <openssl/evp.h>

#include <charconv>

#include "ffo/store/etcd_gateway.h"

namespace freeflow::ffo {
namespace {

using nlohmann::json;

constexpr int kEntriesPerPage = 10'000;

std::string Base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

// etcd leaves out a field that is empty or zero, and writes 64-bit numbers as text.
const json& Field(const json& object, const char* name) {
  static const json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string_view Text(const json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

int64_t Number(const json& value) {
  const std::string_view text = Text(value);
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string Bytes(const json& value) {
  const std::string_view text = Text(value);
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  bytes.resize(std::max(0, size - text.ends_with('=') - text.ends_with("==")));
  return bytes;
}

Entry EntryOf(const json& pair) {
  return {Bytes(Field(pair, "key")), Bytes(Field(pair, "value")),
          Number(Field(pair, "mod_revision"))};
}

Revision RevisionOf(const json& reply) { return Number(Field(Field(reply, "header"), "revision")); }
std::string ClusterOf(const json& reply) {
  return std::string(Text(Field(Field(reply, "header"), "cluster_id")));
}

class EtcdStore final : public Store {
 public:
  EtcdStore(std::vector<std::string> urls, std::optional<Token::Credentials> credentials)
      : gateway_(std::move(urls), std::move(credentials)) {}

  // The pages after the first are read at its revision.
  Result<Entries> List(const std::string& prefix) override {
    Entries listing;
    for (std::string from = prefix;; from = listing.entries.back().key + '\0') {
      const Result<json> page = gateway_.Call("/v3/kv/range", {{"key", Base64(from)},
                                                               {"range_end", Base64(EndOf(prefix))},
                                                               {"limit", kEntriesPerPage},
                                                               {"revision", listing.revision}});
      if (!page) return page.error();
      if (listing.revision == 0) listing.revision = RevisionOf(*page);
      for (const json& pair : Field(*page, "kvs")) listing.entries.push_back(EntryOf(pair));
      if (Field(*page, "more") != true || listing.entries.empty()) return listing;
    }
  }

  Result<std::optional<Revision>> Commit(const Transaction& transaction) override {
    json request = json::object();
    for (const auto& [key, revision, is_prefix] : transaction.conditions) {
      json comparison = {
          {"key", Base64(key)}, {"target", "MOD"}, {"result", "EQUAL"}, {"mod_revision", revision}};
      if (is_prefix) comparison["range_end"] = Base64(EndOf(key));
      request["compare"].push_back(std::move(comparison));
    }
    for (const auto& [key, value, lease] : transaction.writes) {
      json step = {{"key", Base64(key)}};
      if (value) step.update({{"value", Base64(*value)}, {"lease", IdOf(lease)}});
      request["success"].push_back(
          {{value ? "request_put" : "request_delete_range", std::move(step)}});
    }
    const Result<json> reply = gateway_.Call("/v3/kv/txn", request);
    if (!reply) return reply.error();
    return Field(*reply, "succeeded") == true ? std::optional(RevisionOf(*reply)) : std::nullopt;
  }

  Failure Watch(const std::string& prefix, Revision after,
                const std::function<void(Entries)>& on_changes) override {
    const json request = {{"key", Base64(prefix)},
                          {"range_end", Base64(EndOf(prefix))},
                          {"start_revision", after + 1}};
    return gateway_.Stream(
        "/v3/watch", {{"create_request", request}}, [&](const json& message) -> Result<> {
          if (Number(Field(message, "compact_revision")) != 0)
            return Failure{"it has compacted those changes", ESTALE};
          if (Field(message, "canceled") == true) return Failure{"it cancelled the watch"};
          // A cluster that was restored from a snapshot uses the later revisions again.
          if (Field(message, "created") == true &&
              (IsAnotherCluster(message) || RevisionOf(message) < after))
            return Failure{"its history is not the one that was followed", ESTALE};
          Entries changes;
          for (const json& event : Field(message, "events")) {
            Entry& entry = changes.entries.emplace_back(EntryOf(Field(event, "kv")));
            if (Field(event, "type") == "DELETE") entry.value.reset();
            after = entry.revision;
          }
          changes.revision = after;
          on_changes(std::move(changes));
          return {};
        });
  }

  void Interrupt() override { gateway_.Interrupt(); }

  Result<> CheckWritable() override {
    const Result<json> status = gateway_.Call("/v3/maintenance/status", json::object());
    for (const json& error : status ? Field(*status, "errors") : json()) {
      if (Text(error).find("alarm:NOSPACE") != std::string_view::npos)
        return Failure{std::string("etcd: ") + kEtcdIsFull};
      if (Text(error).find("alarm:") != std::string_view::npos)
        return Failure{"etcd has raised an alarm; see `etcdctl alarm list`"};
    }
    return {};
  }

  Result<LeaseId> Grant(std::chrono::seconds life) override {
    const Result<json> reply = gateway_.Call("/v3/lease/grant", {{"TTL", life.count()}});
    if (!reply) return reply.error();
    return LeaseId{Number(Field(*reply, "ID"))};
  }

  Result<bool> Renew(LeaseId lease) override {
    const Result<json> reply = gateway_.Call("/v3/lease/keepalive", {{"ID", IdOf(lease)}});
    if (!reply) return reply.error();
    return Number(Field(*reply, "TTL")) > 0;
  }

 private:
  static std::string IdOf(LeaseId lease) { return std::to_string(static_cast<int64_t>(lease)); }

  bool IsAnotherCluster(const json& message) {
    const size_t cluster = std::hash<std::string>()(ClusterOf(message));
    const size_t before = cluster_.exchange(cluster);
    return before != 0 && before != cluster;
  }

  EtcdGateway gateway_;
  std::atomic<size_t> cluster_{0};
};

}  // namespace

std::unique_ptr<Store> OpenEtcd(std::vector<std::string> urls,
                                std::optional<Token::Credentials> credentials) {
  return std::make_unique<EtcdStore>(std::move(urls), std::move(credentials));
}

}  // namespace freeflow::ffo
