// The engine is the first in cuDNN's own ranking that is deterministic and exact enough. Timing the
// candidates would let two runs choose differently, and so give other bits.
#include "runtime/cuda/Convolutions.h"

#include "runtime/cuda/DnnConstants.h"
#include "runtime/program/Program.h"

#include <algorithm>
#include <utility>

namespace gradc::rt::cuda {
namespace {

/// The three tensors are numbered by the form that computes each.
constexpr std::array<int64_t, 3> tensorNumbers = {GRADC_ABI_OUTPUT_FORM, GRADC_ABI_INPUT_FORM,
                                                  GRADC_ABI_FILTER_FORM};

class Descriptor {
public:
  explicit Descriptor(int kind) {
    Handle made = nullptr;
    GRADC_DNN(cudnnBackendCreateDescriptor, kind, &made);
    owner = {made, dnn().cudnnBackendDestroyDescriptor};
  }

  template <typename Value>
  Descriptor &set(int attribute, int type, const Value *values, int64_t count) {
    GRADC_DNN(cudnnBackendSetAttribute, owner.get(), attribute, type, count,
              static_cast<const void *>(values));
    return *this;
  }
  Descriptor &set(int attribute, int type, const auto &value) {
    return set(attribute, type, &value, 1);
  }
  Descriptor &set(int attribute, const Descriptor &other) {
    return set(attribute, cudnn::OfDescriptors, other.owner.get());
  }

  /// Returns how many values it has.
  template <typename Value>
  int64_t get(int attribute, int type, std::span<Value> values) const {
    int64_t count = 0;
    GRADC_DNN(cudnnBackendGetAttribute, owner.get(), attribute, type, std::ssize(values), &count,
              static_cast<void *>(values.data()));
    return count;
  }

  /// New descriptors, which cuDNN fills with those of an attribute.
  std::vector<Descriptor> children(int attribute, int kind, int64_t most) const {
    std::vector<Descriptor> all;
    std::vector<Handle> handles;
    while (std::ssize(all) < most)
      handles.push_back(all.emplace_back(kind).owner.get());
    all.erase(all.begin() +
                  std::min(most, get(attribute, cudnn::OfDescriptors, std::span(handles))),
              all.end());
    return all;
  }

  Descriptor &finish() {
    GRADC_DNN(cudnnBackendFinalize, owner.get());
    return *this;
  }
  /// False where cuDNN has no code for what it describes.
  bool finishIfSupported() const {
    // A status belongs to the category of its thousands.
    const int status = dnn().cudnnBackendFinalize(owner.get());
    if (status / 1000 != cudnn::NotSupported / 1000)
      checkDnn(status, "cudnnBackendFinalize");
    return status == Success;
  }

