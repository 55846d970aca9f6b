// The compiler makes programs for CUDA only for Linux.
#include "runtime/program/Device.h"

namespace gradc::rt {

std::unique_ptr<Device> openDevice(const Program &program, const gradc_options &) {
  if (program.deviceCode() != nullptr)
    fail(GRADC_INCOMPATIBLE, "program '", program->name,
         "' was compiled for CUDA, which gradc supports only on Linux: compile it for the CPU");
  return nullptr;
}

int countDevices() { return 0; }

} // namespace gradc::rt
