#include "bench/staging/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "base/error.h"

namespace headrace::bench {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> own(T* object, void (*release)(T*)) {
  if (object == nullptr) fail(ErrorKind::kUnavailable, "OpenSSL could not make a certificate");
  return {object, release};
}

}  // namespace

void write_loopback_certificate(const std::string& certificate_path, const std::string& key_path) {
  constexpr long kMonth = 31L * 24 * 3600;
  const auto key = own(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const auto certificate = own(X509_new(), X509_free);
  X509* x509 = certificate.get();
  X509_set_version(x509, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(x509), 1);
  X509_gmtime_adj(X509_getm_notBefore(x509), -60);
  X509_gmtime_adj(X509_getm_notAfter(x509), kMonth);
  X509_set_pubkey(x509, key.get());
  X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("headrace"), -1, -1, 0);
  X509_set_issuer_name(x509, X509_get_subject_name(x509));
  const auto address =
      own(X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "IP:127.0.0.1"),
          X509_EXTENSION_free);
  X509_add_ext(x509, address.get(), -1);

  const auto certificate_file = own(BIO_new_file(certificate_path.c_str(), "w"), BIO_free_all);
  const auto key_file = own(BIO_new_file(key_path.c_str(), "w"), BIO_free_all);
  if (X509_sign(x509, key.get(), EVP_sha256()) == 0 ||
      PEM_write_bio_X509(certificate_file.get(), x509) == 0 ||
      PEM_write_bio_PrivateKey(key_file.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
          0) {
    fail(ErrorKind::kUnavailable, "{}: OpenSSL could not write a certificate", certificate_path);
  }
}

}  // namespace headrace::bench
