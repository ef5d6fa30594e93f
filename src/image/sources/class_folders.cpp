#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/columns.h"
#include "image/sources/folder.h"
#include "image/sources/labels.h"
#include "image/sources/objects.h"
#include "store/operations.h"

namespace headrace::image {
namespace {

/// Where a folder's images lie.
struct ImageLayout {
  /// `base` is empty or a folder with its '/', and holds all the images.
  ImageLayout(const FolderFiles& files, std::string base_folder) : base(std::move(base_folder)) {
    files.for_each([this](std::string_view name) {
      if (!has_image_extension(name)) return;
      const std::string_view folder = folder_of(name);
      if (folder.empty()) {
        ++at_top;
        return;
      }
      ++in_folders;
      all_nested &= name.find('/', base.size() + folder.size() + 1) != std::string_view::npos;
      if (!folders.contains(folder)) folders.emplace(folder);
    });
  }

  /// Empty for an image at the top.
  std::string_view folder_of(std::string_view name) const {
    name.remove_prefix(base.size());
    const size_t slash = name.find('/');
    return name.substr(0, slash == std::string_view::npos ? 0 : slash);
  }

  std::string base;
  std::set<std::string, std::less<>> folders;
  uint64_t at_top = 0;
  uint64_t in_folders = 0;
  bool all_nested = true;  ///< Whether each image in a folder is in a further one.
};

/// A pattern such as "train" or "train/*/*.jpg" leads to the folder that holds the classes.
ImageLayout find_layout(const FolderFiles& files, const SourceOptions& options) {
  ImageLayout layout(files, "");
  while (files.pattern && layout.at_top == 0 && layout.folders.size() == 1 && layout.all_nested &&
         std::ranges::count(options.classes, *layout.folders.begin()) == 0) {
    layout = ImageLayout(files, layout.base + *layout.folders.begin() + '/');
  }
  return layout;
}

bool has_class_folders(const ImageLayout& layout, const SourceOptions& options) {
  if (options.kind == SourceKind::kFlat) return false;
  if (options.kind == SourceKind::kFolders) return true;
  if (layout.folders.empty() || layout.at_top == 0) return layout.at_top == 0;
  if (layout.at_top <= kMaxStrayImages && layout.folders.size() > 1 &&
      layout.in_folders > 2 * layout.at_top) {
    return true;
  }
  fail(ErrorKind::kUsage,
       "holds {} at the top and {} in folders such as '{}'; pass kind='folders' for those in "
       "class folders, kind='flat' for all without labels, or a pattern such as '*.jpg' for those "
       "at the top",
       counted(layout.at_top, "image"), format_count(layout.in_folders),
       excerpt(*layout.folders.begin()));
}

void check_not_splits(const ImageLayout& layout) {
  // Splits differ only in the split's name, unlike the classes "bullet_train" and "test_tube".
  std::map<std::string, std::vector<std::string>> by_other_words;
  for (const std::string& folder : layout.folders) {
    const SplitName name(folder);
    if (!name.splits.empty()) by_other_words[name.other_words].push_back(folder);
  }
  for (const auto& [other_words, splits] : by_other_words) {
    // "train" may be a class beside "car", and "valid" beside "invalid".
    const bool alone = other_words.empty() && layout.folders.size() == 1 && layout.all_nested;
    if (!alone && std::ranges::all_of(splits, [&](auto& name) {
          return SplitName(name).splits == SplitName(splits[0]).splits;
        })) {
      continue;
    }
    fail(ErrorKind::kUsage,
         "holds splits ({}), not classes; add one to the source or pass it as pattern or, if they "
         "are classes, pass classes",
         printable(join(splits, ", ")));
  }
}

/// The Hub's folders of images keep their labels and captions in this table.
void check_no_table(const FolderFiles& files) {
  files.for_each([](std::string_view name) {
    if (name != "metadata.csv") return;
    fail(ErrorKind::kUsage,
         "holds images and metadata.csv; give that table as the source, or pass kind='flat' for "
         "the images without labels");
  });
}

/// The numbers of the classes after an empty one would depend on whether it counts.
void check_none_empty(const ImageLayout& layout, const FolderFiles& files, const IoContext& io) {
  const std::string root = files.location.folder();
  const ListPage page =
      list_all(*files.location.store, {.prefix = root + layout.base, .recursive = false}, io);
  for (const std::string& key : page.folders) {
    const std::string path = key.substr(root.size(), key.size() - root.size() - 1);
    const std::string name = path.substr(layout.base.size());
    if (name.empty() || is_hidden(name) || layout.folders.contains(name)) continue;
    if (files.pattern && !files.pattern->reaches(path)) continue;
    fail(ErrorKind::kUsage,
         "the folder '{}' has no images; remove it, or pass classes, with it to keep its number or "
         "without it if it is no class",
         excerpt(path));
  }
}

void check_image_options(const SourceOptions& options) {
  const bool names_column = !options.url_column.empty() || !options.image_column.empty() ||
                            (!options.label_column.empty() && options.label_column != "none");
  if (names_column || !std::ranges::all_of(options.fields, is_key_field)) {
    fail(ErrorKind::kUsage,
         "a folder of images has no columns, and no fields but '__key__'; give a table of its "
         "files, or shards");
  }
}

}  // namespace

std::shared_ptr<const Dataset> open_images(FolderFiles files, const SourceOptions& options,
                                           const IoContext& io) {
  const ImageLayout layout = find_layout(files, options);
  if (layout.in_folders == 0 && (layout.at_top == 0 || options.kind == SourceKind::kFolders)) {
    fail(ErrorKind::kNotFound, "{}: no such file, and {} below it", files.location.url(),
         layout.at_top == 0 ? "no images, *.tar or *.parquet files" : "no class folders");
  }
  bool in_folders = false;
  bool labelled = false;
  with_context(files.location.url(), [&] {
    check_image_options(options);
    in_folders = has_class_folders(layout, options);
    labelled = in_folders && options.label_column != "none";
    const bool chosen =
        files.pattern || options.kind != SourceKind::kAny || options.label_column == "none";
    if (!in_folders && !chosen) check_no_table(files);
    if (!in_folders || !options.classes.empty()) return;
    check_not_splits(layout);
    if (labelled) check_none_empty(layout, files, io);
  });

  ObjectIndex index{.root = files.url + layout.base, .field_names = options.fields};
  index.fields.resize(options.fields.size());
  std::vector<std::string>& classes = index.labels.classes = options.classes;
  if (labelled && classes.empty()) classes.assign(layout.folders.begin(), layout.folders.end());
  std::map<std::string_view, int64_t> numbers;
  for (const std::string& name : classes) {
    if (!numbers.emplace(name, numbers.size()).second) {
      fail(ErrorKind::kUsage, "classes names '{}' twice; rename one", excerpt(name));
    }
  }
  for (ListedRun& listed : files.runs) {
    const ListedRun run = std::move(listed);
    for (size_t i = 0; i < run.names.size(); ++i) {
      const std::string name = run.names[i];
      if (!has_image_extension(name) || (in_folders && layout.folder_of(name).empty())) continue;
      const auto number = numbers.find(layout.folder_of(name));
      if (labelled && number == numbers.end()) {
        fail(ErrorKind::kInvalidData,
             "{}: the folder '{}' is not among classes; add it there, or leave it out with pattern",
             files.location.url(), excerpt(layout.folder_of(name)));
      }
      index.names.push_back(std::string_view(name).substr(layout.base.size()));
      index.sizes.push_back(run.sizes[i]);
      index.versions.push_back(run.versions[i]);
      index.labels.values.push_back(labelled ? number->second : -1);
    }
  }
  keep_first(index.labels, options.limit);
  return std::make_shared<ObjectDataset>(std::move(index), options.stores);
}

}  // namespace headrace::image
