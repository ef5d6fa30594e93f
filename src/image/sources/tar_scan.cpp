#include "image/sources/tar_scan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/cells.h"
#include "image/sources/columns.h"

namespace headrace::image {
namespace {

constexpr size_t kMaxSampleMembers = 4096;

/// "JPG" and ".jpg" name the same member.
std::string member_name(std::string_view given) {
  return lowercase(given.substr(given.starts_with('.') ? 1 : 0));
}

class TarScanner {
 public:
  TarScanner(const Shard& shard, const SourceOptions& options, size_t requests, const IoContext& io)
      : shard_(shard), options_(options), reader_(shard, requests, io) {
    if (!options.image_column.empty()) {
      for (const std::string& name : split(options.image_column, ';')) {
        image_names_.insert(member_name(name));
      }
    }
    if (options.label_column != "none") {
      label_member_ = options.label_column.empty() ? "cls" : member_name(options.label_column);
      label_key_ = options.label_column.empty() ? "label" : options.label_column;
    }
    for (const std::string& field : options.fields) field_members_.push_back(member_name(field));
    scan_.fields.resize(options.fields.size());
  }

  TarScan run() && {
    while (const std::optional<TarMember> member = reader_.next()) add(*member);
    end_sample();
    for (const auto& [name, key] : without_image_) {
      if (!beside_image_.contains(name)) continue;
      key_ = key;
      refuse(fmt::format("has a .{} but no image; mend it, or pack it with tar --sort=name",
                         excerpt(name)));
    }
    return std::move(scan_);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalidData, "{}: the sample {} {}", shard_.location.url(), printable(key_),
         problem);
  }

  bool is_field(const std::string& name) const {
    return std::ranges::count(field_members_, name) > 0;
  }

  bool is_image(const std::string& name) const {
    return image_names_.empty() ? has_image_extension('.' + name) : image_names_.contains(name);
  }

  /// Parsing every sample's JSON is slow, so it is done only while something is looked for there.
  bool wants_json() const {
    const auto unseen = [](const FieldScan& field) {
      return !field.is_member && !field.is_json_key;
    };
    if (scan_.images.empty() || expects_json_label_) return true;
    for (size_t i = 0; i < scan_.fields.size(); ++i) {
      if (unseen(scan_.fields[i]) && !is_key_field(options_.fields[i])) return true;
    }
    return false;
  }

  void add(const TarMember& member) {
    const std::string& path = member.path;
    const size_t dot = path.find('.', path.rfind('/') + 1);
    if (dot == std::string::npos) return;
    if (std::string key = path.substr(0, dot); key != key_) {
      end_sample();
      key_ = std::move(key);
    }
    const std::string name = lowercase(path.substr(dot + 1));
    // By default any member that ends in ".cls" is the label.
    const bool is_label =
        !label_member_.empty() &&
        (name == label_member_ || (options_.label_column.empty() && extension_of(path) == "cls"));
    if (!member.plain) {
      if (!is_image(name) && !is_label && !is_field(name) && name != "json") return;
      fail(ErrorKind::kInvalidData,
           "{}: {} is a link or a sparse file; pack it with tar --dereference --hard-dereference",
           shard_.location.url(), printable(path));
    }
    if (!members_.emplace(name, member.extent).second) {
      refuse(
          fmt::format("has several members named {}; give each sample its own key", excerpt(name)));
    }
    if (members_.size() > kMaxSampleMembers) {
      refuse(fmt::format("is past the limit of {} members", format_count(kMaxSampleMembers)));
    }
    const bool is_json = name == "json" && wants_json();
    const uint64_t limit = is_label || is_json ? kMaxTarTextBytes : kMaxImageBytes;
    if (member.extent.length > limit && (is_label || is_json || is_image(name) || is_field(name))) {
      refuse(fmt::format("has a .{} past the limit of {} MiB", excerpt(name), limit / kMiB));
    }
    if (is_label) {
      if (label_) refuse("has several labels; choose with label_column");
      label_ = reader_.content(member);
    } else if (is_json) {
      json_ = parse_json(reader_.content(member));
    } else if (name == "json" && label_in_json_ && member.extent.length <= kSmallMemberBytes) {
      // Labels must not go unseen because the first sample lacks one.
      const std::string text = reader_.content(member);
      if (text.find("\"label\"") != std::string::npos) json_ = parse_json(text);
    }
  }

