// The C API: null checks, and the one place where exceptions become statuses.
#include "runtime/api/Values.h"
#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/export/Export.h"
#include "runtime/platform/Cpu.h"
#include "runtime/trainer/Settings.h"
#include "runtime/trainer/Trainer.h"
#include "support/CheckpointFormat.h"

#include <algorithm>
#include <memory>
#include <utility>

using namespace gradc::rt;

namespace {

/// Of fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 2048> lastError{};

gradc_status report(gradc_status status, std::string_view message) {
  lastError[message.copy(lastError.data(), lastError.size() - 1)] = '\0';
  return status;
}

gradc_status reportCurrentException() noexcept {
  try {
    throw;
  } catch (const Failure &failure) {
    return report(failure.status, failure.what());
  } catch (const std::bad_alloc &) {
    return report(GRADC_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &exception) {
    return report(GRADC_INTERNAL_ERROR, exception.what());
  } catch (...) {
    return report(GRADC_INTERNAL_ERROR, "a callback threw an exception");
  }
}

gradc_status guard(const auto &body) noexcept {
  try {
    body();
    return GRADC_OK;
  } catch (...) {
    return reportCurrentException();
  }
}

template <typename T>
T *given(T *pointer, std::string_view name) {
  if (pointer == nullptr)
    fail(GRADC_INVALID_ARGUMENT, "the argument '", name, "' is a null pointer");
  if constexpr (std::is_same_v<const T, const gradc_trainer>)
    if (pointer->hostCalls.isInCallback())
      fail(GRADC_INVALID_STATE, "the callback of a host op cannot use the trainer that called it");
  return pointer;
}

#define GIVEN(argument) given(argument, #argument)

/// To its caller, a trainer has had the settled gradients all along.
gradc_trainer *settled(const gradc_trainer *trainer) {
  auto *own = const_cast<gradc_trainer *>(GIVEN(trainer));
  own->settleGradients();
  return own;
}

template <typename T>
std::span<T> list(T *first, size_t count) {
  if (first == nullptr && count != 0)
    fail(GRADC_INVALID_ARGUMENT, "an array of ", count, " elements is a null pointer");
  return {first, count};
}

template <typename T>
void deliver(T *optionalResult, const T &value) {
  if (optionalResult != nullptr)
    *optionalResult = value;
}

template <typename T>
T orDefault(const T *options) {
  return options == nullptr ? T{} : *options;
}

gradc_status create(const gradc_program *program, const gradc_options *options,
                    gradc_trainer **trainer, const auto &load) {
  return guard([&] {
    *GIVEN(trainer) = nullptr;
    auto made = std::make_unique<gradc_trainer>(program, orDefault(options));
    load(made->state);
    *trainer = made.release();
  });
}

void exportFrom(const Source &source, const gradc_trainer *trainer, const char *path,
                const gradc_export_options *options) {
  const gradc_export_options chosen = orDefault(options);
  list(chosen.outputs, chosen.output_count);
  exportOnnx(GIVEN(trainer)->state, source, GIVEN(path), chosen);
}

gradc_property view(const Properties::value_type &item) {
  gradc_property property{.name = item.first.c_str(),
                          .type = static_cast<gradc_property_type>(item.second.index())};
  if (const auto *value = std::get_if<int64_t>(&item.second))
    property.int_value = *value;
  if (const auto *value = std::get_if<double>(&item.second))
    property.float_value = *value;
  if (const auto *value = std::get_if<std::string>(&item.second))
    property.string_value = value->c_str();
  return property;
}

std::string utf8(const char *text) {
  if (!isUtf8(given(text, "property")))
    fail(GRADC_INVALID_ARGUMENT, "the name and text of a property must be UTF-8");
  return text;
}

Property valueOf(const gradc_property &property) {
  switch (property.type) {
  case GRADC_PROPERTY_INT:
    return property.int_value;
  case GRADC_PROPERTY_FLOAT:
    return property.float_value;
  case GRADC_PROPERTY_STRING:
    return utf8(property.string_value);
  }
  fail(GRADC_INVALID_ARGUMENT, "unknown type of property ", static_cast<int>(property.type));
}

void copyShape(Shape extents, int64_t *shape, size_t capacity) {
  if (extents.size() > capacity)
    fail(GRADC_INVALID_ARGUMENT, "the shape has ", extents.size(), " axes, and room for ",
         capacity);
  std::ranges::copy(extents, list(shape, capacity).begin());
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

const char *gradc_last_error() { return lastError.data(); }

gradc_status gradc_report_error(gradc_status status, const char *message) {
  return report(status, message == nullptr ? "" : message);
}

DLTensor gradc_tensor(const void *data, gradc_type type, int rank, const int64_t *shape) {
  return {.data = const_cast<void *>(data),
          .device = {kDLCPU, 0},
          .ndim = rank,
          .dtype = {static_cast<uint8_t>(typeCode(type)), static_cast<uint8_t>(type), 1},
          .shape = const_cast<int64_t *>(shape)};
}

size_t gradc_count(const gradc_program *program, gradc_kind kind) {
  size_t count = 0;
  guard([&] { count = Program(program).tensors(kind).size(); });
  return count;
}

gradc_status gradc_describe(const gradc_program *program, gradc_kind kind, size_t index,
                            gradc_tensor_info *info) {
  return guard([&] {
    const Tensors tensors = Program(program).tensors(kind);
    if (index >= tensors.size())
      fail(GRADC_INVALID_ARGUMENT, "there is no ", kindName(kind), " ", index, " among ",
           tensors.size());
    const gradc_abi_tensor &tensor = *tensors[index];
    *GIVEN(info) = {.name = tensor.name,
                    .type = typeOf(tensor),
                    .rank = static_cast<int>(tensor.rank),
                    .max_shape = tensor.max_shape,
                    .has_gradient = static_cast<int>(hasGradient(tensor)),
                    .loss_only = static_cast<int>(hasFlag(tensor, GRADC_ABI_LOSS_ONLY))};
  });
}

gradc_status gradc_find(const gradc_program *program, gradc_kind kind, const char *name,
                        size_t *index) {
  return guard([&] { *GIVEN(index) = Program(program).indexOf(kind, GIVEN(name)); });
}

const char *const *gradc_checkable_cpu_features() { return checkableCpuFeatures(); }

gradc_status gradc_chosen_cpu_features(const gradc_program *program, const char **features) {
  return guard([&] {
    const Program chosen = bestVariant(Program(program));
    requireCpuFeatures(chosen);
    *GIVEN(features) = chosen->cpu_features == nullptr ? "" : chosen->cpu_features;
  });
}

int gradc_default_threads() { return static_cast<int>(threadCount({})); }

gradc_status gradc_device_count(int *count) {
  return guard([&] { *GIVEN(count) = countDevices(); });
}

gradc_status gradc_memory_needed(const gradc_program *program, const gradc_options *options,
                                 gradc_memory *memory) {
  return guard([&] {
    *GIVEN(memory) = MemoryPlan(bestVariant(Program(program)), orDefault(options)).sizes;
  });
}

gradc_status gradc_trainer_create(const gradc_program *program, const char *weights,
                                  const gradc_options *options, gradc_trainer **trainer) {
  return create(program, options, trainer, [&](State &state) {
    if (weights != nullptr)
      loadCheckpoint(state, std::make_shared<Source>(weights), 0);
  });
}

gradc_status gradc_trainer_create_from_memory(const gradc_program *program, const void *weights,
                                              size_t size, const gradc_options *options,
                                              gradc_trainer **trainer) {
  return create(program, options, trainer, [&](State &state) {
    loadCheckpoint(state, std::make_shared<Source>(weights, size, "the buffer of weights"), 0);
  });
}

void gradc_trainer_destroy(gradc_trainer *trainer) { delete trainer; }

gradc_status gradc_get_program(const gradc_trainer *trainer, const gradc_program **program) {
  return guard([&] { *GIVEN(program) = GIVEN(trainer)->state.program.operator->(); });
}

gradc_status gradc_set_trace(gradc_trainer *trainer, gradc_trace trace, void *context) {
  return guard([&] {
    GIVEN(trainer)->trace = trace;
    trainer->traceContext = context;
  });
}

gradc_status gradc_get_settings(const gradc_trainer *trainer, gradc_settings *settings) {
  return guard([&] { *GIVEN(settings) = GIVEN(trainer)->state.settings; });
}

gradc_status gradc_set_settings(gradc_trainer *trainer, const gradc_settings *settings) {
  return guard([&] { GIVEN(trainer)->setSettings(*GIVEN(settings)); });
}

gradc_status gradc_set_lr_scale(gradc_trainer *trainer, const char *pattern, double factor) {
  return guard([&] {
    State &state = GIVEN(trainer)->state;
    setLrScale(state.program, state.lrScales, GIVEN(pattern), factor);
  });
}

gradc_status gradc_get_lr_scale(const gradc_trainer *trainer, const char *name, double *factor) {
  return guard([&] {
    const State &state = GIVEN(trainer)->state;
    *GIVEN(factor) = state.lrScales[state.program.indexOf(GRADC_PARAMETER, GIVEN(name))];
  });
}

gradc_status gradc_get_progress(const gradc_trainer *trainer, gradc_progress *progress) {
  return guard([&] { *GIVEN(progress) = GIVEN(trainer)->state.progress; });
}

gradc_status gradc_set_progress(gradc_trainer *trainer, const gradc_progress *progress) {
  return guard([&] {
    validate(*GIVEN(progress));
    GIVEN(trainer)->state.progress = *progress;
  });
}

gradc_status gradc_train_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                              double scale, gradc_result *result) {
  return guard(
      [&] { deliver(result, GIVEN(trainer)->trainStep(list(inputs, input_count), scale)); });
}

gradc_status gradc_optimizer_step(gradc_trainer *trainer, gradc_result *result) {
  return guard([&] { deliver(result, GIVEN(trainer)->optimizerStep()); });
}

gradc_status gradc_zero_grad(gradc_trainer *trainer) {
  return guard([&] { GIVEN(trainer)->zeroGrad(); });
}

gradc_status gradc_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                        gradc_result *result) {
  return guard([&] { deliver(result, GIVEN(trainer)->step(list(inputs, input_count))); });
}

gradc_status gradc_eval_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                             const DLTensor *outputs, size_t output_count, gradc_result *result) {
  return guard([&] {
    deliver(result,
            GIVEN(trainer)->evalStep(list(inputs, input_count), list(outputs, output_count)));
  });
}

