// The C API of <gradc/gradc.h>, which documents each call, with ownership, spans and exceptions.
#pragma once

#include <gradc/gradc.h>

#include <array>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <list>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace gradc {
inline namespace v1 {

class RuntimeError : public std::runtime_error {
public:
  RuntimeError(gradc_status status, const std::string &message)
      : std::runtime_error(message), code(status) {}
  gradc_status status() const { return code; }

private:
  gradc_status code;
};

inline void throwIfFailed(gradc_status status) {
  if (status != GRADC_OK)
    throw RuntimeError(status, gradc_last_error());
}

/// A dense, row-major view that holds its own shape, and not its data.
class TensorView {
public:
  /// An absent tensor.
  TensorView() = default;

  /// Refers to the shape and strides of `tensor`.
  TensorView(const DLTensor &tensor) : tensor(tensor) {}

  TensorView(const void *data, gradc_type type, std::span<const int64_t> shape)
      : tensor(gradc_tensor(data, type, static_cast<int>(shape.size()), nullptr)), ownsShape(true) {
    if (shape.size() > extents.size())
      throw RuntimeError(GRADC_INVALID_ARGUMENT,
                         "a TensorView has at most 16 axes: use a DLTensor");
    std::copy(shape.begin(), shape.end(), extents.begin());
  }

  /// A view of a vector, array or span, which must have as many elements as the shape.
  template <std::ranges::contiguous_range Range>
  TensorView(const Range &data, std::span<const int64_t> shape)
      : TensorView(std::ranges::data(data), typeOf<std::ranges::range_value_t<Range>>(), shape) {
    size_t count = 1;
    for (const int64_t extent : shape)
      count *= static_cast<size_t>(extent);
    if (count != std::ranges::size(data))
      throw RuntimeError(GRADC_INVALID_ARGUMENT, "a tensor's shape has " + std::to_string(count) +
                                                     " elements, and its data has " +
                                                     std::to_string(std::ranges::size(data)));
  }

  template <std::ranges::contiguous_range Range>
  TensorView(const Range &data, std::initializer_list<int64_t> shape)
      : TensorView(data, std::span(shape.begin(), shape.size())) {}

  /// Valid while this view lives.
  DLTensor dlpack() const {
    DLTensor result = tensor;
    if (ownsShape)
      result.shape = const_cast<int64_t *>(extents.data());
    return result;
  }

private:
  template <typename T>
  static constexpr gradc_type typeOf() {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8,
                  "give the gradc_type of these elements");
    if (std::is_same_v<T, bool>)
      return GRADC_BOOL;
    const int integerCode = std::is_signed_v<T> ? kDLInt : kDLUInt;
    const int code = std::is_floating_point_v<T> ? int{kDLFloat} : integerCode;
    return static_cast<gradc_type>((code * 256) + static_cast<int>(sizeof(T) * 8));
  }

  DLTensor tensor{};
  bool ownsShape = false;
  std::array<int64_t, 16> extents{};
};

/// The tensors of one call, in the program's order: a braced list, or a range of views.
/// Only more than 16 TensorViews take an allocation.
class TensorList {
public:
  TensorList() = default;
  TensorList(std::initializer_list<TensorView> views) { assign(views); }
  TensorList(std::span<const TensorView> views) { assign(views); }
  TensorList(const std::vector<TensorView> &views) { assign(views); }
  TensorList(std::span<const DLTensor> tensors) : borrowed(tensors.data()), count(tensors.size()) {}
  TensorList(const std::vector<DLTensor> &tensors) : TensorList(std::span(tensors)) {}

  const DLTensor *data() const {
    if (borrowed != nullptr)
      return borrowed;
    return many.empty() ? few.data() : many.data();
  }
  size_t size() const { return count; }

private:
  void assign(std::span<const TensorView> views) {
    if (views.size() > few.size())
      many.resize(views.size());
    for (const TensorView &view : views)
      (many.empty() ? few.data() : many.data())[count++] = view.dlpack();
  }

  std::array<DLTensor, 16> few{};
  std::vector<DLTensor> many;
  const DLTensor *borrowed = nullptr;
  size_t count = 0;
};

inline std::vector<gradc_tensor_info> describe(const gradc_program *program, gradc_kind kind) {
  std::vector<gradc_tensor_info> tensors(gradc_count(program, kind));
  for (size_t i = 0; i < tensors.size(); ++i)
    throwIfFailed(gradc_describe(program, kind, i, &tensors[i]));
  return tensors;
}

inline std::string chosenCpuFeatures(const gradc_program *program) {
  const char *features = nullptr;
  throwIfFailed(gradc_chosen_cpu_features(program, &features));
  return features;
}

