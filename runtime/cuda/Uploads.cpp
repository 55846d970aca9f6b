#include "runtime/cuda/Uploads.h"

#include <utility>

namespace gradc::rt::cuda {

void Uploads::start(void *to, void *landing, const void *from, size_t bytes, size_t capacity) {
  Pinned &own = pinned[to];
  if (own.memory == nullptr)
    own.memory = context.allocatePinned(capacity);
  if (std::exchange(own.usedInRound, round) == round)
    GRADC_CUDA(cuStreamSynchronize, mainStream);
  auto *staged = static_cast<std::byte *>(own.memory.get());

  // Handing over between streams takes longer than a small copy does.
  constexpr size_t smallBytes = size_t{1} << 18;
  if (bytes <= smallBytes) {
    std::memcpy(staged, from, bytes);
    GRADC_CUDA(cuMemcpyAsync, addressOf(to), addressOf(staged), bytes, mainStream);
    return;
  }
  if (landed == nullptr) {
    stream = context.createStream();
    landed = context.createEvent();
  }
  // One piece travels while the next is copied.
  constexpr size_t pieceBytes = size_t{1} << 21;
  for (size_t done = 0; done < bytes; done += pieceBytes) {
    const size_t piece = std::min(pieceBytes, bytes - done);
    std::memcpy(staged + done, static_cast<const std::byte *>(from) + done, piece);
    GRADC_CUDA(cuMemcpyAsync, addressOf(landing) + done, addressOf(staged + done), piece,
               stream.get());
  }
  GRADC_CUDA(cuEventRecord, landed.get(), stream.get());
  GRADC_CUDA(cuStreamWaitEvent, mainStream, landed.get(), 0);
  GRADC_CUDA(cuMemcpyAsync, addressOf(to), addressOf(landing), bytes, mainStream);
}

} // namespace gradc::rt::cuda
