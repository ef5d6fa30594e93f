#include "store/check/writing.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "store/block_source.h"
#include "store/check/reading.h"
#include "store/operations.h"
#include "store/remote/remote_store.h"
#include "store/write_object.h"

namespace headrace::check {
namespace {

constexpr uint64_t kSmallBytes = 4 * kKiB;
/// More than goes up in one request.
constexpr uint64_t kPartedBytes = 8 * kMiB + 1001;

/// Gives its bytes a block at a time, as a tensor on a GPU does.
class BlocksOf final : public BlockSource {
 public:
  explicit BlocksOf(Bytes bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }
  MutableBytes memory() const override { return memory_.bytes(); }
  uint64_t place(uint64_t offset, uint64_t max_length, MutableBytes /*block*/,
                 std::vector<Bytes>& pieces) override {
    return pieces.emplace_back(bytes_.subspan(offset, max_length)).size();
  }
  void fill() override {}

 private:
  const Bytes bytes_;
  const Buffer memory_{4 * kMiB};
};

template <typename Body>
bool is_refused_as_changed(Body&& body) {
  try {
    body();
    return false;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kChanged) throw;
    return true;
  }
}

std::vector<std::string> names_in(const ListPage& page) {
  std::vector<std::string> names = page.folders;
  for (const ObjectInfo& object : page.objects) names.push_back(object.key);
  return names;
}

/// Whether the store keeps an object that differs from the checksum that came with it.
bool keeps_damaged_upload(Scratch& scratch, const std::stop_token& stop) {
  const std::string key = scratch.add("flipped");
  std::string bytes = noise(kSmallBytes, 5);
  // Without the counters, since these retries are no fault of the store.
  const IoContext io{stop};
  const std::unique_ptr<ObjectWriter> writer = scratch.store().write(key, {}, io);
  // A writer sums bytes as they are appended, and sends a small object when it commits.
  writer->append(bytes_of(bytes), nullptr);
  bytes[0] ^= 1;
  try {
    writer->commit();
    return true;
  } catch (const UploadLost&) {
    return true;
  } catch (const Error& error) {
    if (std::strstr(error.what(), "damaged on their way") == nullptr) throw;
    return false;
  }
}

}  // namespace

ObjectInfo put(Store& store, const std::string& key, Bytes bytes, const IoContext& io,
               bool overwrite) {
  return write_bytes(store, key, bytes, {.overwrite = overwrite, .sync = false}, io);
}

void expect_content(Store& store, const std::string& key, std::string_view bytes,
                    const IoContext& io) {
  if (read_bytes(store, {key}, kPartedBytes, io).bytes != bytes) {
    fail(ErrorKind::kInvalidData, "{}: gives other bytes than were written", store.url(key));
  }
}

Finding check_listing(Scratch& scratch, const IoContext& io) {
  Store& store = scratch.store();
  // In the order of a listing. Signers, proxies and servers each get some of these wrong.
  const std::vector<std::string> keys{scratch.add("list-a b+c"), scratch.add("list-b=%20&é"),
                                      scratch.add("list-c/d")};
  for (const std::string& key : keys) put(store, key, bytes_of(key), io);
  const std::string prefix = scratch.folder().key + "list-";
  const ListPage all = list_all(store, {.prefix = prefix}, io);
  const auto has_its_size = [](const ObjectInfo& each) { return each.size == each.key.size(); };
  if (names_in(all) != keys || !std::ranges::all_of(all.objects, has_its_size)) {
    return {Verdict::kFailed, "a listing differs from the three objects that were just written",
            "the store must list new objects at once, in order and under their own names; try its "
            "own endpoint, not a gateway or cache"};
  }
  if (names_in(list_all(store, {.prefix = prefix, .recursive = false}, io)) !=
      std::vector{prefix + "c/", keys[0], keys[1]}) {
    return {Verdict::kFailed, "a listing of one folder is wrong",
            "the store must honour the delimiter '/'; try its own endpoint, or a newer version"};
  }
  return passed("new objects are listed at once, odd names too");
}

