#include "compiler/backends/Backend.h"

namespace gradc {

std::unique_ptr<Backend> Backend::create(const CompileOptions &options) {
  if (options.target.cuda)
    return createCudaBackend(options);
  if (!options.target.cudaArchitecture.empty())
    throw Error("--cuda-arch needs --target cuda");
  return createCpuBackend(options);
}

} // namespace gradc
