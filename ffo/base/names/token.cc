#include "ffo/base/names/token.h"

#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <fstream>
#include <memory>

#include "ffo/base/names/address_text.h"
#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::ffo {
namespace {

constexpr size_t kShortestToken = 32;
constexpr size_t kLongestToken = 4096;
constexpr const char* kAuthorityName = "FreeFlow cluster";

using KeyPair = std::shared_ptr<EVP_PKEY>;
using Certificate = std::shared_ptr<X509>;
using Extensions = std::vector<std::pair<int, std::string>>;

bool SetName(X509_NAME* name, const char* text) {
  return X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(text), -1, -1, 0) == 1;
}

// It is good for as long as the token is, whatever the hosts' clocks say. Null if OpenSSL refuses.
Certificate Sign(const char* subject, const KeyPair& key, const KeyPair& signer, uint64_t serial,
                 const Extensions& extensions) {
  const Certificate made(X509_new(), X509_free);
  X509* x509 = made.get();
  bool ok = key && signer && X509_set_version(x509, X509_VERSION_3) == 1 &&
            ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), serial) == 1 &&
            ASN1_TIME_set_string_X509(X509_getm_notBefore(x509), "19700101000000Z") == 1 &&
            ASN1_TIME_set_string_X509(X509_getm_notAfter(x509), "99991231235959Z") == 1 &&
            SetName(X509_get_subject_name(x509), subject) &&
            SetName(X509_get_issuer_name(x509), kAuthorityName) &&
            X509_set_pubkey(x509, key.get()) == 1;
  for (const auto& [kind, value] : extensions) {
    const std::shared_ptr<X509_EXTENSION> extension(
        X509V3_EXT_nconf_nid(nullptr, nullptr, kind, value.c_str()), X509_EXTENSION_free);
    ok = ok && extension && X509_add_ext(x509, extension.get(), -1) == 1;
  }
  return ok && X509_sign(x509, signer.get(), nullptr) > 0 ? made : nullptr;
}

template <typename Write>
std::string Pem(Write write) {
  const std::shared_ptr<BIO> sink(BIO_new(BIO_s_mem()), BIO_free);
  write(sink.get());
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(sink.get(), &text));
  return {text, size};
}

}  // namespace

Result<Token> Token::FromFile(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) return os::SystemFailure("cannot read the token in " + path.string());
  std::string token(kLongestToken + 1, '\0');
  token.resize(file.read(token.data(), std::ssize(token)).gcount());
  // Editors and terminals add these.
  if (token.starts_with("\xef\xbb\xbf")) token.erase(0, 3);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (token.size() >= kShortestToken && file.eof()) return Token(std::move(token));
  return Failure{"the token in " + path.string() +
                 " needs 32 to 4096 characters; make one with `openssl rand -hex 32`"};
}

Token::Key Token::KeyFor(std::string_view purpose) const {
  Key key{};
  if (HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
           reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), key.data(),
           nullptr) == nullptr)
    std::abort();
  return key;
}

Result<Token::Credentials> Token::Issue(const std::vector<std::string>& hosts) const {
  // etcd's gateway is a client of its own server, so a server's certificate serves both.
  Extensions uses = {{NID_ext_key_usage, hosts.empty() ? "clientAuth" : "clientAuth,serverAuth"}};
  std::string names;
  for (const std::string& host : hosts) {
    const bool is_address = ParseAddress(host).has_value();
    if (!is_address) RETURN_IF_ERROR(CheckName("host", host));
    names += (names.empty() ? "" : ",") + ((is_address ? "IP:" : "DNS:") + host);
  }
  if (!hosts.empty()) uses.emplace_back(NID_subject_alt_name, names);

  const Key seed = KeyFor("certificate authority");
  const KeyPair signer(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()),
      EVP_PKEY_free);
  const KeyPair key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  uint64_t serial = 0;
  RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial);
  const Certificate authority =
      Sign(kAuthorityName, signer, signer, 1,
           {{NID_basic_constraints, "critical,CA:TRUE"}, {NID_key_usage, "critical,keyCertSign"}});
  const Certificate own = Sign(hosts.empty() ? "ffo" : "etcd", key, signer, serial | 2, uses);
  if (!authority || !own)
    return Failure{"OpenSSL makes no Ed25519 certificates; see its configuration"};
  return Credentials{
      Pem([&](BIO* sink) { PEM_write_bio_X509(sink, authority.get()); }),
      Pem([&](BIO* sink) { PEM_write_bio_X509(sink, own.get()); }), Pem([&](BIO* sink) {
        PEM_write_bio_PrivateKey(sink, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
      })};
}

}  // namespace freeflow::ffo
