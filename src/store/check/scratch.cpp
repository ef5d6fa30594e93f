#include "store/check/scratch.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/units.h"
#include "store/operations.h"

namespace headrace::check {

Scratch::Scratch(const Location& parent)
    : folder_(parent.child("headrace-check-" + random_token() + '/')) {}

std::string Scratch::add(std::string_view name) {
  return keys_.emplace_back(folder_.child(name).key);
}

Finding Scratch::clear(const IoContext& io) {
  const std::vector<std::string> keys = std::exchange(keys_, {});
  // One refusal must not spare the others.
  std::vector<std::string> errors(keys.size());
  parallel_for(keys.size(), static_cast<int>(keys.size()), [&](size_t i) {
    try {
      store().remove(keys[i], io);
    } catch (const Error& error) {
      errors[i] = error.what();
    }
  });
  const std::string by_hand = fmt::format("remove {} by hand", folder_.url());
  std::erase(errors, "");
  if (!errors.empty()) {
    return {Verdict::kFailed, errors.front(),
            by_hand +
                "; replacing and pruning checkpoints needs the permission to delete "
                "(s3:DeleteObject, storage.objects.delete)"};
  }

  if (!store().capabilities().remote) {
    for (const std::string& key : keys) rmdir(key.substr(0, key.rfind('/')).c_str());
    rmdir(folder_.key.c_str());
  }
  try {
    const size_t left = list_all(store(), {.prefix = folder_.key}, io).objects.size();
    if (left == 0) return passed("nothing is left");
    return {Verdict::kFailed, counted(left, "object") + " still listed after removal", by_hand};
  } catch (const Error&) {
    return passed("the store confirmed each removal, though it gave no listing to show that");
  }
}

void fill_with_noise(MutableBytes bytes, uint64_t seed) {
  Random random(seed);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(bytes.data() + at, &word, std::min(sizeof(word), bytes.size() - at));
  }
}

std::string noise(size_t size, uint64_t seed) {
  std::string bytes(size, '\0');
  fill_with_noise(std::as_writable_bytes(std::span(bytes)), seed);
  return bytes;
}

}  // namespace headrace::check
