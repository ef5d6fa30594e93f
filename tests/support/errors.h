#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "base/error.h"

namespace headrace::test {

/// Whether `body` throws an Error of this kind whose message contains `text`.
template <typename Body>
testing::AssertionResult fails_with(ErrorKind kind, std::string_view text, Body&& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "threw kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "did not throw";
}

}  // namespace headrace::test

#define EXPECT_FAILS(statement, kind, text) \
  EXPECT_TRUE(::headrace::test::fails_with(::headrace::ErrorKind::kind, text, [&] { statement; }))