gradc_status gradc_infer(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                         const DLTensor *outputs, size_t output_count) {
  return guard(
      [&] { GIVEN(trainer)->infer(list(inputs, input_count), list(outputs, output_count)); });
}

gradc_status gradc_reset_optimizer(gradc_trainer *trainer) {
  return guard([&] { GIVEN(trainer)->state.resetOptimizer(); });
}

gradc_status gradc_join_group(gradc_trainer *trainer, const gradc_group *group) {
  return guard([&] { GIVEN(trainer)->joinGroup(group); });
}

gradc_status gradc_reduce_gradients(gradc_trainer *trainer) {
  return guard([&] { GIVEN(trainer)->reduceGradients(); });
}

gradc_status gradc_output_shape(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                                size_t output, int64_t *shape, size_t capacity) {
  return guard([&] {
    copyShape(GIVEN(trainer)->outputShape(list(inputs, input_count), output), shape, capacity);
  });
}

gradc_status gradc_last_output_shape(gradc_trainer *trainer, size_t output, int64_t *shape,
                                     size_t capacity) {
  return guard([&] { copyShape(GIVEN(trainer)->lastOutputShape(output), shape, capacity); });
}

gradc_status gradc_computed_extent(gradc_trainer *trainer, size_t index, int64_t *extent) {
  return guard([&] {
    const std::span<int64_t> all = GIVEN(trainer)->computed();
    if (index >= all.size())
      fail(GRADC_INVALID_ARGUMENT, "there is no computed extent ", index, " among ", all.size());
    *GIVEN(extent) = all[index];
  });
}

