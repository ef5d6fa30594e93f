#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

// How coefficients lie in memory: the entropy decoder puts each where the inverse DCT wants it,
// which then needs no transposition.
//
// Four neighbouring blocks make a group, of eight lines. A line holds eight coefficients of each
// block, so that a vector of any width takes whole blocks. Those eight are four columns of a pair
// of rows, with the two rows side by side, since one instruction multiplies and adds neighbours.
namespace headrace::image::jpeg {

inline constexpr int kBlockSide = 8;
inline constexpr int kGroupBlocks = 4;
inline constexpr int kGroupWidth = kGroupBlocks * kBlockSide;
inline constexpr int kGroupSize = kGroupWidth * kBlockSide;

/// The frequencies that are multiplied together, as rows and then again as columns.
inline constexpr std::array<std::array<int, 2>, 4> kPairs = {{{0, 4}, {2, 6}, {1, 3}, {5, 7}}};

/// Where a block starts in a row of groups.
constexpr size_t block_start(size_t block) {
  return block / kGroupBlocks * kGroupSize + block % kGroupBlocks * kBlockSide;
}

/// Where a coefficient is, from the start of its block.
constexpr int place_of(int row, int column) {
  constexpr std::array<int, kBlockSide> kPair = {0, 2, 1, 2, 0, 3, 1, 3};
  constexpr std::array<int, kBlockSide> kSecond = {0, 0, 0, 1, 1, 0, 1, 1};
  return (2 * kPair[row] + kSecond[column]) * kGroupWidth + 2 * kPair[column] + kSecond[row];
}

/// The same in the file's zigzag order. Steps past the end land on the last, as in libjpeg.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, 192> places{};
  places.fill(place_of(7, 7));
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(diagonal - 7, 0); i <= std::min(diagonal, 7); ++i) {
      places[next++] = diagonal % 2 == 1 ? place_of(i, diagonal - i) : place_of(diagonal - i, i);
    }
  }
  return places;
}();

}  // namespace headrace::image::jpeg
