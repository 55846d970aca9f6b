// The stand-in cuDNN: the descriptors of its graph API, for one convolution.
#include "Convolution.h"

#include <cstring>
#include <cudnn_graph.h>

using namespace gradc::emulator;

namespace {

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  int64_t workspaceBytes = 4096;
  bool supported = true;
};

/// Only the last two may be chosen, and the first of those only where TF32 is allowed.
const auto &engines = *new std::vector<Engine>{
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
    {{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
    {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}},
    {.workspaceBytes = int64_t{1} << 40},
    {.supported = false},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}},
    {}};
constexpr size_t firstExactEngine = 5;

struct Descriptor {
  /// Each value is widened to eight bytes.
  const std::vector<int64_t> &list(int name, cudnnBackendAttributeType_t type) const {
    const auto found = attributes.find(name);
    if (found == attributes.end() || found->second.first != type)
      violate(CUDA_ERROR_INVALID_VALUE, "attribute ", name,
              " is missing, or has another type than ", type);
    return found->second.second;
  }
  int64_t one(int name, cudnnBackendAttributeType_t type) const { return list(name, type).at(0); }
  const Descriptor &child(int name, cudnnBackendDescriptorType_t wanted) const;

  cudnnBackendDescriptorType_t kind;
  std::map<int, std::pair<cudnnBackendAttributeType_t, std::vector<int64_t>>> attributes;
  bool finished = false;
  /// From an operation on.
  Convolution convolution{};
  std::array<int64_t, 3> tensorNumbers{};
  int64_t alignment = 1;
  /// From a configuration on.
  size_t engine = 0;
};

Handles<CUstream> &handles = *new Handles<CUstream>("cuDNN handle");
Handles<Descriptor> &descriptors = *new Handles<Descriptor>("cuDNN descriptor");

const Descriptor &finished(const void *handle) {
  const Descriptor &found = descriptors.at(handle);
  if (!found.finished)
    violate(CUDA_ERROR_INVALID_VALUE, "a descriptor of kind ", found.kind, " is not finalized");
  return found;
}

const Descriptor &Descriptor::child(int name, cudnnBackendDescriptorType_t wanted) const {
  const Descriptor &found =
      ::finished(std::bit_cast<void *>(one(name, CUDNN_TYPE_BACKEND_DESCRIPTOR)));
  if (found.kind != wanted)
    violate(CUDA_ERROR_INVALID_VALUE, "attribute ", name, " has a descriptor of kind ", found.kind);
  return found;
}

cudnnStatus_t serveDnn(const char *name, const std::function<void()> &body) {
  const CUresult result = serve(name, body);
  if (result == CUDA_ERROR_NOT_SUPPORTED)
    return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  if (result == CUDA_ERROR_INVALID_VALUE)
    return CUDNN_STATUS_BAD_PARAM;
  return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

/// `first` is the operation's attribute for alpha. Beta and the geometry follow it in cuDNN's
/// header.
void finishOperation(Descriptor &self, Convolution::Role result, int first,
                     std::array<int, 3> tensors) {
  const Descriptor &geometry = self.child(first + 2, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  const auto integers = [&](int name) { return geometry.list(name, CUDNN_TYPE_INT64); };
  Convolution &convolution =
      self.convolution = {.result = result,
                          .steps = integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                          .dilations = integers(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                          .padsBefore = integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                          .padsAfter = integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)};
  static const std::map<int64_t, Element> elements = {{CUDNN_DATA_FLOAT, Element::Float32},
                                                      {CUDNN_DATA_HALF, Element::Float16},
                                                      {CUDNN_DATA_BFLOAT16, Element::Bfloat16}};
  for (size_t role = 0; role < tensors.size(); ++role) {
    const Descriptor &tensor = self.child(tensors[role], CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    convolution.shapes[role] = tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64);
    convolution.strides[role] = tensor.list(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64);
    convolution.element =
        elements.at(tensor.one(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE));
    self.tensorNumbers[role] = tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64);
    self.alignment =
        std::max(self.alignment, tensor.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64));
  }
  if (self.one(first, CUDNN_TYPE_FLOAT) != std::bit_cast<int32_t>(1.0F) ||
      self.one(first + 1, CUDNN_TYPE_FLOAT) != 0 ||
      geometry.one(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) !=
          CUDNN_CROSS_CORRELATION ||
      geometry.one(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE) != CUDNN_DATA_FLOAT ||
      integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).at(0) != std::ssize(convolution.steps))
    violate(CUDA_ERROR_NOT_SUPPORTED,
            "only plain cross-correlations with sums in float32 are emulated");
  convolution.check();
}

void inherit(Descriptor &self, const Descriptor &source) {
  std::tie(self.convolution, self.tensorNumbers, self.alignment, self.engine) =
      std::tie(source.convolution, source.tensorNumbers, source.alignment, source.engine);
}

