#include "runtime/cuda/Control.h"

#include <algorithm>

namespace gradc::rt::cuda {

size_t Control::bytesFor(const Program &program) {
  return sizeof(Head) + (program.lossPartCount() * sizeof(gradc_abi_loss_part)) +
         (program.parameters().size() * sizeof(gradc_abi_rates));
}

Control::Control(Context &context, Handle stream, const Program &program, std::byte *onDevice)
    : stream(stream), onDevice(onDevice),
      partBytes(program.lossPartCount() * sizeof(gradc_abi_loss_part)),
      rateBytes(bytesFor(program) - sizeof(Head) - partBytes),
      pinned(context.allocatePinned(bytesFor(program))), arrived(context.createEvent()) {}

void Control::send(const gradc_abi_frame &host, gradc_abi_frame &device) {
  head() = {*host.settings, *host.results};
  head().results.status = 0;
  const size_t ratesOffset = sizeof(Head) + partBytes;
  std::copy_n(reinterpret_cast<const std::byte *>(host.loss_parts), partBytes, at(sizeof(Head)));
  std::copy_n(reinterpret_cast<const std::byte *>(host.rates), rateBytes, at(ratesOffset));
  GRADC_CUDA(cuMemcpyAsync, addressOf(onDevice), addressOf(at(0)), ratesOffset + rateBytes, stream);
  device.settings = reinterpret_cast<gradc_abi_settings *>(onDevice + offsetof(Head, settings));
  device.results = reinterpret_cast<gradc_abi_results *>(onDevice + offsetof(Head, results));
  device.loss_parts = reinterpret_cast<gradc_abi_loss_part *>(onDevice + sizeof(Head));
  device.rates = reinterpret_cast<gradc_abi_rates *>(onDevice + ratesOffset);
}

void Control::request() {
  GRADC_CUDA(cuMemcpyAsync, addressOf(&head().results),
             addressOf(onDevice + offsetof(Head, results)), sizeof(gradc_abi_results) + partBytes,
             stream);
  GRADC_CUDA(cuEventRecord, arrived.get(), stream);
}

int64_t Control::await() {
  GRADC_CUDA(cuEventSynchronize, arrived.get());
  return head().results.status;
}

void Control::deliver(const gradc_abi_frame &host) const {
  *host.results = head().results;
  std::copy_n(at(sizeof(Head)), partBytes, reinterpret_cast<std::byte *>(host.loss_parts));
}

} // namespace gradc::rt::cuda
