// The stand-in driver: modules and launches.
#include "Context.h"
#include "Grid.h"

#include <cstring>
#include <dlfcn.h>
#include <span>

using namespace gradc::emulator;

namespace {

constexpr uint64_t maxStaticSharedBytes = 48 << 10;
constexpr int64_t maxParameterBytes = 4096;
constexpr unsigned maxBlocks = (1U << 31) - 1;

struct Module {
  const Kernel *kernels;
  std::string ptx;
};

struct Function {
  CUmodule module;
  const Kernel *kernel;
  uint64_t mostDynamicBytes = maxStaticSharedBytes;
};

Handles<Module> &modules = *new Handles<Module>("module");
auto &functions = *new std::map<CUfunction, std::unique_ptr<Function>>;

void checkTarget(const char *ptx) {
  const std::string directive = ".target sm_";
  const char *target = std::strstr(ptx, directive.c_str());
  if (target == nullptr)
    violate(CUDA_ERROR_INVALID_PTX, "the text has no .target");
  if (std::stoi(target + directive.size()) > computeCapability())
    violate(CUDA_ERROR_INVALID_PTX, "the PTX is for a newer device");
}

void checkLimits(const Kernel &kernel) {
  uint64_t sharedBytes = 0;
  for (const SharedVariable &variable : std::span(kernel.shared, kernel.sharedCount))
    sharedBytes += variable.bytes;
  if (sharedBytes > maxStaticSharedBytes)
    violate(CUDA_ERROR_INVALID_PTX, kernel.name, " has ", sharedBytes, " bytes of shared memory");
  if (8 * kernel.parameterCount > maxParameterBytes)
    violate(CUDA_ERROR_INVALID_PTX, kernel.name, " has ", kernel.parameterCount, " parameters");
}

const Kernel *loadKernels(const char *ptx) {
  const std::string path = setting("KERNELS", ".") + "/" + libraryName(ptx);
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    violate(CUDA_ERROR_INVALID_PTX, "this PTX was not translated: ", dlerror());
  *static_cast<Hooks *>(dlsym(library, hooksSymbol)) = hooks;
  return static_cast<const Kernel *>(dlsym(library, kernelsSymbol));
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    checkTarget(static_cast<const char *>(image));
    const Kernel *kernels = loadKernels(static_cast<const char *>(image));
    for (const Kernel *kernel = kernels; kernel->name != nullptr; ++kernel)
      checkLimits(*kernel);
    modules.make(module, {kernels, static_cast<const char *>(image)});
  });
}

CUresult cuModuleUnload(CUmodule hmod) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    modules.destroy(hmod);
  });
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  return serve(__func__, [&] {
    Context::current();
    const Kernel *kernel = modules.at(hmod).kernels;
    while (kernel->name != nullptr && std::strcmp(kernel->name, name) != 0)
      ++kernel;
    // One translation serves both of a program's modules.
    if (kernel->name == nullptr ||
        modules.at(hmod).ptx.find(std::string(name) + "(") == std::string::npos)
      throw Failure{CUDA_ERROR_NOT_FOUND};
    auto function = std::make_unique<Function>(Function{hmod, kernel});
    *hfunc = reinterpret_cast<CUfunction>(function.get());
    functions[*hfunc] = std::move(function);
  });
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  return serve(__func__, [&] {
    Context::current();
    // The limits of the programming guide's table, for the devices that have the least.
    const int most = (computeCapability() < 80 ? 64 : 99) << 10;
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > most)
      violate(CUDA_ERROR_INVALID_VALUE, "attribute ", attrib, " cannot be ", value);
    functions.at(hfunc)->mostDynamicBytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  return serve(__func__, [&] {
    Context &context = Context::current();
    if (!functions.contains(f))
      violate(CUDA_ERROR_INVALID_HANDLE, "not a function");
    CUmodule module = functions[f]->module;
    modules.at(module);
    const Kernel &kernel = *functions[f]->kernel;
    if (gridDimY != 1 || gridDimZ != 1 || blockDimY != 1 || blockDimZ != 1 || extra != nullptr)
      violate(CUDA_ERROR_NOT_SUPPORTED, "more dimensions and `extra` are not emulated");
    if (sharedMemBytes > functions[f]->mostDynamicBytes)
      violate(CUDA_ERROR_INVALID_VALUE, kernel.name, " may not have ", sharedMemBytes,
              " bytes of dynamic shared memory");
    if (gridDimX == 0 || gridDimX > maxBlocks || blockDimX == 0 || blockDimX > kernel.maxThreads ||
        (kernel.requiredThreads != 0 && blockDimX != kernel.requiredThreads))
      violate(CUDA_ERROR_INVALID_VALUE, kernel.name, " cannot run on ", gridDimX, " blocks of ",
              blockDimX, " threads");
    Launch launch{&kernel, gridDimX, blockDimX, sharedMemBytes};
    for (const void *parameter : std::span(kernelParams, kernel.parameterCount))
      launch.parameters.push_back(*static_cast<const int64_t *>(parameter));
    context.enqueue(hStream, [launch, module] {
      modules.at(module);
      run(launch, Context::primary().memory);
    });
  });
}
