// Replaces a mapping with one that has the same bytes, in one step, so that another process that
// reads it meanwhile sees those bytes too. The caller holds the program's threads, on a side stack.
// Each function returns an errno value, or 0, and loses no byte if it fails.
#pragma once

#include "ffl/memory/move/page_move.h"

namespace freeflow::ffl {

// `guard_against_growth` spends a mapping on making a raw mremap() fail that would grow these
// pages.
int CopyIntoFile(int file, PageMove& move, bool guard_against_growth);

// Reads a file's data and skips its holes. One serves for a series of moves.
class SparseReader {
 public:
  explicit SparseReader(int file) : file_(file) {}

  int file() const { return file_; }
  // `to` is all zeros.
  int Read(Range offsets, uintptr_t to);

 private:
  int file_;
  Range data_{};  // the last that was found
};

// Frees the file's pages as it goes.
int CopyOutOfFile(SparseReader& reader, PageMove& move);
// For a forked child, which nobody else reads yet. The file keeps its pages.
int CopyForChild(SparseReader& reader, const PageMove& move);

}  // namespace freeflow::ffl
