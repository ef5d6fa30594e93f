#include "bench/support/answer_lines.h"

#include <unistd.h>

#include <iostream>

#include "base/file.h"
#include "bench/support/json.h"

namespace headrace::bench {

void answer_lines(const std::function<Json(const Json&)>& answer) {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = answer(Json::parse(line));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    write_all(STDOUT_FILENO, dump(reply) + '\n', "standard output");
  }
}

}  // namespace headrace::bench
