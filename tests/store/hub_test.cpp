// The Hub store against scripted replies.

#include "base/file.h"
#include "mock_server.h"
#include "store/hub/hub_url.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;
using testing::Field;

Location open_on(const MockServer& server, const std::string& url) {
  return open_location(url, options_for(server));
}

TEST(Hub, UrlsNameKindRevisionAndPath) {
  const auto parts = [](std::string_view text) {
    const hub::HubUrl url = hub::parse_url(text);
    return std::vector{url.repository.path(), url.repository.revision, url.key};
  };
  EXPECT_THAT(parts("o/n"), ElementsAre("o/n", "main", ""));
  EXPECT_THAT(parts("models/o/n@v1/a/b@c"), ElementsAre("o/n", "v1", "a/b@c"));
  EXPECT_THAT(parts("datasets/o/n@refs/pr/10/a"), ElementsAre("datasets/o/n", "refs/pr/10", "a"));
  EXPECT_THAT(parts("o/n@my%2Fbranch/"), ElementsAre("o/n", "my/branch", ""));
  for (const char* bad : {"gpt2", "datasets/o", "o/n@", "o/../x", "o/n?x"}) {
    EXPECT_FAILS(hub::parse_url(bad), kUsage, "OWNER/NAME");
  }
}

TEST(Hub, EachFileIsResolvedOnceAtOneCommitAndTheTokenStaysHome) {
  const MockServer cdn(
      [](const MockRequest& request) { return reply_with_range(request, kObject); });
  const MockServer hub([&](const MockRequest& request) {
    if (request.target.starts_with("/old/"))
      return reply(307, {{"location", "/o" + request.target.substr(4)}});
    return reply(302, {{"location", cdn.url() + "/blob?sig=a%2Fb"},
                       {"x-repo-commit", "c0ffee"},
                       {"x-linked-size", "1000"}});
  });
  const Location model = open_on(hub, "hf://old/n");
  for (const char* name : {"a", "b"}) {
    std::vector<ReadRequest> reads;
    reads.reserve(10);
    for (uint64_t i = 0; i < 10; ++i) reads.push_back({name, i * 100, 100});
    std::string joined;
    for (const ReadResult& part : read_many(*model.store, reads, 100, {})) joined += part.bytes;
    EXPECT_EQ(joined, kObject);
    EXPECT_EQ(model.store->stat(name, {})->version, "c0ffee");
  }
  std::vector<std::string> targets;
  for (const MockRequest& request : hub.requests()) {
    targets.push_back(request.target);
    EXPECT_EQ(request.header("authorization"), "Bearer hush-token");
    EXPECT_EQ(request.header("range"), "");
  }
  EXPECT_THAT(targets, ElementsAre("/old/n/resolve/main/a", "/o/n/resolve/main/a",
                                   "/old/n/resolve/c0ffee/b", "/o/n/resolve/c0ffee/b"));
  for (const MockRequest& request : cdn.requests()) {
    EXPECT_EQ(request.target, "/blob?sig=a%2Fb");
    EXPECT_EQ(request.header("authorization"), "");
  }
}

TEST(Hub, AnExpiredLinkIsResolvedAgain) {
  const MockServer cdn([](const MockRequest& request) {
    return request.target == "/0" ? reply(403) : reply_with_range(request, kObject);
  });
  const MockServer hub([&](const MockRequest& request) {
    return reply(302, {{"location", fmt::format("{}/{}", cdn.url(), request.index)}});
  });
  EXPECT_EQ(read_all(open_on(hub, "hf://o/n/a")), kObject);
}

TEST(Hub, ATreeIsListedAcrossPages) {
  const MockServer hub([](const MockRequest& request) {
    if (request.target == "/api/datasets/o/n/revision/main")
      return reply(200, {}, R"({"sha":"c1"})");
    if (request.target == "/more")
      return reply(200, {}, R"([{"type":"file","path":"d/a","size":2}])");
    if (request.target != "/api/datasets/o/n/tree/c1/d?recursive=false") return reply(400);
    return reply(200, {{"link", R"(</more>; rel="next")"}},
                 R"([{"type":"directory","path":"d/e"},{"type":"file","path":"d/b","size":1}])");
  });
  const ListPage page = list_all(*open_on(hub, "hf://datasets/o/n").store, {"d/", false}, {});
  EXPECT_THAT(page.objects,
              ElementsAre(Field(&ObjectInfo::key, "d/a"), Field(&ObjectInfo::size, 1)));
  EXPECT_EQ(page.objects.at(0).version, "c1");
  EXPECT_THAT(page.folders, ElementsAre("d/e/"));
}

TEST(Hub, AMirrorWithoutTreesOrRangesCanBeRead) {
  const MockServer mirror([](const MockRequest& request) {
    if (request.target != "/o/n/resolve/main/a") return reply(404);
    return reply(200, {{"content-length", "1000"}}, request.method == "GET" ? kObject : "");
  });
  const Location repository = open_on(mirror, "hf://o/n");
  Store& store = *repository.store;
  EXPECT_FAILS(store.list({}, {}), kUsage, "does not list");
  EXPECT_FALSE(store.stat("b", {}));
  EXPECT_EQ(store.stat("a", {})->size, 1000);
  EXPECT_EQ(read_bytes(store, {"a", 990, 5}, 5, {}).bytes, kObject.substr(990, 5));
  EXPECT_FALSE(store.capabilities().ranges);
}

