#include "store/remote/md5.h"

#include <openssl/evp.h>

namespace headrace::remote {

Md5::Md5() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit(context_.get(), EVP_md5()) != 1) context_.reset();
}

void Md5::add(Bytes bytes) {
  if (context_) EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Md5::finish() {
  if (!context_) return {};
  std::string digest(EVP_MD_get_size(EVP_md5()), '\0');
  EVP_DigestFinal(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

}  // namespace headrace::remote
