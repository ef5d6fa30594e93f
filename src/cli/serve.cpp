#include <memory>
#include <semaphore>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "serve/server.h"

namespace headrace::cli {
namespace {

constexpr int kDefaultPort = 9000;

int serve_until_stopped(const serve::ServerOptions& options, const std::stop_token& stop) {
  const serve::Server server(options);
  const std::string url = fmt::format(
      "{}://127.0.0.1:{}", options.tls_key.empty() ? "http" : "https", server.ports().front());
  fmt::print(stderr,
             "Serving the sub-folders of {0} as buckets, with any credentials. Ctrl-C stops.\n"
             "  export AWS_ENDPOINT_URL={1} STORAGE_EMULATOR_HOST={1}\n",
             printable(options.directory), url);
  fmt::print("{}\n", url);
  finish_output();

  std::binary_semaphore stopped(0);
  const std::stop_callback on_stop(stop, [&] { stopped.release(); });
  stopped.acquire();

  const serve::Meter meter = server.meters().front();
  fmt::print(stderr, "Answered {} requests: sent {}, received {}.\n", format_count(meter.requests),
             format_bytes(meter.bytes_sent), format_bytes(meter.bytes_received));
  return kSuccess;
}

}  // namespace

void add_serve(Command& program) {
  const auto options = std::make_shared<serve::ServerOptions>();
  options->port = kDefaultPort;
  Command command =
      program.subcommand("serve", "Serve a folder as S3 and GCS buckets, on loopback only",
                         "headrace serve data --profile s3 --faults throttle=5%,stall=1%:5s");
  command.required("DIR", "The folder whose sub-folders are the buckets", options->directory);
  command.option("--port", "The port (9000); 0 picks a free one", options->port, 0, 65535);
  command.option("--profile", "NAME",
                 "Latency and limits to model: loopback (none), s3, s3-dilated or gcs",
                 options->profile);
  command.option("--faults", "SPEC", "Seeded faults, as NAME=SHARE,...; see docs/serve.md",
                 options->faults);
  command.option("--tls-certificate", "FILE", "Speak HTTPS with this PEM certificate",
                 options->tls_certificate);
  command.option("--tls-key", "FILE", "The certificate's private key", options->tls_key);
  command.action(
      [options](const std::stop_token& stop) { return serve_until_stopped(*options, stop); });
}

}  // namespace headrace::cli
