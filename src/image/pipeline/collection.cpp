#include "image/pipeline/collection.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace headrace::image {
namespace {

void check_mixable(const Dataset& dataset, size_t number, const Dataset& other) {
  const Labels& ours = dataset.labels();
  const Labels& theirs = other.labels();
  if (ours.floats != theirs.floats || ours.width != theirs.width) {
    fail(ErrorKind::kUsage,
         "dataset {} of the mix has labels of another type or length than the others; choose "
         "their label_column alike",
         number);
  }
  const auto [name, rival] = std::ranges::mismatch(ours.classes, theirs.classes);
  if (name != ours.classes.end() && rival != theirs.classes.end()) {
    fail(ErrorKind::kUsage,
         "label {} is '{}' in dataset {} of the mix but '{}' in another; list them all with the "
         "same classes=",
         name - ours.classes.begin(), printable(*name), number, printable(*rival));
  }
  if (dataset.field_names() != other.field_names()) {
    fail(ErrorKind::kUsage,
         "dataset {} of the mix has other fields than the others; list them all with the same "
         "fields=",
         number);
  }
}

}  // namespace

Collection::Collection(std::vector<std::shared_ptr<const Dataset>> datasets)
    : datasets_(std::move(datasets)) {
  if (datasets_.empty()) fail(ErrorKind::kUsage, "the mix has no datasets");
  const Dataset& most_classes = **std::ranges::max_element(
      datasets_, {}, [](const auto& dataset) { return dataset->labels().classes.size(); });
  for (size_t number = 0; number < datasets_.size(); ++number) {
    check_mixable(*datasets_[number], number, most_classes);
    starts_.push_back(size() + datasets_[number]->size());
  }
}

Collection::Member Collection::find(uint64_t index) const {
  const size_t number = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  return {*datasets_[number], index - starts_[number]};
}

uint64_t Collection::fingerprint() const {
  uint64_t hash = datasets_.front()->fingerprint();
  for (size_t i = 1; i < datasets_.size(); ++i) hash = mix(hash, datasets_[i]->fingerprint());
  return hash;
}

}  // namespace headrace::image
