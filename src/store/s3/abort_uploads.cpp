#include "store/s3/abort_uploads.h"

#include "base/parallel.h"
#include "store/remote/exchange.h"
#include "store/s3/xml.h"

namespace headrace::s3 {

void abort_multipart_uploads(remote::RemoteStore& store, const std::string& bucket_url,
                             const std::string& folder, const NameFilter& chosen,
                             const IoContext& io) {
  constexpr int kThreads = 32;
  for (OpenUpload after;;) {
    http::Query query{{"uploads", ""}, {"prefix", folder}};
    if (!after.key.empty()) {
      query.insert(query.end(), {{"key-marker", after.key}, {"upload-id-marker", after.id}});
    }
    UploadPage page;
    perform(store,
            {.key = folder,
             .request = {.url = bucket_url + http::query_string(std::move(query))},
             .parse = [&](const http::Reply& reply) { page = parse_uploads(reply.body); }},
            io);
    std::erase_if(page.uploads, [&](const OpenUpload& upload) {
      return !upload.key.starts_with(folder) || !chosen(upload.key.substr(folder.size()));
    });
    parallel_for(page.uploads.size(), kThreads, [&](size_t i) {
      const auto& [key, id] = page.uploads[i];
      const std::string url = fmt::format("{}/{}{}", bucket_url, http::percent_encode(key, "/"),
                                          http::query_string({{"uploadId", id}}));
      perform(store, {key, {"DELETE", url}, {404}}, io);
    });
    if (page.next.key.empty() || page.next == after) return;
    after = page.next;
  }
}

}  // namespace headrace::s3
