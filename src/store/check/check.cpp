#include "store/check/check.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "store/check/access.h"
#include "store/check/reading.h"
#include "store/check/speed.h"
#include "store/check/writing.h"

namespace headrace::check {
namespace {

/// A job outlasts a bad minute, but a check should tell of one.
constexpr const char* kTimeout = "10s";
constexpr uint64_t kSampleBytes = 256 * kKiB;
/// A sound store fails fewer than one request in this many.
constexpr uint64_t kRequestsForOneRetry = 20;

// What to do when a step is denied.
constexpr const char* kToSignIn = "sign in, or give valid keys as storage options";
constexpr const char* kToList =
    "grant the permission to list (s3:ListBucket, storage.objects.list)";
constexpr const char* kToRead = "grant the permission to read (s3:GetObject, storage.objects.get)";
constexpr const char* kToWrite =
    "grant the permission to write (s3:PutObject, storage.objects.create), and give any storage "
    "option that the bucket's policy demands; or pass --read-only";
constexpr const char* kToWriteParts =
    "grant s3:AbortMultipartUpload and, with KMS, kms:Decrypt; on GCS, the role "
    "storage.objectUser";

/// No permission helps a request that the store does not take for anyone's.
const char* remedy_for_denial(std::string_view message, const char* if_denied) {
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  if (says("RequestTimeTooSkewed")) return "set this machine's clock";
  if (says("answered 407")) return "put the proxy's user and password into its URL";
  constexpr std::array kUnknownSender{"SignatureDoesNotMatch", "InvalidAccessKeyId",
                                      "InvalidToken",          "ExpiredToken",
                                      "answered 401",          "had no credentials"};
  return std::ranges::any_of(kUnknownSender, says) ? kToSignIn : if_denied;
}

const char* remedy_for(const Error& error, const char* if_denied) {
  switch (error.kind()) {
    case ErrorKind::kPermissionDenied:
      return remedy_for_denial(error.what(), if_denied);
    case ErrorKind::kNotFound:
    case ErrorKind::kUsage:
      return "check the URL and the storage options";
    case ErrorKind::kInvalidData:
      return kWrongBytesRemedy;
    case ErrorKind::kChanged:
      return "if nothing else writes there, turn off any cache in front of the store";
    default:
      return "check the endpoint, the network and any proxy, or the disk; HEADRACE_LOG=info shows "
             "each attempt";
  }
}

class Check {
 public:
  Check(std::string_view url, Options options, const Report& report, const std::stop_token& stop)
      : options_(std::move(options)),
        settings_(parse_settings(options_.storage)),
        target_(open_location(url, options_.storage)),
        store_(*target_.store),
        report_(report),
        io_{stop, &counters_} {
    for (const std::string& value : {settings_.token, settings_.kms_key_id}) redactor_.hide(value);
  }

  void run() {
    tell("client", passed(describe_client()));
    tell("url", passed(target_.url()));
    if (!step("credentials", kToSignIn,
              [&] { return check_credentials(store_, redactor_, io_.stop); }) ||
        !step("endpoint", kToRead, [&] { return reach(); })) {
      return;
    }
    try {
      use_store();
    } catch (...) {
      remove_scratch();
      throw;
    }
    remove_scratch();
    if (store_.capabilities().remote) tell("retries", count_retries());
  }

 private:
  void tell(std::string_view name, const Finding& finding) const {
    report_(name, {finding.verdict, redactor_(finding.text), redactor_(finding.remedy)});
  }

  /// Returns false if it failed.
  bool step(std::string_view name, const char* if_denied, const std::function<Finding()>& body) {
    Finding finding;
    try {
      finding = body();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      finding = {Verdict::kFailed, error.what(), remedy_for(error, if_denied)};
    }
    tell(name, finding);
    return finding.verdict != Verdict::kFailed;
  }

  void writing_step(std::string_view name, const char* if_denied,
                    const std::function<Finding()>& body) {
    step(name, if_denied, [&] { return may_write() ? body() : skipped(why_not_write_); });
  }

  void reading_step(std::string_view name, const std::function<Finding()>& body) {
    step(name, kToRead, [&] {
      return sample_.size > 0 ? body() : skipped("found nothing to read; give the URL of a file");
    });
  }

  bool may_write() const { return why_not_write_.empty(); }