gradc_status gradc_describe_features(gradc_trainer *trainer, gradc_phase phase,
                                     const DLTensor *inputs, size_t input_count,
                                     gradc_features_info *info) {
  return guard(
      [&] { *GIVEN(info) = GIVEN(trainer)->describeFeatures(phase, list(inputs, input_count)); });
}

gradc_status gradc_compute_features(gradc_trainer *trainer, gradc_phase phase,
                                    const DLTensor *inputs, size_t input_count, void *features,
                                    size_t bytes) {
  return guard([&] {
    GIVEN(trainer)->computeFeatures(phase, list(inputs, input_count),
                                    list(static_cast<std::byte *>(features), bytes));
  });
}

gradc_status gradc_use_features(gradc_trainer *trainer, gradc_phase phase, const void *features,
                                size_t bytes) {
  return guard([&] {
    GIVEN(trainer)->useFeatures(phase, list(static_cast<const std::byte *>(features), bytes));
  });
}

gradc_status gradc_forward(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                           const DLTensor *outputs, size_t output_count, gradc_result *result,
                           gradc_run_state **state) {
  return guard([&] {
    *GIVEN(state) = nullptr;
    auto made = std::make_unique<gradc_run_state>();
    deliver(result,
            GIVEN(trainer)->forward(list(inputs, input_count), list(outputs, output_count), *made));
    *state = made.release();
  });
}

