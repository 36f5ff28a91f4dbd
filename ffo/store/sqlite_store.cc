#include "ffo/store/sqlite_store.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <variant>

namespace freeflow::ffo {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kSchemaVersion = 1;
constexpr const char* kSetUp = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  BEGIN EXCLUSIVE;
  CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, value BLOB, revision INTEGER NOT NULL, lease INTEGER NOT NULL,
    checksum INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS latest (revision INTEGER NOT NULL);
  INSERT INTO latest SELECT 1 WHERE NOT EXISTS (SELECT * FROM latest);
  UPDATE latest SET revision = revision + 1 WHERE EXISTS (SELECT * FROM entries WHERE lease != 0);
  DELETE FROM entries WHERE lease != 0;
  PRAGMA user_version = 1;
  COMMIT;)";

// FNV-1a. SQLite checks the structure of its file, but not what a row holds.
int64_t ChecksumOf(std::string_view key, std::string_view value) {
  uint64_t sum = 0xcbf29ce484222325 ^ key.size();
  for (const std::string_view part : {key, value}) {
    for (const char c : part) sum = (sum ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  }
  return static_cast<int64_t>(sum);
}

Failure Damage(const std::filesystem::path& file, std::string_view cause) {
  return {fmt::format(
      "{} is damaged ({}); move it and its -wal file aside, and apply your exported policy",
      file.string(), cause)};
}

class SqliteStore final : public Store {
 public:
  Result<> Open(const std::filesystem::path& file) {
    file_ = file;
    sqlite3* database = nullptr;
    const int opened = sqlite3_open(file.c_str(), &database);
    database_ = {database, sqlite3_close};
    int64_t version = 0;
    if (opened != SQLITE_OK || !Run("PRAGMA locking_mode = EXCLUSIVE") ||
        !ReadNumber("PRAGMA user_version", {}, version))
      return Trouble();
    if (version > kSchemaVersion)
      return Failure{file.string() + " was written by a later FreeFlow; install that version"};
    RETURN_IF_ERROR(Verify(version));
    if (sqlite3_exec(database, kSetUp, nullptr, nullptr, nullptr) != SQLITE_OK ||
        !ReadNumber("SELECT revision FROM latest", {}, revision_))
      return Trouble();
    forgotten_ = revision_;
    return {};
  }

  Result<Entries> List(const std::string& prefix) override {
    const std::scoped_lock lock(mutex_);
    ExpireLeases();
    Entries listing{.revision = revision_};
    if (!Run("SELECT key, value, revision FROM entries WHERE key >= ? AND key < ? ORDER BY key",
             {prefix, EndOf(prefix)}, [&](sqlite3_stmt* row) {
               listing.entries.push_back(
                   {Bytes(row, 0), Bytes(row, 1), sqlite3_column_int64(row, 2)});
             }))
      return Trouble();
    return listing;
  }

  Result<std::optional<Revision>> Commit(const Transaction& transaction) override {
    const std::scoped_lock lock(mutex_);
    ExpireLeases();
    for (const auto& [key, revision, is_prefix] : transaction.conditions) {
      Revision found = 0;
      if (!ReadNumber("SELECT revision FROM entries WHERE key >= ? AND key < ? LIMIT 1",
                      {key, is_prefix ? EndOf(key) : key + '\0'}, found))
        return Trouble();
      if (found != revision) return std::optional<Revision>();
    }
    for (const Transaction::Write& write : transaction.writes) {
      if (write.lease != LeaseId::kNone && !leases_.contains(write.lease))
        return Failure{"the lease has run out"};
    }
    RETURN_IF_ERROR(Write(transaction.writes));
    // SQLite takes a damaged log for one that a crash has cut short, and drops the rest in silence.
    if (transaction.is_irreplaceable) Run("PRAGMA wal_checkpoint(TRUNCATE)");
    return std::optional(revision_);
  }

  Failure Watch(const std::string& prefix, Revision after,
                const std::function<void(Entries)>& on_changes) override {
    std::unique_lock lock(mutex_);
    for (const uint64_t interruptions = interruptions_; interruptions == interruptions_;) {
      if (after < forgotten_ || after > revision_)
        return {"those changes are no longer known", ESTALE};
      Entries changes{.revision = revision_};
      std::copy_if(std::ranges::upper_bound(history_, after, {}, &Entry::revision), history_.end(),
                   std::back_inserter(changes.entries),
                   [&](const Entry& entry) { return entry.key.starts_with(prefix); });
      after = revision_;
      lock.unlock();
      on_changes(std::move(changes));
      lock.lock();
      while (!changed_.wait_for(lock, std::chrono::seconds(1), [&] {
        return revision_ != after || interruptions != interruptions_;
      }))
        ExpireLeases();
    }
    return {"the watch was interrupted", EINTR};
  }

  void Interrupt() override {
    const std::scoped_lock lock(mutex_);
    ++interruptions_;
    changed_.notify_all();
  }

  Result<LeaseId> Grant(std::chrono::seconds life) override {
    const std::scoped_lock lock(mutex_);
    return leases_.emplace(LeaseId{++last_lease_}, Lease{life, Clock::now() + life}).first->first;
  }

  Result<bool> Renew(LeaseId lease) override {
    const std::scoped_lock lock(mutex_);
    ExpireLeases();
    const auto found = leases_.find(lease);
    if (found != leases_.end()) found->second.end = Clock::now() + found->second.life;
    return found != leases_.end();
  }

 private:
  using Arguments = std::vector<std::variant<std::string_view, int64_t>>;
  struct Lease {
    std::chrono::seconds life;
    Clock::time_point end;
  };

  static std::string Bytes(sqlite3_stmt* row, int column) {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(row, column));
    return {bytes, bytes + sqlite3_column_bytes(row, column)};
  }

  bool Run(const char* sql, const Arguments& arguments = {},
           const std::function<void(sqlite3_stmt*)>& on_row = {}) {
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr) != SQLITE_OK)
      return false;
    int place = 0;
    for (const auto& argument : arguments) {
      const auto* bytes = std::get_if<std::string_view>(&argument);
      bytes != nullptr
          ? sqlite3_bind_blob64(statement, ++place, bytes->data(), bytes->size(), SQLITE_STATIC)
          : sqlite3_bind_int64(statement, ++place, std::get<int64_t>(argument));
    }
    while (sqlite3_step(statement) == SQLITE_ROW) {
      if (on_row) on_row(statement);
    }
    return sqlite3_finalize(statement) == SQLITE_OK;
  }

  bool ReadNumber(const char* sql, const Arguments& arguments, int64_t& number) {
    return Run(sql, arguments, [&](sqlite3_stmt* row) { number = sqlite3_column_int64(row, 0); });
  }

  // Before anything is written. To take damage for a new file would be to run with no policy.
  Result<> Verify(int64_t version) {
    bool sound = true;
    int64_t tables = 0;
    if (!Run("PRAGMA integrity_check", {},
             [&](sqlite3_stmt* row) { sound &= Bytes(row, 0) == "ok"; }) ||
        !ReadNumber("SELECT count(*) FROM sqlite_schema", {}, tables))
      return Trouble();
    if (sound && version == 0 && tables == 0) return {};
    const auto check = [&](sqlite3_stmt* row) {
      sound &= ChecksumOf(Bytes(row, 0), Bytes(row, 1)) == sqlite3_column_int64(row, 2);
    };
    if (!sound || version != kSchemaVersion ||
        !Run("SELECT key, value, checksum FROM entries", {}, check) || !sound)
      return Damage(file_, "it fails its checks");
    return {};
  }

  Failure Trouble() const {
    const char* cause = sqlite3_errmsg(database_.get());
    const int code = sqlite3_errcode(database_.get());
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
      return Damage(file_, cause);
    return {fmt::format("cannot use {}: {}; {}", file_.string(), cause,
                        code == SQLITE_FULL ? "free some space there"
                                            : "mend that, or set FREEFLOW_DIR to another folder")};
  }

  Result<> Write(const std::vector<Transaction::Write>& writes) {
    const Revision next = revision_ + 1;
    std::vector<Entry> changes;
    bool ok = Run("BEGIN");
    for (const auto& [key, value, lease] : writes) {
      ok = ok &&
           (value ? Run("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)",
                        {key, *value, next, static_cast<int64_t>(lease), ChecksumOf(key, *value)})
                  : Run("DELETE FROM entries WHERE key = ?", {key}));
      if (sqlite3_changes(database_.get()) != 0) changes.push_back({key, value, next});
    }
    if (!ok || !Run("UPDATE latest SET revision = ?", {next}) || !Run("COMMIT")) {
      Failure failure = Trouble();
      Run("ROLLBACK");
      return failure;
    }
    revision_ = next;
    std::ranges::move(changes, std::back_inserter(history_));
    for (; history_.size() > kSqliteHistory; history_.pop_front())
      forgotten_ = history_.front().revision;
    changed_.notify_all();
    return {};
  }

  void ExpireLeases() {
    std::erase_if(leases_, [&](const auto& lease) {
      std::vector<Transaction::Write> deletions;
      return lease.second.end <= Clock::now() &&
             Run("SELECT key FROM entries WHERE lease = ?", {static_cast<int64_t>(lease.first)},
                 [&](sqlite3_stmt* row) { deletions.push_back({Bytes(row, 0)}); }) &&
             Write(deletions);
    });
  }

  std::filesystem::path file_;
  std::shared_ptr<sqlite3> database_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Revision revision_ = 0;
  std::deque<Entry> history_;
  Revision forgotten_ = 0;  // the history has every change after this one
  uint64_t interruptions_ = 0;
  std::map<LeaseId, Lease> leases_;
  int64_t last_lease_ = 0;
};

}  // namespace

Result<std::unique_ptr<Store>> OpenSqlite(const std::filesystem::path& file) {
  std::error_code absent;
  if (std::filesystem::file_size(file, absent) == 0) return Damage(file, "it is empty");
  auto store = std::make_unique<SqliteStore>();
  if (const Result<> opened = store->Open(file); !opened) {
    store.reset();
    std::error_code ignored;
    if (std::filesystem::file_size(file, ignored) == 0) RemoveSqlite(file);
    return opened.error();
  }
  return std::unique_ptr<Store>(std::move(store));
}

void RemoveSqlite(const std::filesystem::path& file) {
  std::error_code ignored;
  for (const char* ending : {"", "-wal"}) std::filesystem::remove(file.string() + ending, ignored);
}

}  // namespace freeflow::ffo