  std::shared_ptr<void> owner;
};

Shape shapeOf(const gradc_abi_convolution &convolution, int64_t tensor) {
  return {convolution.shapes[tensor], static_cast<size_t>(convolution.spatial + 2)};
}

Descriptor describeTensor(const gradc_abi_convolution &convolution, int64_t tensor) {
  const Shape shape = shapeOf(convolution, tensor);
  std::array<int64_t, 5> strides{0, 1};
  strides[0] = shape[1];
  for (size_t axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= shape[axis];
  }
  const int narrow = convolution.type_code == GRADC_ABI_BFLOAT ? cudnn::Bfloat16 : cudnn::Float16;
  return Descriptor(cudnn::Tensor)
      .set(cudnn::TensorType, cudnn::OfDataTypes,
           convolution.type_bits == 16 ? narrow : cudnn::Float32)
      .set(cudnn::TensorShape, cudnn::OfIntegers, shape.data(), std::ssize(shape))
      .set(cudnn::TensorStrides, cudnn::OfIntegers, strides.data(), std::ssize(shape))
      .set(cudnn::TensorNumber, cudnn::OfIntegers, tensor)
      .set(cudnn::TensorAlignment, cudnn::OfIntegers, int64_t{GRADC_ABI_DEVICE_ALIGNMENT})
      .finish();
}

/// The graph is the last.
std::vector<Descriptor> describeGraph(const gradc_abi_convolution &convolution, Handle handle) {
  using namespace cudnn;
  struct Form {
    int kind, alpha, beta, geometry;
    std::array<int, 3> tensors;
  };
  static constexpr Form forms[] = {{OutputForm,
                                    OutputFormAlpha,
                                    OutputFormBeta,
                                    OutputFormGeometry,
                                    {OutputFormOutput, OutputFormInput, OutputFormFilter}},
                                   {InputForm,
                                    InputFormAlpha,
                                    InputFormBeta,
                                    InputFormGeometry,
                                    {InputFormOutput, InputFormInput, InputFormFilter}},
                                   {FilterForm,
                                    FilterFormAlpha,
                                    FilterFormBeta,
                                    FilterFormGeometry,
                                    {FilterFormOutput, FilterFormInput, FilterFormFilter}}};
  const Form &form = forms[convolution.form];
  const int64_t axes = convolution.spatial;
  std::vector<Descriptor> all = {
      Descriptor(Geometry)
          .set(GeometryComputeType, OfDataTypes, cudnn::Float32)
          .set(GeometryMode, OfConvolutionModes, CrossCorrelation)
          .set(GeometryAxes, OfIntegers, axes)
          .set(GeometryPadsBefore, OfIntegers, convolution.pads, axes)
          .set(GeometryPadsAfter, OfIntegers, convolution.pads, axes)
          .set(GeometryDilations, OfIntegers, convolution.dilations, axes)
          .set(GeometryStrides, OfIntegers, convolution.strides, axes)
          .finish()};
  Descriptor operation(form.kind);
  operation.set(form.geometry, all.front())
      .set(form.alpha, OfFloats, 1.0F)
      .set(form.beta, OfFloats, 0.0F);
  for (const int64_t tensor : tensorNumbers)
    operation.set(form.tensors[tensor], all.emplace_back(describeTensor(convolution, tensor)));
  all.push_back(operation.finish());
  all.push_back(Descriptor(Graph)
                    .set(GraphOperations, operation)
                    .set(GraphHandle, OfHandles, handle)
                    .finish());
  return all;
}

bool isExact(const Descriptor &configuration, bool allowTensorCores) {
  using namespace cudnn;
  std::array<int, NoteCount> notes{};
  const int64_t count = configuration.children(ConfigurationEngine, Engine, 1)
                            .at(0)
                            .get(EngineNotes, OfNotes, std::span<int>(notes));
  return std::ranges::none_of(
      std::span(notes).first(std::min<size_t>(count, notes.size())), [&](int note) {
        return note == Nondeterministic || note == NarrowsInputs || note == NarrowsSums ||
               (note == UsesTensorCores && !allowTensorCores);
      });
}

} // namespace

Convolutions::Convolutions(Context &context, Handle stream, std::span<std::byte> workspace,
                           bool allowTf32)
    : stream(stream), sharedWorkspace(workspace), allowTf32(allowTf32) {
  Handle made = nullptr;
  GRADC_DNN(cudnnCreate, &made);
  handle = context.own(made, dnn().cudnnDestroy);
  GRADC_DNN(cudnnSetStream, made, stream);
}

Convolutions::Plan Convolutions::choosePlan(const gradc_abi_convolution &convolution,
                                            size_t workspaceBytes) const {
  using namespace cudnn;
  std::vector<Descriptor> parts = describeGraph(convolution, handle.get());
  for (const int heuristic : {FastHeuristic, FallbackHeuristic}) {
    Descriptor ranking(Ranking);
    if (!ranking.set(RankingGraph, parts.back())
             .set(RankingHeuristic, OfHeuristics, heuristic)
             .finishIfSupported())
      continue;
    const int64_t count = ranking.get(RankingResults, OfDescriptors, std::span<Handle>());
    for (const Descriptor &configuration : ranking.children(RankingResults, Configuration, count)) {
      Descriptor plan(cudnn::Plan);
      if (!isExact(configuration, allowTf32 || convolution.type_bits == 16) ||
          !plan.set(PlanHandle, OfHandles, handle.get())
               .set(PlanConfiguration, configuration)
               .finishIfSupported())
        continue;
      int64_t needed = 0;
      plan.get(PlanWorkspaceBytes, OfIntegers, std::span(&needed, 1));
      if (std::cmp_greater(needed, workspaceBytes))
        continue;
      parts.insert(parts.end(), {ranking, configuration, plan});
      Convolutions::Plan owners;
      for (const Descriptor &part : parts)
        owners.push_back(part.owner);
      return owners;
    }
  }
  fail(GRADC_INCOMPATIBLE, "cuDNN has no deterministic algorithm for a convolution of the shape ",
       shapeOf(convolution, GRADC_ABI_INPUT_FORM), " by ",
       shapeOf(convolution, GRADC_ABI_FILTER_FORM),
       " on this device: update cuDNN, or compile with --disable-pass plan-keep-convolutions");
}

void Convolutions::run(const gradc_abi_convolution &convolution) {
  // A sum of no terms, or no sums.
  if (std::ranges::any_of(tensorNumbers, [&](int64_t tensor) {
        return elementCount(shapeOf(convolution, tensor)) == 0;
      })) {
    if (const size_t count = elementCount(shapeOf(convolution, convolution.form)); count != 0)
      GRADC_CUDA(cuMemsetD8Async, addressOf(convolution.tensors[convolution.form]), 0,
                 count * convolution.type_bits / 8, stream);
    return;
  }
  constexpr size_t alignment = 256;
  std::span workspace = sharedWorkspace;
  if (std::cmp_greater(convolution.workspace_bytes, workspace.size() + alignment))
    workspace = {static_cast<std::byte *>(convolution.workspace) +
                     (-addressOf(convolution.workspace) % alignment),
                 convolution.workspace_bytes - alignment};

  gradc_abi_convolution key = convolution;
  std::ranges::fill(key.tensors, nullptr);
  key.workspace = nullptr;
  auto known = plans.find(key);
  if (known == plans.end())
    known = plans.emplace(key, choosePlan(convolution, workspace.size())).first;
  Descriptor addresses(cudnn::Addresses);
  addresses.set(cudnn::AddressesTensors, cudnn::OfIntegers, tensorNumbers.data(), 3)
      .set(cudnn::AddressesData, cudnn::OfPointers, convolution.tensors, 3)
      .set(cudnn::AddressesWorkspace, cudnn::OfPointers, workspace.data())
      .finish();
  GRADC_DNN(cudnnBackendExecute, handle.get(), known->second.back().get(), addresses.owner.get());
}

} // namespace gradc::rt::cuda
