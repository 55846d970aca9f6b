// A mapped file shows what another program writes to it, and faults where that cuts it short.
#pragma once

#include "train/data/Blob.h"

namespace gradc::data {

/// Maps a file that stays in use for long. What is cut off reads as zeros, so call
/// requireUnchangedFiles() between reading and relying on what was read. Only the calling thread
/// may read or release it.
Blob watchFile(const std::string &path);

/// If the bytes lie in such a file, only the part of it that was read last stays resident from now
/// on. Returns whether they do.
bool keepLittleOf(Bytes bytes);
/// Call this before reading bytes that may lie in such a file. A megabyte at most.
void willRead(Bytes bytes);

/// Goes through such bytes in pieces.
void forEachPiece(Bytes bytes, const auto &use) {
  constexpr size_t pieceBytes = size_t{256} << 10;
  for (size_t at = 0; at < bytes.size(); at += pieceBytes) {
    const Bytes piece = bytes.subspan(at, std::min(pieceBytes, bytes.size() - at));
    willRead(piece);
    use(piece);
  }
}

/// Fails if a file that this thread watches has been written to.
void requireUnchangedFiles();

} // namespace gradc::data