gradc_status gradc_backward(gradc_trainer *trainer, gradc_run_state *state,
                            const DLTensor *output_gradients, size_t output_count,
                            double loss_scale, const DLTensor *input_gradients,
                            size_t input_count) {
  return guard([&] {
    GIVEN(trainer)->backward(*GIVEN(state), list(output_gradients, output_count), loss_scale,
                             list(input_gradients, input_count));
  });
}

size_t gradc_partition_count(const gradc_program *program) {
  size_t count = 0;
  guard([&] {
    if (const gradc_abi_entry *partial = Program(program).find(Entry::Partial))
      count = partial->partition_count;
  });
  return count;
}

gradc_status gradc_describe_partition(const gradc_program *program, size_t index,
                                      gradc_partition_info *info) {
  return guard([&] {
    const gradc_abi_entry &partial = Program(program).require(Entry::Partial);
    if (std::cmp_greater_equal(index, partial.partition_count))
      fail(GRADC_INVALID_ARGUMENT, "there is no partition ", index, " among ",
           partial.partition_count);
    const Partitions partitions(partial);
    const auto at = static_cast<int64_t>(index);
    const auto has = [&](int64_t flag) {
      return static_cast<int>(partitions.any(at, at + 1, flag));
    };
    const bool reusable = partitions.isReusable(at + 1);
    const size_t bytes = reusable ? partitions.savedBytes(at + 1) : partial.saved_bytes;
    *GIVEN(info) = {.cut = partitions.facts(at).cut,
                    .backward = has(GRADC_ABI_BACKWARD),
                    .calls_host = has(GRADC_ABI_CALLS_HOST),
                    .reads_inputs = has(GRADC_ABI_READS_INPUTS),
                    .reusable = static_cast<int>(reusable),
                    .state_bytes = at + 1 == partial.partition_count ? 0 : bytes};
  });
}

gradc_status gradc_run_partitions(gradc_trainer *trainer, gradc_run_state *from, size_t end,
                                  const gradc_range_tensors *tensors, gradc_result *result,
                                  gradc_run_state **to) {
  return guard([&] {
    deliver<gradc_run_state *>(to, nullptr);
    GIVEN(tensors);
    const RangeTensors views{
        list(tensors->inputs, tensors->input_count), list(tensors->outputs, tensors->output_count),
        list(tensors->output_gradients, tensors->output_gradient_count),
        list(tensors->input_gradients, tensors->input_gradient_count), tensors->loss_scale};
    auto made = to == nullptr ? nullptr : std::make_unique<gradc_run_state>();
    deliver(result, GIVEN(trainer)->runRange(from, static_cast<int64_t>(end), views, made.get()));
    if (made && made->next != 0)
      *to = made.release();
  });
}

void gradc_run_state_destroy(gradc_run_state *state) { delete state; }

gradc_status gradc_get_parameter(const gradc_trainer *trainer, const char *name,
                                 const DLTensor *value) {
  return guard([&] { getParameter(GIVEN(trainer)->state, GIVEN(name), *GIVEN(value)); });
}

gradc_status gradc_set_parameter(gradc_trainer *trainer, const char *name, const DLTensor *value) {
  return guard([&] { setParameter(settled(trainer)->state, GIVEN(name), *GIVEN(value)); });
}

gradc_status gradc_get_gradient(const gradc_trainer *trainer, const char *name,
                                const DLTensor *value) {
  return guard([&] {
    if (const auto input = settled(trainer)->state.program.find(GRADC_INPUT, GIVEN(name)))
      trainer->getInputGradient(*input, *GIVEN(value));
    else
      getGradient(trainer->state, name, *GIVEN(value));
  });
}