inline gradc_memory memoryNeeded(const gradc_program *program, const gradc_options &options = {}) {
  gradc_memory memory{};
  throwIfFailed(gradc_memory_needed(program, &options, &memory));
  return memory;
}

struct FlatLayout {
  FlatLayout(const gradc_program *program, gradc_flat which)
      : offsets(gradc_count(program, GRADC_PARAMETER)) {
    throwIfFailed(gradc_flat_layout(program, which, &count, &hash, offsets.data()));
  }

  size_t count = 0;
  uint64_t hash = 0;
  std::vector<int64_t> offsets;
};

inline std::vector<gradc_partition_info> describePartitions(const gradc_program *program) {
  std::vector<gradc_partition_info> partitions(gradc_partition_count(program));
  for (size_t i = 0; i < partitions.size(); ++i)
    throwIfFailed(gradc_describe_partition(program, i, &partitions[i]));
  return partitions;
}

/// The elements of a dense tensor, such as one of a host call. Empty if it is absent.
template <typename T>
std::span<T> elements(const DLTensor &tensor) {
  if (tensor.dtype.bits == 0)
    return {};
  const DLDataType wanted = TensorView(std::span<const T>(), {0}).dlpack().dtype;
  if (tensor.dtype.code != wanted.code || tensor.dtype.bits != wanted.bits)
    throw RuntimeError(GRADC_INVALID_ARGUMENT, "a tensor has elements of another type");
  size_t count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    count *= static_cast<size_t>(tensor.shape[axis]);
  return {reinterpret_cast<T *>(static_cast<char *>(tensor.data) + tensor.byte_offset), count};
}

/// Callbacks for host ops, which fail by throwing. It must outlive the trainers that use it. Those
/// on several threads may share it, if the callbacks allow that.
class HostOps {
public:
  using Function = std::function<void(const gradc_host_call &)>;

  HostOps() = default;
  HostOps(const HostOps &) = delete;
  HostOps &operator=(const HostOps &) = delete;

  void add(std::string domain, std::string op, Function forward, Function backward = {}) {
    Op &added = ops.emplace_back(
        Op{std::move(domain), std::move(op), std::move(forward), std::move(backward)});
    table.push_back({added.domain.c_str(), added.op.c_str(),
                     added.forward ? invoke<&Op::forward> : nullptr,
                     added.backward ? invoke<&Op::backward> : nullptr, &added});
  }

  /// The options, with these ops. Valid until the next is added.
  gradc_options with(gradc_options options = {}) const {
    options.host_ops = table.data();
    options.host_op_count = table.size();
    return options;
  }

private:
  struct Op {
    std::string domain;
    std::string op;
    Function forward;
    Function backward;
  };

  template <Function Op::*Which>
  static const char *invoke(void *op, const gradc_host_call *call) {
    try {
      (static_cast<Op *>(op)->*Which)(*call);
      return nullptr;
    } catch (const std::exception &error) {
      thread_local std::string message;
      message = error.what();
      return message.c_str();
    }
  }

  std::list<Op> ops;
  std::vector<gradc_host_op> table;
};

/// The arguments of Trainer::runPartitions.
struct RangeTensors {
  TensorList inputs{};
  TensorList outputs{};
  TensorList outputGradients{};
  TensorList inputGradients{};
  double lossScale = 1;
};

/// What some partitions leave for the rest, such as a forward run for its backward run.
struct RunState {
  std::unique_ptr<gradc_run_state, void (*)(gradc_run_state *)> handle{nullptr,
                                                                       gradc_run_state_destroy};
  gradc_result result{};
};

/// The alternatives are in the order of gradc_property_type.
using Property = std::variant<int64_t, double, std::string>;

struct ExportOptions {
  std::vector<std::string> outputs;
  bool externalData = false;
};

class Trainer {
public:
  /// Without weights: load or set them before the first step.
  explicit Trainer(const gradc_program *program, const gradc_options &options = {})
      : descriptor(program) {
    gradc_trainer *made = nullptr;
    throwIfFailed(gradc_trainer_create(program, nullptr, &options, &made));
    owner.reset(made);
  }
  Trainer(const gradc_program *program, const std::string &weights,
          const gradc_options &options = {})
      : Trainer(program, options) {
    load(weights);
  }
  Trainer(const gradc_program *program, std::span<const std::byte> weights,
          const gradc_options &options = {})
      : Trainer(program, options) {
    load(weights);
  }

  /// Uses a trainer of the C API, which stays the caller's.
  static Trainer borrow(gradc_trainer *trainer) { return Trainer(Borrowed{trainer}); }

