// One suite for every store. It starts etcd itself, on loopback.
#include "ffo/store/store.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sqlite3.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "ffo/base/os/unique_fd.h"
#include "ffo/store/etcd_gateway.h"
#include "ffo/store/etcd_store.h"
#include "ffo/store/sqlite_store.h"

namespace freeflow::ffo {
namespace {

using std::chrono::seconds;

std::filesystem::path NewFolder() {
  std::string pattern = testing::TempDir() + "storeXXXXXX";
  return mkdtemp(pattern.data());
}

std::string FreeUrl() {
  const os::UniqueFd probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

class Subject {
 public:
  virtual ~Subject() = default;
  // After `kill -9` of whatever keeps the data, if that is another process.
  virtual std::unique_ptr<Store> Reopen() = 0;
  virtual void ForgetHistory(Store& store) = 0;

 protected:
  std::filesystem::path folder = NewFolder();
};

class Sqlite final : public Subject {
  std::unique_ptr<Store> Reopen() override { return std::move(*OpenSqlite(folder / "state.db")); }

  void ForgetHistory(Store& store) override {
    Transaction filler;
    for (size_t i = 0; i < Transaction::kMaxSteps; ++i)
      filler.writes.push_back({"z" + std::to_string(i), ""});
    for (size_t i = 0; i <= kSqliteHistory; i += filler.writes.size())
      ASSERT_TRUE(store.Commit(filler));
  }
};

class Etcd final : public Subject {
 public:
  ~Etcd() override { Kill(); }

 private:
  void Kill() const {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  std::unique_ptr<Store> Reopen() override {
    Kill();
    const std::string members = "default=" + peer_url_;
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
      execlp("etcd", "etcd", "--data-dir", folder.c_str(), "--listen-client-urls", url_.c_str(),
             "--advertise-client-urls", url_.c_str(), "--listen-peer-urls", peer_url_.c_str(),
             "--initial-advertise-peer-urls", peer_url_.c_str(), "--initial-cluster",
             members.c_str(), "--heartbeat-interval=20", "--election-timeout=100", nullptr);
      _exit(1);
    }
    std::unique_ptr<Store> store = OpenEtcd({url_}, {});
    for (int tries = 0; tries < 6 && !store->List("a"); ++tries) {
    }
    return store;
  }

  void ForgetHistory(Store& store) override {
    const Revision latest = **store.Commit({{}, {{"z", ""}}});
    ASSERT_TRUE(EtcdGateway({url_}, {}).Call("/v3/kv/compaction", {{"revision", latest}}));
  }

  std::string url_ = FreeUrl();
  std::string peer_url_ = FreeUrl();
  pid_t pid_ = 0;
};

class StoreContract : public testing::TestWithParam<std::string> {
 protected:
  Revision Put(const std::string& key, std::optional<std::string> value, LeaseId lease = {}) {
    return **store_->Commit({{}, {{key, std::move(value), lease}}});
  }

  static std::string Show(const std::vector<Entry>& entries) {
    std::string text;
    for (const Entry& entry : entries)
      text += entry.key + "=" + entry.value.value_or("(gone)") + " ";
    return text;
  }
  std::string Listed(const std::string& prefix) { return Show(store_->List(prefix)->entries); }

  // Calls `meanwhile` once the watch is under way.
  std::string Watched(Revision after, size_t count, const std::function<void()>& meanwhile) {
    std::vector<Entry> seen;
    bool started = false;
    store_->Watch("a/", after, [&](const Entries& changes) {
      seen.insert(seen.end(), changes.entries.begin(), changes.entries.end());
      if (!std::exchange(started, true)) meanwhile();
      if (seen.size() >= count) store_->Interrupt();
    });
    return Show(seen);
  }

  std::unique_ptr<Subject> subject_ =
      GetParam() == "etcd" ? std::unique_ptr<Subject>(new Etcd) : std::make_unique<Sqlite>();
  std::unique_ptr<Store> store_ = subject_->Reopen();
};

TEST_P(StoreContract, ListsOnePrefixInOrderWithAnyBytesHoweverLong) {
  const std::string odd("\0\xff\n", 3);
  Put("a/2", odd);
  Put("a/1", "");
  const Revision last = Put("a0", "outside");
  EXPECT_EQ(Listed("a/"), "a/1= a/2=" + odd + " ");
  EXPECT_EQ(store_->List("a/")->revision, last);
  for (int batch = 0; batch < 101; ++batch) {
    Transaction many;
    for (int i = 0; i < 100; ++i)
      many.writes.push_back({"b/" + std::to_string(batch * 100 + i), "x"});
    ASSERT_TRUE(store_->Commit(many));
  }
  EXPECT_EQ(store_->List("b/")->entries.size(), 10'100);
}

TEST_P(StoreContract, WritesAllOrNothingAsItsConditionsSay) {
  const Revision first = Put("a/1", "one");
  const std::vector<Transaction::Write> writes = {{"a/1", std::nullopt}, {"a/2", "two"}};
  for (const Transaction::Condition& unmet : std::vector<Transaction::Condition>{
           {"a/1", 0}, {"a/1", first + 1}, {"a/9", first}, {"a/", 0, true}})
    EXPECT_FALSE(*store_->Commit({{{"b", 0}, unmet}, writes})) << unmet.key;
  EXPECT_EQ(Listed("a/"), "a/1=one ");
  EXPECT_GT(*store_->Commit({{{"a/1", first}, {"a/", 0}, {"b/", 0, true}}, writes}), first);
  EXPECT_EQ(Listed("a/"), "a/2=two ");
}

TEST_P(StoreContract, OfManyThatRaceForAKeyOneGetsIt) {
  std::vector<std::future<bool>> racers(8);
  for (auto& racer : racers)
    racer = std::async(std::launch::async,
                       [&] { return store_->Commit({{{"a", 0}}, {{"a", "mine"}}})->has_value(); });
  EXPECT_EQ(std::ranges::count_if(racers, [](auto& racer) { return racer.get(); }), 1);
}

TEST_P(StoreContract, AWatchGivesWhatWasMissedAndThenWhatComes) {
  const Revision start = Put("a/1", "known");
  Put("a/2", "missed");
  Put("b", "outside");
  EXPECT_EQ(Watched(start, 2, [&] { Put("a/1", std::nullopt); }), "a/2=missed a/1=(gone) ");
}

TEST_P(StoreContract, AWatchSaysWhenItsStartIsForgottenOrHasNotCome) {
  const Revision start = Put("a/1", "one");
  Put("a/1", "two");
  subject_->ForgetHistory(*store_);
  for (const Revision after : {start, start + 1'000'000})
    EXPECT_EQ(store_->Watch("a/", after, [](const Entries&) {}).code, ESTALE);
}

TEST_P(StoreContract, AKeyLastsWhileItsLeaseIsRenewed) {
  const LeaseId kept = *store_->Grant(seconds(2));
  const LeaseId dropped = *store_->Grant(seconds(2));
  Put("a/kept", "", kept);
  const Revision start = Put("a/dropped", "", dropped);
  const std::jthread renewer([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && *store_->Renew(kept))
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  EXPECT_EQ(Watched(start, 1, [] {}), "a/dropped=(gone) ");
  EXPECT_EQ(Listed("a/"), "a/kept= ");
  EXPECT_FALSE(*store_->Renew(dropped));
  EXPECT_FALSE(store_->Commit({{}, {{"a/late", "", dropped}}}));
}

TEST_P(StoreContract, WhatWasAcknowledgedIsThereAfterARestart) {
  Put("a/1", "one");
  Put("a/2", "two");
  const Revision last = Put("a/2", std::nullopt);
  store_.reset();
  store_ = subject_->Reopen();
  EXPECT_EQ(Listed("a/"), "a/1=one ");
  EXPECT_GT(Put("a/3", ""), last);
}

INSTANTIATE_TEST_SUITE_P(, StoreContract, testing::Values("sqlite", "etcd"),
                         [](const auto& test) { return test.param; });

TEST(SqliteFile, IsRefusedWhileInUseAndIfALaterVersionWroteIt) {
  const std::filesystem::path file = NewFolder() / "state.db";
  {
    const auto first = OpenSqlite(file);
    EXPECT_TRUE(first && !OpenSqlite(file));
  }
  sqlite3* database = nullptr;
  sqlite3_open(file.c_str(), &database);
  sqlite3_exec(database, "PRAGMA user_version = 2", nullptr, nullptr, nullptr);
  sqlite3_close(database);
  EXPECT_NE(OpenSqlite(file).error().message.find("later FreeFlow"), std::string::npos);
}

}  // namespace
}  // namespace freeflow::ffo