gradc_status gradc_set_gradient(gradc_trainer *trainer, const char *name, const DLTensor *value) {
  return guard([&] { setGradient(settled(trainer)->state, GIVEN(name), *GIVEN(value)); });
}

gradc_status gradc_flat_layout(const gradc_program *program, gradc_flat which, size_t *count,
                               uint64_t *hash, int64_t *offsets) {
  return guard([&] {
    const FlatLayout layout(Program(program), which);
    deliver(count, layout.count);
    deliver(hash, layout.hash);
    if (offsets != nullptr)
      std::ranges::copy(layout.offsets, offsets);
  });
}

gradc_status gradc_get_flat(const gradc_trainer *trainer, gradc_flat which, float *values,
                            size_t count) {
  return guard([&] {
    getFlat((which == GRADC_FLAT_GRADIENTS ? settled(trainer) : GIVEN(trainer))->state, which,
            list(values, count));
  });
}

gradc_status gradc_set_flat(gradc_trainer *trainer, gradc_flat which, const float *values,
                            size_t count) {
  return guard([&] { setFlat(settled(trainer)->state, which, list(values, count)); });
}

gradc_status gradc_set_property(gradc_trainer *trainer, const gradc_property *property) {
  return guard([&] {
    GIVEN(property);
    GIVEN(trainer)->state.properties.insert_or_assign(utf8(property->name), valueOf(*property));
  });
}

gradc_status gradc_get_property(const gradc_trainer *trainer, const char *name,
                                gradc_property *property) {
  return guard([&] {
    const Properties &properties = GIVEN(trainer)->state.properties;
    const auto found = properties.find(GIVEN(name));
    if (found == properties.end())
      fail(GRADC_INVALID_ARGUMENT, "there is no property '", name, "'");
    *GIVEN(property) = view(*found);
  });
}

size_t gradc_property_count(const gradc_trainer *trainer) {
  return trainer == nullptr ? 0 : trainer->state.properties.size();
}

gradc_status gradc_property_at(const gradc_trainer *trainer, size_t index,
                               gradc_property *property) {
  return guard([&] {
    const Properties &properties = GIVEN(trainer)->state.properties;
    if (index >= properties.size())
      fail(GRADC_INVALID_ARGUMENT, "there is no property ", index, " among ", properties.size());
    *GIVEN(property) = view(*std::next(properties.begin(), static_cast<ptrdiff_t>(index)));
  });
}

gradc_status gradc_save(const gradc_trainer *trainer, const char *path, unsigned flags) {
  return guard([&] {
    const CheckpointWriter writer(GIVEN(trainer)->state, flags);
    AtomicFile file(GIVEN(path));
    writer.write(file);
    file.commit();
  });
}

gradc_status gradc_save_to_memory(const gradc_trainer *trainer, void *buffer, size_t capacity,
                                  size_t *size, unsigned flags) {
  return guard([&] {
    const CheckpointWriter writer(GIVEN(trainer)->state, flags);
    *GIVEN(size) = writer.size();
    if (buffer == nullptr)
      return;
    if (capacity < *size)
      fail(GRADC_INVALID_ARGUMENT, "the buffer has ", capacity, " bytes, and needs ", *size);
    MemorySink sink(buffer);
    writer.write(sink);
  });
}

gradc_status gradc_load(gradc_trainer *trainer, const char *path, unsigned flags) {
  return guard(
      [&] { loadCheckpoint(GIVEN(trainer)->state, std::make_shared<Source>(GIVEN(path)), flags); });
}

gradc_status gradc_load_from_memory(gradc_trainer *trainer, const void *data, size_t size,
                                    unsigned flags) {
  return guard([&] {
    loadCheckpoint(GIVEN(trainer)->state,
                   std::make_shared<Source>(data, size, std::string(checkpointInMemory)), flags);
  });
}

gradc_status gradc_export(const gradc_trainer *trainer, const char *model_template,
                          const char *path, const gradc_export_options *options) {
  return guard([&] { exportFrom(Source(GIVEN(model_template)), trainer, path, options); });
}

gradc_status gradc_export_from_memory(const gradc_trainer *trainer, const void *model_template,
                                      size_t size, const char *path,
                                      const gradc_export_options *options) {
  return guard([&] {
    exportFrom(Source(model_template, size, "the template in memory"), trainer, path, options);
  });
}

// NOLINTEND(readability-identifier-naming)
