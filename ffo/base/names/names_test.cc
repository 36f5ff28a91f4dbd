#include "ffo/base/names/names.h"

#include <gtest/gtest.h>

#include <fstream>

#include "ffo/base/names/address_text.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/names/store_url.h"
#include "ffo/base/names/token.h"

namespace freeflow::ffo {
namespace {

Result<Token> TokenOf(const std::string& text) {
  const std::string path = testing::TempDir() + "token";
  std::ofstream(path) << text;
  return Token::FromFile(path);
}

TEST(Token, GivesTheSameKeysHoweverItsFileWasSaved) {
  const std::string secret(32, 'a');
  const Token plain = *TokenOf(secret);
  const Token saved = *TokenOf("\xef\xbb\xbf" + secret + "\r\n");
  EXPECT_EQ(plain.KeyFor("links"), saved.KeyFor("links"));
  EXPECT_NE(plain.KeyFor("links"), plain.KeyFor("other"));
  EXPECT_EQ(plain.Issue()->authority, saved.Issue({"192.0.2.1", "etcd.example"})->authority);
  EXPECT_NE(plain.Issue()->authority, TokenOf(secret + "b")->Issue()->authority);
  EXPECT_FALSE(plain.Issue({"a,DNS:b"}));
}

TEST(Token, AShortOneIsRefused) {
  EXPECT_NE(TokenOf("secret\n").error().message.find("openssl rand"), std::string::npos);
}

TEST(NodeAddress, HasADefaultPortAndRefusesTheRest) {
  EXPECT_EQ(FormatNode(*ParseNode("192.0.2.1")), "192.0.2.1:7460");
  EXPECT_EQ(FormatNode(*ParseNode("192.0.2.1:9")), "192.0.2.1:9");
  for (const char* bad :
       {"", "host", "0.0.0.0", "192.0.2.1:", "192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:9x"})
    EXPECT_FALSE(ParseNode(bad)) << bad;
}

TEST(StoreUrl, UsesTlsUnlessEveryMemberIsOnLoopback) {
  using Urls = std::vector<std::string>;
  EXPECT_EQ(StoreUrl::Parse("etcd://127.0.0.2,[::1]:9/")->HttpUrls(),
            Urls({"http://127.0.0.2:2379", "http://[::1]:9"}));
  EXPECT_EQ(StoreUrl::Parse("etcd://localhost,etcd://a.example")->HttpUrls(),
            Urls({"https://localhost:2379", "https://a.example:2379"}));
  EXPECT_TRUE(StoreUrl::Parse("etcds://localhost")->uses_tls);
  for (const char* bad :
       {"", "etcd://", "http://a", "a:1", "etcd://a:0", "etcd://a/b", "etcd://u@a", "etcd://a,,b"})
    EXPECT_FALSE(StoreUrl::Parse(bad)) << bad;
}

TEST(Prefix, ReadsBothFamilies) {
  EXPECT_EQ(Prefix::Parse("10.0.0.1")->Format(), "10.0.0.1/32");
  EXPECT_EQ(Prefix::Parse("FD00:0::1/64")->Format(), "fd00::1/64");
  for (const char* bad :
       {"10.0.0/8", "10.0.0.1/", "10.0.0.1/33", "10.0.0.1/-1", "010.0.0.1", "::/129"})
    EXPECT_FALSE(Prefix::Parse(bad)) << bad;
  for (const char* unfit : {"127.0.0.2", "224.0.0.1", "10.0.0.255/24", "::1", "fe80::1", "ff02::1"})
    EXPECT_FALSE(Prefix::Parse(unfit)->SuitsAContainer()) << unfit;
}

TEST(Quoted, PassesNoControlCharacterOn) { EXPECT_EQ(Quoted("a\x1b[2J\n"), R"("a\x1b[2J\n")"); }

}  // namespace
}  // namespace freeflow::ffo