  const gradc_program *program() const { return descriptor; }
  gradc_trainer *handle() const { return owner.get(); }

  gradc_settings settings() const { return fetch<gradc_settings>(gradc_get_settings); }
  void setSettings(const gradc_settings &settings) { call(gradc_set_settings, &settings); }
  void setLrScale(const std::string &pattern, double factor) {
    call(gradc_set_lr_scale, pattern.c_str(), factor);
  }
  double lrScale(const std::string &name) const {
    return fetch<double>(gradc_get_lr_scale, name.c_str());
  }
  gradc_progress progress() const { return fetch<gradc_progress>(gradc_get_progress); }
  void setProgress(const gradc_progress &progress) { call(gradc_set_progress, &progress); }
  void setTrace(gradc_trace trace, void *context) { call(gradc_set_trace, trace, context); }

  gradc_result trainStep(const TensorList &inputs, double scale = 1) {
    return fetch<gradc_result>(gradc_train_step, inputs.data(), inputs.size(), scale);
  }
  gradc_result optimizerStep() { return fetch<gradc_result>(gradc_optimizer_step); }
  void zeroGrad() { call(gradc_zero_grad); }
  gradc_result step(const TensorList &inputs) {
    return fetch<gradc_result>(gradc_step, inputs.data(), inputs.size());
  }
  gradc_result evalStep(const TensorList &inputs, const TensorList &outputs = {}) {
    return fetch<gradc_result>(gradc_eval_step, inputs.data(), inputs.size(), outputs.data(),
                               outputs.size());
  }
  void infer(const TensorList &inputs, const TensorList &outputs) {
    call(gradc_infer, inputs.data(), inputs.size(), outputs.data(), outputs.size());
  }
  void resetOptimizer() { call(gradc_reset_optimizer); }

  void joinGroup(const gradc_group &group) { call(gradc_join_group, &group); }
  void leaveGroup() { call(gradc_join_group, nullptr); }
  void reduceGradients() { call(gradc_reduce_gradients); }

  std::vector<int64_t> outputShape(const TensorList &inputs, size_t output) {
    gradc_tensor_info info{};
    throwIfFailed(gradc_describe(descriptor, GRADC_OUTPUT, output, &info));
    std::vector<int64_t> shape(static_cast<size_t>(info.rank));
    call(gradc_output_shape, inputs.data(), inputs.size(), output, shape.data(), shape.size());
    return shape;
  }
  std::vector<int64_t> lastOutputShape(size_t output) {
    gradc_tensor_info info{};
    throwIfFailed(gradc_describe(descriptor, GRADC_OUTPUT, output, &info));
    std::vector<int64_t> shape(static_cast<size_t>(info.rank));
    call(gradc_last_output_shape, output, shape.data(), shape.size());
    return shape;
  }

  gradc_features_info describeFeatures(gradc_phase phase, const TensorList &inputs) {
    gradc_features_info info{};
    call(gradc_describe_features, phase, inputs.data(), inputs.size(), &info);
    return info;
  }
  void computeFeatures(gradc_phase phase, const TensorList &inputs, std::span<std::byte> features) {
    call(gradc_compute_features, phase, inputs.data(), inputs.size(), features.data(),
         features.size());
  }
  void useFeatures(gradc_phase phase, std::span<const std::byte> features) {
    call(gradc_use_features, phase, features.data(), features.size());
  }

  RunState forward(const TensorList &inputs, const TensorList &outputs = {}) {
    RunState state;
    state.handle.reset(fetch<gradc_run_state *>(gradc_forward, inputs.data(), inputs.size(),
                                                outputs.data(), outputs.size(), &state.result));
    return state;
  }
  void backward(RunState &state, const TensorList &outputGradients = {}, double lossScale = 1,
                const TensorList &inputGradients = {}) {
    call(gradc_backward, state.handle.get(), outputGradients.data(), outputGradients.size(),
         lossScale, inputGradients.data(), inputGradients.size());
  }

  /// A state without a handle stands for the start, and is returned after the last partition.
  RunState runPartitions(const RunState &from, size_t end, const RangeTensors &tensors = {}) {
    const gradc_range_tensors plain{tensors.inputs.data(),
                                    tensors.inputs.size(),
                                    tensors.outputs.data(),
                                    tensors.outputs.size(),
                                    tensors.outputGradients.data(),
                                    tensors.outputGradients.size(),
                                    tensors.inputGradients.data(),
                                    tensors.inputGradients.size(),
                                    tensors.lossScale};
    RunState state;
    state.handle.reset(fetch<gradc_run_state *>(gradc_run_partitions, from.handle.get(), end,
                                                &plain, &state.result));
    return state;
  }