Finding check_replacement(Scratch& scratch, const IoContext& io) {
  Store& store = scratch.store();
  const std::string key = scratch.add("replaced");
  const ObjectInfo first = put(store, key, bytes_of(noise(kSmallBytes, 1)), io);
  Finding stated = check_stated_version(store, first, io);
  if (stated.verdict != Verdict::kPassed) return stated;
  const std::string second = noise(kSmallBytes, 2);
  // Not counted, since GCS may well throttle a second write to one name.
  put(store, key, bytes_of(second), {io.stop});
  const bool is_noticed =
      is_refused_as_changed([&] { read_bytes(store, {key, 0, 1, first.version}, 1, io); });
  if (read_bytes(store, {key}, kSmallBytes, io).bytes != second) {
    return {Verdict::kFailed, "a replaced object does not give its new bytes",
            "turn off any cache in front of the store"};
  }
  if (!is_noticed) {
    return {Verdict::kWarning, "a read does not notice that its object was replaced",
            "save each checkpoint under a new name, and replace no file that a job is reading"};
  }
  return passed("a read notices that its object was replaced");
}

Finding check_conditional_writes(Scratch& scratch, const IoContext& io) {
  constexpr const char* kRemedy =
      "let only one job save to a name at a time; a save still looks whether the name is free";
  Store& store = scratch.store();
  const std::string key = scratch.add("once");
  const std::string first = noise(kSmallBytes, 3);
  put(store, key, bytes_of(first), io, /*overwrite=*/false);
  if (!is_refused_as_changed([&] { put(store, key, bytes_of("second"), io, false); })) {
    return {Verdict::kWarning, "the store ignores the condition that a name is free", kRemedy};
  }
  expect_content(store, key, first, io);
  if (!remote::access_of(store).takes_conditions) {
    return {Verdict::kWarning, "the store has no conditional writes", kRemedy};
  }
  return passed("of two writers to one name, the second is refused");
}

Finding check_multipart_writes(Scratch& scratch, const IoContext& io) {
  Store& store = scratch.store();
  const std::string key = scratch.add("parts");
  // GCS has one protocol for new names, and another for replacing.
  std::string bytes = noise(kPartedBytes, 4);
  put(store, key, bytes_of(bytes), io, /*overwrite=*/false);
  expect_content(store, key, bytes, io);

  bytes = noise(kPartedBytes, 5);
  BlocksOf blocks(bytes_of(bytes));
  write_object(store, key, {.size_hint = bytes.size()}, io, [&](ObjectWriter& writer) {
    if (!writer.pull_from(blocks)) append_in_order(writer, blocks);
  });
  expect_content(store, key, bytes, io);
  return passed("large objects arrive whole, from memory and a block at a time");
}

Finding check_upload_checksums(Scratch& scratch, const IoContext& io) {
  constexpr const char* kRemedy =
      "use https, and .pt or DCP files, which hold CRCs of their own; or upgrade the store";
  Store& store = scratch.store();
  const ObjectInfo object = put(store, scratch.add("summed"), bytes_of(noise(kSmallBytes, 6)), io);
  Finding stated = check_stated_checksum(store, object, io);
  if (stated.verdict == Verdict::kFailed) return stated;
  if (!remote::access_of(store).takes_crcs) {
    return {Verdict::kWarning,
            "the store has no CRC32C, so uploads carry an MD5, which costs more CPU time, and "
            "reads go unchecked",
            kRemedy};
  }
  if (keeps_damaged_upload(scratch, io.stop)) {
    return {Verdict::kWarning, "the store keeps an upload that differs from its checksum", kRemedy};
  }
  if (stated.verdict != Verdict::kPassed) {
    return {Verdict::kWarning, "the store checks uploads, but states no checksum for reads",
            kRemedy};
  }
  return passed("a damaged upload is refused, and " + stated.text);
}

}  // namespace headrace::check
