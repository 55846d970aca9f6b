#include "runtime/program/Device.h"

// Null unless the application links gradc::cuda.
#pragma weak gradc_open_cuda
#pragma weak gradc_count_cuda_devices

namespace gradc::rt {

std::unique_ptr<Device> openDevice(const Program &program, const gradc_options &options) {
  if (program.deviceCode() == nullptr)
    return nullptr;
  if (&gradc_open_cuda == nullptr)
    fail(GRADC_INCOMPATIBLE, "program '", program->name,
         "' was compiled for CUDA: link the application with gradc::cuda");
  return std::unique_ptr<Device>(gradc_open_cuda(program, options));
}

int countDevices() { return &gradc_count_cuda_devices == nullptr ? 0 : gradc_count_cuda_devices(); }

} // namespace gradc::rt