TEST(Hub, BucketsAndTokensInTheUrlAreRefusedByName) {
  EXPECT_FAILS(open_location("hf://buckets/o/n/a"), kUsage, "storage buckets");
  EXPECT_THAT([] { open_location("hf://me:hush@o/n"); },
              testing::ThrowsMessage<Error>(testing::Not(testing::HasSubstr("hush"))));
}

TEST(Hub, EachOpenFindsThePresentCommitAndASetKeepsItsOwn) {
  const MockServer hub([](const MockRequest& request) {
    const bool pinned = request.target.find("/c0/") != std::string::npos;
    return reply(200, {{"x-repo-commit", fmt::format("c{}", pinned ? 0 : request.index)}});
  });
  const StorageOptions options = options_for(hub);
  const StoreSet set(options);
  EXPECT_EQ(set.open("hf://o/n").store->stat("a", {})->version, "c0");
  EXPECT_EQ(open_location("hf://o/n", options).store->stat("a", {})->version, "c1");
  EXPECT_EQ(set.open("hf://o/n@main").store->stat("b", {})->version, "c0");
}

TEST(Hub, TheRateLimitIsWaitedOutBeyondTheTimeout) {
  const MockServer hub([](const MockRequest& request) {
    if (request.index == 0) return reply(429, {{"ratelimit", R"("resolvers";r=0;t=1)"}});
    return request.method == "HEAD" ? reply(200) : reply_with_range(request, kObject);
  });
  EXPECT_EQ(read_all(open_location("hf://o/n/a", options_for(hub, {{"timeout", "1s"}}))), kObject);
  EXPECT_EQ(hub.requests().size(), 3);
}

TEST(Hub, ARenewedTokenFileIsReadAgain) {
  const TempDir folder;
  const MockServer hub([](const MockRequest& request) {
    return reply(request.header("authorization") == "Bearer renewed" ? 200 : 401,
                 {{"x-repo-commit", "c"}});
  });
  write_file(folder / "token", "expired\n");
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN"})
    unsetenv(name);
  setenv("HF_TOKEN_PATH", (folder / "token").c_str(), 1);
  const Location model = open_location("hf://o/n", {{"endpoint_url", hub.url()}});
  unsetenv("HF_TOKEN_PATH");
  EXPECT_FAILS(model.store->stat("a", {}), kPermissionDenied, "the token");
  write_file(folder / "token", "renewed\n");
  EXPECT_TRUE(model.store->stat("b", {}));
}

TEST(Hub, ImportedLookupsSpareEveryRequestToTheHub) {
  const MockServer cdn(
      [](const MockRequest& request) { return reply_with_range(request, kObject); });
  const MockServer hub([&](const MockRequest& request) {
    if (request.target.ends_with("/revision/main")) return reply(200, {}, R"({"sha":"c1"})");
    if (request.method == "GET")
      return reply(200, {}, R"([{"type":"file","path":"a","size":1000}])");
    if (request.target.ends_with("/absent")) return reply(404);
    return reply(302, {{"location", cdn.url() + "/blob"}, {"x-linked-size", "1000"}});
  });
  const auto use = [](const Location& model) {
    EXPECT_THAT(model.store->list({}, {}).objects, ElementsAre(Field(&ObjectInfo::version, "c1")));
    EXPECT_FALSE(model.store->stat("absent", {}));
    EXPECT_EQ(model.store->stat("a", {})->size, 1000);
    EXPECT_EQ(read_all(model.child("a")), kObject);
  };
  const Location first = open_on(hub, "hf://o/n");
  use(first);
  const size_t requests = hub.requests().size();
  const Location second = open_on(hub, "hf://o/n");
  second.store->import_lookups(first.store->export_lookups());
  use(second);
  EXPECT_EQ(hub.requests().size(), requests);
  EXPECT_FAILS(second.store->import_lookups("{}"), kInvalidData, "one version");
}

TEST(Hub, RefusalsNameTheRemedy) {
  const MockServer hub([](const MockRequest& request) {
    if (request.target.find("gated") != std::string::npos)
      return reply(403, {{"x-error-code", "GatedRepo"}});
    if (request.target.find("busy") != std::string::npos) {
      return reply(429, {{"ratelimit", R"("resolvers";r=0;t=3599)"}});
    }
    return reply(404, {{"x-error-code", "RevisionNotFound"}});
  });
  EXPECT_FAILS(read_all(open_on(hub, "hf://o/gated/a")), kPermissionDenied, "ask for access");
  EXPECT_FAILS(open_on(hub, "hf://o/gated").store->list({}, {}), kPermissionDenied,
               "ask for access");
  EXPECT_FAILS(open_on(hub, "hf://o/n@typo").store->stat("a", {}), kNotFound, "check the revision");
  EXPECT_FAILS(read_all(open_on(hub, "hf://o/busy/a")), kUnavailable, "asks for a pause");
}

}  // namespace
}  // namespace headrace::test
