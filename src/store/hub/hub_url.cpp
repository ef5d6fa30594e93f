#include "store/hub/hub_url.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "store/http/message.h"

namespace headrace::hub {
namespace {

std::string take_segment(std::string_view& text) {
  std::string segment(text.substr(0, text.find('/')));
  text.remove_prefix(std::min(segment.size() + 1, text.size()));
  return segment;
}

bool is_name(const std::string& text) {
  return !text.empty() && text.front() != '.' && http::percent_encode(text) == text;
}

}  // namespace

std::string Repository::url() const {
  return "hf://" + path() + (revision == "main" ? "" : '@' + http::percent_encode(revision));
}

HubUrl parse_url(std::string_view text) {
  std::string_view rest = text;
  Repository repository;
  std::string owner = take_segment(rest);
  if (owner == "models" || owner == "datasets" || owner == "spaces") {
    repository.kind = std::exchange(owner, take_segment(rest));
  }
  std::string name = take_segment(rest);
  if (const size_t at = name.find('@'); at != std::string::npos) {
    repository.revision = http::percent_decode(name.substr(at + 1));
    name.resize(at);
    // The only revisions whose slashes need no escape.
    if (repository.revision == "refs" &&
        (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
      for (int i = 0; i < 2; ++i) repository.revision += '/' + take_segment(rest);
    }
  }
  if (owner == "buckets" && repository.kind == "models") {
    fail(ErrorKind::kUsage,
         "hf://buckets/ names the Hub's storage buckets, which Headrace does not read; copy the "
         "files to a repository, a folder, s3:// or gs://");
  }
  if (owner.find_first_of(":@") != std::string::npos) {
    fail(ErrorKind::kUsage,
         "an hf:// URL takes no user or token; set HF_TOKEN, and write hf://[datasets/]OWNER/NAME");
  }
  if (!is_name(owner) || !is_name(name) || repository.revision.empty()) {
    fail(ErrorKind::kUsage,
         "hf://{}: not a repository on the Hub; write hf://[datasets/]OWNER/NAME[@REVISION][/PATH]",
         printable(text.substr(0, text.find('?'))));
  }
  repository.name = owner + '/' + name;
  return {std::move(repository), std::string(rest)};
}

}  // namespace headrace::hub
