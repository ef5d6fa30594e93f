#pragma once

#include <string>
#include <string_view>

namespace headrace::hub {

struct Repository {
  std::string kind = "models";  ///< Or "datasets" or "spaces".
  std::string name;             ///< "owner/name".
  std::string revision = "main";

  /// "[datasets/]owner/name", as it stands in a file's URL.
  std::string path() const { return kind == "models" ? name : kind + '/' + name; }
  /// "hf://[datasets/]owner/name[@revision]".
  std::string url() const;
};

struct HubUrl {
  Repository repository;
  std::string key;
};

/// Parses what follows "hf://": "[datasets/|spaces/|models/]owner/name[@revision][/path]".
HubUrl parse_url(std::string_view text);

}  // namespace headrace::hub