  std::optional<Extent> choose_image() const {
    std::vector<std::string> names;
    for (const auto& [name, extent] : members_) {
      if (is_image(name)) names.push_back(name);
    }
    if (names.size() > 1) std::erase_if(names, [this](auto& name) { return is_field(name); });
    if (names.size() == 1) return members_.at(names[0]);
    const auto is_any_image = [](auto& member) { return has_image_extension('.' + member.first); };
    if (names.empty() && std::ranges::none_of(members_, is_any_image)) return std::nullopt;
    refuse(fmt::format(
        "has {} ({}); choose with image_column, which names what follows a file's first dot",
        names.empty() ? "not the image that is asked for" : "several images",
        excerpt(join(member_names(), ", "))));
  }

  std::vector<std::string> member_names() const {
    std::vector<std::string> names;
    names.reserve(members_.size());
    for (const auto& [name, extent] : members_) names.push_back(name);
    return names;
  }

  void add_label() {
    const nlohmann::json* value = label_key_.empty() ? nullptr : find_json_key(json_, label_key_);
    if (scan_.images.empty()) label_in_json_ = !label_ && !label_key_.empty();
    expects_json_label_ |= label_in_json_ && (value != nullptr || !options_.label_column.empty());
    if (label_) {
      if (label_->starts_with("\xef\xbb\xbf")) label_->erase(0, 3);
      if (label_->find('\0') != std::string::npos) {
        refuse("has a label that is not text; pass label_column='none', and name it in fields");
      }
      scan_.labels.add_text(trim(*label_));
    } else if (expects_json_label_ && json_.is_discarded()) {
      refuse("has a .json that is not JSON; mend it");
    } else {
      scan_.labels.add(label_in_json_ && value != nullptr ? from_json(*value) : Cell());
    }
  }

  void add_fields() {
    const auto json = members_.find("json");
    for (size_t i = 0; i < scan_.fields.size(); ++i) {
      FieldScan& field = scan_.fields[i];
      if (const auto member = members_.find(field_members_[i]); member != members_.end()) {
        field.extents.push_back(member->second);
        field.is_member = true;
        continue;
      }
      field.extents.push_back(json == members_.end() ? Extent() : json->second);
      field.is_json_key |= find_json_key(json_, options_.fields[i]) != nullptr;
      if (!field.first_without_member) field.first_without_member = scan_.images.size();
    }
  }

  void end_sample() {
    if (const std::optional<Extent> image = choose_image()) {
      if (scan_.images.empty()) {
        scan_.offered = member_names();
        for (auto at = json_.begin(); json_.is_object() && at != json_.end(); ++at) {
          scan_.offered.push_back("json." + at.key());
        }
      }
      for (const auto& [name, extent] : members_) beside_image_.insert(name);
      add_label();
      add_fields();
      scan_.keys.push_back(key_);
      scan_.images.push_back(*image);
    } else if (label_) {
      refuse("has no image next to its label; pack it with tar --sort=name");
    } else if (!key_.starts_with("__")) {
      for (const auto& [name, extent] : members_) without_image_.emplace(name, key_);
    }
    members_.clear();
    label_.reset();
    json_ = nullptr;
  }

  const Shard& shard_;
  const SourceOptions& options_;
  TarReader reader_;
  std::set<std::string> image_names_;  ///< Empty for any image.
  std::string label_member_;           ///< Empty for no labels.
  std::string label_key_;              ///< Likewise.
  std::vector<std::string> field_members_;
  bool label_in_json_ = false;       ///< Unless the first sample has a member for it.
  bool expects_json_label_ = false;  ///< Once one is named or seen.
  TarScan scan_;

  // A sample that has lost its image has members like the others'. A file such as README.md has
  // not.
  std::set<std::string> beside_image_;
  std::map<std::string, std::string> without_image_;  ///< And the first key with such a member.

  // The sample being read.
  std::string key_;
  std::map<std::string, Extent> members_;
  std::optional<std::string> label_;
  nlohmann::json json_;
};

}  // namespace

TarScan scan_tar(const Shard& shard, const SourceOptions& options, size_t requests,
                 const IoContext& io) {
  return TarScanner(shard, options, requests, io).run();
}

const nlohmann::json* find_json_key(const nlohmann::json& json, std::string_view name) {
  if (!json.is_object()) return nullptr;
  if (const auto found = json.find(std::string(name)); found != json.end()) return &*found;
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos) return nullptr;
  const auto outer = json.find(std::string(name.substr(0, dot)));
  if (outer != json.end()) return find_json_key(*outer, name.substr(dot + 1));
  return name.starts_with("json.") ? find_json_key(json, name.substr(dot + 1)) : nullptr;
}

}  // namespace headrace::image
