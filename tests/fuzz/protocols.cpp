#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "serve/exchange.h"
#include "serve/net/request_reader.h"
#include "store/cache/cache_folder.h"
#include "store/check/redactor.h"
#include "store/gcs/json.h"
#include "store/http/route.h"
#include "store/http/secrets.h"
#include "store/hub/hub_url.h"
#include "store/remote/checksum_text.h"
#include "store/s3/xml.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

namespace fs = std::filesystem;

void s3_reply(std::string_view input) {
  s3::parse_error(input);
  try_each([&] { s3::parse_listing(input); },
           [&] { s3::parse_field(input, "InitiateMultipartUploadResult", "UploadId"); },
           [&] { s3::parse_parts(input); }, [&] { s3::parse_uploads(input); });
}

void gcs_reply(std::string_view input) {
  gcs::parse_error(input);
  gcs::describes_zonal_bucket(input);
  try_each([&] { gcs::parse_listing(input); }, [&] { gcs::parse_object(input); });
}

/// URLs, and the values of the headers that the client reads.
void http_text(std::string_view input) {
  require(http::percent_decode(http::percent_encode(input)) == input, "encoding loses nothing");
  http::percent_decode(input);
  http::split_url(input).origin();
  http::parse_next_link(input);
  remote::goog_hash({{"x-goog-hash", std::string(input)}}, "crc32c");
  for (const CrcKind kind : remote::kCrcKinds) remote::parse_checksum(kind, input);
  if (const auto range = http::parse_content_range(input)) {
    require(range->begin < range->end && range->end <= range->object_size, "a range is in order");
  }
  try_each([&] { hub::parse_url(input).repository.url(); },
           [&] { http::resolve_reference("https://store.invalid/a/b?c", std::string(input)); });
}

/// The input's line of that number, from 0; empty if it has fewer.
std::string line_of(std::string_view input, size_t number) {
  const std::vector<std::string> lines = split(input, '\n');
  return number < lines.size() ? lines[number] : "";
}

/// A URL, a proxy and the exemptions from it, on a line each.
void proxy_route(std::string_view input) {
  const std::string proxy = line_of(input, 1);
  const http::Route route =
      http::find_route(line_of(input, 0), {"", proxy, proxy, line_of(input, 2)});
  require(!route.first_hop.name.empty(), "a route has a host");
  require(route.first_hop.name.find('@') == std::string::npos, "a host holds no password");
}

/// A URL, a token and what a server says, on a line each. The server also repeats the token.
void echoed_secret(std::string_view input) {
  const std::string token = "hush-" + http::percent_encode(line_of(input, 1)) + '!';
  const http::Request request{.url = line_of(input, 0),
                              .headers = {{"authorization", "Bearer " + token}}};
  const std::string shown = http::without_secrets(line_of(input, 2) + token, request);
  require(shown.find(token) == std::string::npos, "a token is hidden");

  check::Redactor redactor('/' + line_of(input, 0));
  redactor.hide(token);
  const std::string published = redactor(line_of(input, 2) + " (" + token + ") ann@example.com");
  require(published.ends_with(" (***) ***"), "`headrace check` shows no token and no address");
}

/// Nothing here sends a request.
void hub_lookups(std::string_view input) {
  const StorageOptions options{{"endpoint_url", "http://hub.invalid"}, {"anonymous", "true"}};
  const Location first = open_location("hf://owner/name", options);
  first.store->import_lookups(input);
  const std::string known = first.store->export_lookups();
  const Location second = open_location("hf://owner/name", options);
  second.store->import_lookups(known);
  require(second.store->export_lookups() == known, "look-ups pass from rank to rank unchanged");
}

void cache_entry(std::string_view input) {
  static const cache::Folder folder(scratch_folder(), kMiB);
  const std::string name = cache::Folder::name_for("object");
  write_file(fmt::format("{}/headrace-cache-{}/{}", scratch_folder(), geteuid(), name), input);
  const cache::Found found = folder.find(name);
  require(found.takes_room, "the cache sees the file");
  require(!found.entry || found.entry->bytes.size() < input.size(), "an entry lies in its file");
}

/// Upload IDs are random, so "ID" in a request stands for that of an open upload.
void fill_in_upload_ids(serve::Request& request, const serve::Storage& storage) {
  for (auto& [name, value] : request.query) {
    const auto fill_in = [&id = value](const auto& uploads) {
      if (id == "ID" && !uploads.empty()) id = uploads.begin()->first;
    };
    if (name == "uploadId") fill_in(storage.multipart_uploads.all());
    if (name == "upload_id") fill_in(storage.resumable_uploads.all());
  }
}

void check_response(const serve::Response& response) {
  require(response.status != 500, response.text.c_str());
  const std::string head = response.head();
  require(head.find("\r\n\r\n") == head.size() - 4, "no header ends the head");
  for (const auto& [name, value] : response.headers) {
    require(value.find_first_of("\r\n") == std::string::npos, "a header is one line");
  }
  if (!response.file) return;
  const fs::path file = fs::read_symlink(fmt::format("/proc/self/fd/{}", response.file.get()));
  require(file.filename() != "private" || file.native().find("/served/") != std::string::npos,
          "nothing outside the folder is served");
  require(response.file_length == 0 ||
              response.file_offset + response.file_length <= fs::file_size(file),
          "a range lies in its object");
}

void answer_all(std::string_view input, const std::string& folder) {
  serve::Service service({.directory = folder});
  serve::LiveMeter meter;
  std::optional<serve::Exchange> exchange;
  serve::RequestReader reader(
      [&](serve::Request request) {
        fill_in_upload_ids(request, service.storage);
        exchange.emplace(service, meter, std::move(request));
      },
      [&](std::string_view bytes) { exchange->receive(bytes); });
  const size_t portion = 1 + input.size() % 97;
  for (size_t at = 0; at < input.size(); at += portion) {
    for (bool whole = reader.feed(input.substr(at, portion)); whole; whole = reader.feed({})) {
      check_response(exchange->respond().response);
      exchange.reset();
      if (!reader.next_request()) return;
    }
  }
}

/// All that a client sends on one connection, to a store with a link that leads out of it.
void server_requests(std::string_view input) {
  const std::string outside = scratch_folder() + "/outside";
  fs::remove_all(outside);
  write_file(outside + "/private", "private");
  write_file(outside + "/served/bucket/folder/key", "0123456789");
  fs::create_directory_symlink("../..", outside + "/served/bucket/link");
  std::optional<std::string> broken_http;
  try {
    answer_all(input, outside + "/served");
  } catch (const serve::Refusal& refusal) {
    broken_http = refusal.what();
  }
  require(std::distance(fs::directory_iterator(outside), {}) == 2 &&
              read_file(outside + "/private", kKiB) == "private",
          "nothing outside the folder changes");
  if (broken_http) fail(ErrorKind::kInvalidData, "{}", *broken_http);
}

}  // namespace

Targets protocol_targets() {
  return {{"s3-reply", s3_reply},       {"gcs-reply", gcs_reply},   {"http-text", http_text},
          {"route", proxy_route},       {"secrets", echoed_secret}, {"hub-lookups", hub_lookups},
          {"cache-entry", cache_entry}, {"server", server_requests}};
}

}  // namespace headrace::fuzz