void finish(Descriptor &self) {
  const auto requireHandle = [&](int name) {
    handles.at(std::bit_cast<void *>(self.one(name, CUDNN_TYPE_HANDLE)));
  };
#define OF(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
  switch (self.kind) {
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    return finishOperation(self, Convolution::Output, OF(FORWARD_ALPHA),
                           {OF(FORWARD_Y), OF(FORWARD_X), OF(FORWARD_W)});
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    return finishOperation(self, Convolution::Input, OF(BWD_DATA_ALPHA),
                           {OF(BWD_DATA_DY), OF(BWD_DATA_DX), OF(BWD_DATA_W)});
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
    return finishOperation(self, Convolution::Filter, OF(BWD_FILTER_ALPHA),
                           {OF(BWD_FILTER_DY), OF(BWD_FILTER_X), OF(BWD_FILTER_DW)});
#undef OF
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    requireHandle(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    return inherit(self, finished(std::bit_cast<void *>(self.one(CUDNN_ATTR_OPERATIONGRAPH_OPS,
                                                                 CUDNN_TYPE_BACKEND_DESCRIPTOR))));
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    self.one(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
    return inherit(self, self.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                    CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
    Context::current().requireNoCapture();
    requireHandle(CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    inherit(self, self.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                             CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    if (!engines[self.engine].supported)
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    return;
  default:
    return;
  }
}

} // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return serveDnn(__func__, [&] {
    Context::current().requireNoCapture();
    handles.make(handle, nullptr);
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return serveDnn(__func__, [&] { handles.destroy(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return serveDnn(__func__, [&] { handles.at(handle) = streamId; });
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM"
                                          : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  return serveDnn(__func__, [&] { descriptors.make(descriptor, {descriptorType}); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return serveDnn(__func__, [&] { descriptors.destroy(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
  return serveDnn(__func__, [&] {
    Descriptor &self = descriptors.at(descriptor);
    if (self.finished)
      violate(CUDA_ERROR_INVALID_VALUE, "the descriptor is finalized already");
    const bool wide = attributeType == CUDNN_TYPE_HANDLE || attributeType == CUDNN_TYPE_INT64 ||
                      attributeType == CUDNN_TYPE_VOID_PTR ||
                      attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const size_t bytes = wide ? 8 : 4;
    std::vector<int64_t> values(elementCount);
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(&values[i], static_cast<const char *>(arrayOfElements) + (i * bytes), bytes);
    self.attributes[attributeName] = {attributeType, values};
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return serveDnn(__func__, [&] {
    finish(descriptors.at(descriptor));
    descriptors.at(descriptor).finished = true;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
  return serveDnn(__func__, [&] {
    const Descriptor &self = finished(descriptor);
    const Engine &engine = engines[self.engine];
    const auto asks = [&](cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
      return attributeName == name && attributeType == type;
    };
    const auto fill = [&](int64_t count, size_t firstEngine) {
      *elementCount = count;
      for (int64_t i = 0; i < std::min(count, requestedElementCount); ++i) {
        Descriptor &result = descriptors.at(static_cast<void **>(arrayOfElements)[i]);
        inherit(result, self);
        result.engine = firstEngine + i;
        result.finished = true;
      }
    };
    if (asks(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
      fill(std::ssize(engines), 0);
    } else if (asks(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
      fill(1, self.engine);
    } else if (asks(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE)) {
      *elementCount = std::ssize(engine.notes);
      std::copy_n(engine.notes.begin(), std::min(*elementCount, requestedElementCount),
                  static_cast<int *>(arrayOfElements));
    } else if (asks(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64) &&
               requestedElementCount == 1) {
      *elementCount = 1;
      *static_cast<int64_t *>(arrayOfElements) = engine.workspaceBytes;
    } else {
      violate(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attributeName, " is not emulated");
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  return serveDnn(__func__, [&] {
    const Descriptor &plan = finished(executionPlan);
    const Descriptor &pack = finished(variantPack);
    if (plan.kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR || plan.engine < firstExactEngine)
      violate(CUDA_ERROR_INVALID_VALUE, "not the plan of an exact and deterministic engine");
    Convolution convolution = plan.convolution;
    convolution.tf32 = plan.engine == firstExactEngine && convolution.element == Element::Float32;
    convolution.workspace = pack.one(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
    convolution.workspaceBytes = engines[plan.engine].workspaceBytes;
    const std::vector<int64_t> &numbers =
        pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64);
    for (size_t role = 0; role < convolution.addresses.size(); ++role) {
      convolution.addresses[role] =
          pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR)
              .at(std::ranges::find(numbers, plan.tensorNumbers[role]) - numbers.begin());
      if (convolution.addresses[role] % plan.alignment != 0)
        violate(CUDA_ERROR_INVALID_VALUE, "a tensor has less alignment than its descriptor says");
    }
    Context::current().enqueue(handles.at(handle), [convolution] { convolution.run(); });
  });
}
