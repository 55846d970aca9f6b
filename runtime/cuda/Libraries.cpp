#include "runtime/cuda/Libraries.h"

#include "runtime/cuda/DnnConstants.h"

#include <dlfcn.h>

namespace gradc::rt::cuda {
namespace {

class Library {
public:
  Library(std::string_view title, std::initializer_list<const char *> files,
          std::string_view remedy)
      : title(title), remedy(remedy) {
    std::string causes;
    for (const char *file : files) {
      handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
      if (handle != nullptr)
        return;
      causes += concat(causes.empty() ? "" : "; ", dlerror());
    }
    fail(GRADC_INCOMPATIBLE, "cannot load ", title, " (", causes, "): ", remedy);
  }

  template <typename Function>
  void find(Function *&function, const char *name) const {
    function = reinterpret_cast<Function *>(dlsym(handle, name));
    if (function == nullptr)
      fail(GRADC_INCOMPATIBLE, title, " is too old to have ", name, ": ", remedy);
  }

private:
  std::string_view title;
  std::string_view remedy;
  void *handle = nullptr;
};

} // namespace

#define GRADC_FIND(name, ...) library.find(table.name, #name);

const Driver &driver() {
  static const Driver loaded = [] {
    const Library library("the CUDA driver", {"libcuda.so.1"},
                          "install NVIDIA's driver, or compile with --target cpu");
    Driver table;
    GRADC_DRIVER_CALLS(GRADC_FIND)
    return table;
  }();
  return loaded;
}

const Blas &blas() {
  static const Blas loaded = [] {
    // A driver runs the libraries of its own major version and of earlier ones.
    int version = 0;
    GRADC_CUDA(cuDriverGetVersion, &version);
    const Library library =
        version >= 13000
            ? Library("cuBLAS", {"libcublasLt.so.13", "libcublasLt.so.12"},
                      "install that of CUDA 12 or 13, or add its folder to LD_LIBRARY_PATH")
            : Library("cuBLAS", {"libcublasLt.so.12"},
                      "install that of CUDA 12, since the driver is too old for 13, or add its "
                      "folder to LD_LIBRARY_PATH");
    Blas table;
    GRADC_BLAS_CALLS(GRADC_FIND)
    GRADC_FIND(cublasLtGetStatusName, )
    return table;
  }();
  return loaded;
}

const Dnn &dnn() {
  static const Dnn loaded = [] {
    const Library library(
        "cuDNN", {"libcudnn.so.9"},
        "the model has convolutions, so install cuDNN 9 or add its folder to LD_LIBRARY_PATH; "
        "or compile with --disable-pass plan-keep-convolutions, which is slower");
    Dnn table;
    GRADC_DNN_CALLS(GRADC_FIND)
    GRADC_FIND(cudnnGetErrorString, )
    return table;
  }();
  return loaded;
}

std::string driverErrorName(int status) {
  const char *name = nullptr;
  return driver().cuGetErrorName(status, &name) == Success ? name : concat("error ", status);
}

void checkDriver(int status, std::string_view call) {
  if (status != Success)
    fail(status == OutOfMemory ? GRADC_OUT_OF_MEMORY : GRADC_DEVICE_ERROR, call, " failed with ",
         driverErrorName(status));
}

void checkBlas(int status, std::string_view call) {
  if (status != Success)
    fail(status == BlasAllocationFailed ? GRADC_OUT_OF_MEMORY : GRADC_DEVICE_ERROR, call,
         " failed with ", blas().cublasLtGetStatusName(status));
}

void checkDnn(int status, std::string_view call) {
  if (status != Success)
    fail(status == cudnn::AllocationFailed ? GRADC_OUT_OF_MEMORY : GRADC_DEVICE_ERROR, call,
         " failed with ", dnn().cudnnGetErrorString(status));
}

} // namespace gradc::rt::cuda