  void getParameter(const std::string &name, const TensorView &value) const {
    callNamed(gradc_get_parameter, name, value.dlpack());
  }
  void setParameter(const std::string &name, const TensorView &value) {
    callNamed(gradc_set_parameter, name, value.dlpack());
  }
  void getGradient(const std::string &name, const TensorView &value) const {
    callNamed(gradc_get_gradient, name, value.dlpack());
  }
  void setGradient(const std::string &name, const TensorView &value) {
    callNamed(gradc_set_gradient, name, value.dlpack());
  }

  std::vector<float> flat(gradc_flat which) const {
    std::vector<float> values(FlatLayout(descriptor, which).count);
    call(gradc_get_flat, which, values.data(), values.size());
    return values;
  }
  void setFlat(gradc_flat which, std::span<const float> values) {
    call(gradc_set_flat, which, values.data(), values.size());
  }

  void setProperty(const std::string &name, const Property &value) {
    gradc_property property{name.c_str(), static_cast<gradc_property_type>(value.index()), 0, 0,
                            ""};
    if (const auto *number = std::get_if<int64_t>(&value))
      property.int_value = *number;
    if (const auto *number = std::get_if<double>(&value))
      property.float_value = *number;
    if (const auto *text = std::get_if<std::string>(&value))
      property.string_value = text->c_str();
    call(gradc_set_property, &property);
  }
  Property property(const std::string &name) const {
    const auto found = fetch<gradc_property>(gradc_get_property, name.c_str());
    if (found.type == GRADC_PROPERTY_STRING)
      return std::string(found.string_value);
    return found.type == GRADC_PROPERTY_INT ? Property(found.int_value)
                                            : Property(found.float_value);
  }
  std::vector<std::string> propertyNames() const {
    std::vector<std::string> names(gradc_property_count(handle()));
    for (size_t i = 0; i < names.size(); ++i)
      names[i] = fetch<gradc_property>(gradc_property_at, i).name;
    return names;
  }

  void save(const std::string &path, unsigned flags = 0) const {
    call(gradc_save, path.c_str(), flags);
  }
  std::vector<std::byte> saveToMemory(unsigned flags = 0) const {
    size_t size = 0;
    call(gradc_save_to_memory, nullptr, size_t{0}, &size, flags);
    std::vector<std::byte> bytes(size);
    call(gradc_save_to_memory, bytes.data(), bytes.size(), &size, flags);
    return bytes;
  }
  void load(const std::string &path, unsigned flags = 0) { call(gradc_load, path.c_str(), flags); }
  void load(std::span<const std::byte> bytes, unsigned flags = 0) {
    call(gradc_load_from_memory, bytes.data(), bytes.size(), flags);
  }

  void exportOnnx(const std::string &modelTemplate, const std::string &path,
                  const ExportOptions &options = {}) const {
    callExport(options, gradc_export, modelTemplate.c_str(), path.c_str());
  }
  void exportOnnx(std::span<const std::byte> modelTemplate, const std::string &path,
                  const ExportOptions &options = {}) const {
    callExport(options, gradc_export_from_memory, modelTemplate.data(), modelTemplate.size(),
               path.c_str());
  }

private:
  struct Borrowed {
    gradc_trainer *trainer;
  };
  explicit Trainer(Borrowed borrowed) : owner(borrowed.trainer, [](gradc_trainer *) {}) {
    call(gradc_get_program, &descriptor);
  }

  template <typename Function, typename... Arguments>
  void call(Function function, Arguments... arguments) const {
    throwIfFailed(function(handle(), arguments...));
  }

  /// For a function whose last parameter is its result.
  template <typename Result, typename Function, typename... Arguments>
  Result fetch(Function function, Arguments... arguments) const {
    Result result{};
    call(function, arguments..., &result);
    return result;
  }

  template <typename Function>
  void callNamed(Function function, const std::string &name, const DLTensor &value) const {
    call(function, name.c_str(), &value);
  }

  template <typename Function, typename... Arguments>
  void callExport(const ExportOptions &options, Function function, Arguments... arguments) const {
    std::vector<const char *> names;
    for (const std::string &name : options.outputs)
      names.push_back(name.c_str());
    const gradc_export_options plain{names.data(), names.size(), options.externalData ? 1 : 0};
    call(function, arguments..., &plain);
  }

  const gradc_program *descriptor = nullptr;
  std::unique_ptr<gradc_trainer, void (*)(gradc_trainer *)> owner{nullptr, gradc_trainer_destroy};
};

} // namespace v1
} // namespace gradc