  /// The first requests, which also show what the URL names. A refusal is an answer too.
  Finding reach() {
    const StoreCapabilities can = store_.capabilities();
    if (!can.write) why_not_write_ = "this kind of store can only be read";
    if (options_.read_only) why_not_write_ = "read-only";
    try {
      if (const auto file = store_.stat(target_.key, io_)) {
        sample_ = *file;
        names_file_ = true;
        why_not_write_ = "the URL names a file";
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kPermissionDenied || !can.list) throw;
    }
    std::error_code ignored;
    if (!names_file_ &&
        (!can.list || (!can.remote && !std::filesystem::is_directory(target_.key, ignored)))) {
      fail(ErrorKind::kNotFound, "{}: there is no such file{}", target_.url(),
           can.list ? " or folder" : "");
    }
    try {
      if (!names_file_) sample_ = find_sample(target_, io_).value_or(ObjectInfo{});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kPermissionDenied) throw;
      refused_listing_ = std::current_exception();
    }
    return passed(describe_endpoint(target_, settings_));
  }

  void use_store() {
    writing_step("writing", kToWrite, [&] { return write_first(); });
    step("listing", kToList, [&] {
      if (refused_listing_) std::rethrow_exception(refused_listing_);
      if (names_file_) return skipped(why_not_write_);
      return may_write() ? check_listing(scratch_, io_) : passed("the store lists its objects");
    });
    reading_step("ranges", [&] { return check_ranges(store_, sample_, io_); });
    reading_step("versions", [&] {
      return may_write() ? check_replacement(scratch_, io_)
                         : check_stated_version(store_, sample_, io_);
    });
    writing_step("conditions", kToWrite, [&] { return check_conditional_writes(scratch_, io_); });
    writing_step("multipart", kToWriteParts, [&] { return check_multipart_writes(scratch_, io_); });
    reading_step("checksums", [&] {
      if (!store_.capabilities().remote) return skipped("a file system states none");
      return may_write() ? check_upload_checksums(scratch_, io_)
                         : check_stated_checksum(store_, sample_, io_);
    });
    reading_step("latency", [&] { return measure_latency(store_, sample_, io_); });
    writing_step("upload", kToWriteParts,
                 [&] { return measure_upload(scratch_, options_.max_bytes, sample_, io_); });
    reading_step("download",
                 [&] { return measure_download(store_, sample_, options_.max_bytes, io_); });
    if (!options_.round_trip) return;
    step("device", kToWrite, [&] {
      return options_.round_trip(may_write() ? store_.url(scratch_.add("device.safetensors")) : "",
                                 options_.storage);
    });
  }

  /// Nothing more is written unless a first small object can be removed again.
  Finding write_first() {
    why_not_write_ = "the first write failed";
    const std::string key = scratch_.add("first");
    try {
      put(store_, key, bytes_of("Written by `headrace check`, and safe to remove.\n"), io_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kPermissionDenied || error.kind() == ErrorKind::kUsage ||
          error.kind() == ErrorKind::kNotFound) {
        scratch_.forget();
      }
      throw;
    }
    try {
      store_.remove(key, io_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kCancelled) throw;
      why_not_write_ = "what is written cannot be removed";
      return passed("one small object, in " + scratch_.folder().url());
    }
    sample_ = put(store_, scratch_.add("sample"), bytes_of(noise(kSampleBytes, 0)), io_);
    why_not_write_.clear();
    return passed("in " + scratch_.folder().url());
  }

  /// Not stopped by the first Ctrl-C.
  void remove_scratch() {
    tell("removal",
         scratch_.is_used() ? scratch_.clear({{}, &counters_}) : skipped("nothing was written"));
  }

  Finding count_retries() const {
    std::string text =
        fmt::format("{} of {} failed and went again", format_count(counters_.retries),
                    counted(counters_.requests, "request"));
    // Finding the region and the credentials may take one each.
    if (counters_.retries <= 2 + counters_.requests / kRequestsForOneRetry) {
      return passed(std::move(text));
    }
    return {Verdict::kWarning, std::move(text),
            "the store is throttling or the network drops requests; HEADRACE_LOG=info gives each "
            "cause"};
  }

  const Options options_;
  const StoreSettings settings_;
  const Location target_;
  Store& store_;
  const Report& report_;
  IoCounters counters_;
  const IoContext io_;
  Redactor redactor_{environment_variable("HOME").value_or("")};
  Scratch scratch_{target_};
  ObjectInfo sample_;  ///< What the reading steps read; of size 0 if there is nothing.
  bool names_file_ = false;
  std::exception_ptr refused_listing_;
  std::string why_not_write_;
};

}  // namespace

void check_store(std::string_view url, Options options, const Report& report,
                 const std::stop_token& stop) {
  if (parse_settings(options.storage).timeout_seconds == StoreSettings().timeout_seconds) {
    options.storage.emplace("timeout", kTimeout);
  }
  Check(url, std::move(options), report, stop).run();
}

}  // namespace headrace::check
