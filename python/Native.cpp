// gradc._native: the calls of the runtime and the training library, with tensors by position. The
// Python modules add the names.
#include <gradc/train.hpp>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <dlfcn.h>
#include <mutex>
#include <unistd.h>

namespace nb = nanobind;

namespace {

using Source = nb::ndarray<nb::ro>;
using Destination = nb::ndarray<>;
using Sources = std::vector<std::optional<Source>>;
using Destinations = std::vector<std::optional<Destination>>;
template <typename Element>
using Vector = nb::ndarray<Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename Array>
DLTensor view(const Array &array) {
  return {.data = const_cast<void *>(static_cast<const void *>(array.data())),
          .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
          .ndim = static_cast<int>(array.ndim()),
          .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
          .shape = const_cast<int64_t *>(array.shape_ptr()),
          .strides = const_cast<int64_t *>(array.stride_ptr())};
}

template <typename Array>
std::vector<DLTensor> views(const std::vector<std::optional<Array>> &arrays) {
  std::vector<DLTensor> tensors;
  for (const auto &array : arrays)
    tensors.push_back(array ? view(*array) : DLTensor{});
  return tensors;
}

std::span<const std::byte> bytesOf(const nb::bytes &bytes) {
  return {static_cast<const std::byte *>(bytes.data()), bytes.size()};
}

// Structures cross as dictionaries.
#define FIELD(name) visit(#name, value.name)
void forEachField(gradc_settings &value, const auto &visit) {
  FIELD(learning_rate), FIELD(weight_decay), FIELD(beta1), FIELD(beta2), FIELD(epsilon);
  FIELD(bias_correction), FIELD(momentum), FIELD(nesterov), FIELD(clip_norm), FIELD(schedule);
  FIELD(warmup_steps), FIELD(total_steps), FIELD(seed), FIELD(skip_non_finite);
  FIELD(average_batches);
}
void forEachField(gradc_progress &value, const auto &visit) {
  FIELD(step), FIELD(skipped), FIELD(passes), FIELD(epoch), FIELD(sample);
}
void forEachField(gradc_result &value, const auto &visit) {
  FIELD(loss), FIELD(loss_weight), FIELD(gradient_norm), FIELD(learning_rate), FIELD(finite);
  FIELD(updated);
}
void forEachField(gradc_memory &value, const auto &visit) {
  FIELD(parameter_bytes), FIELD(gradient_bytes), FIELD(optimizer_bytes), FIELD(workspace_bytes);
  FIELD(partial_bytes), FIELD(spare_bytes), FIELD(total_bytes), FIELD(run_state_bytes);
}
void forEachField(gradc_partition_info &value, const auto &visit) {
  FIELD(cut), FIELD(backward), FIELD(calls_host), FIELD(reads_inputs), FIELD(reusable);
  FIELD(state_bytes);
}
void forEachField(gradc_scores &value, const auto &visit) {
  FIELD(loss), FIELD(accuracy), FIELD(mean_absolute_error), FIELD(r2), FIELD(f1), FIELD(perplexity);
}
void forEachField(gradc::PictureOptions &value, const auto &visit) {
  FIELD(preprocessor), FIELD(height), FIELD(width), FIELD(resize), FIELD(mean), FIELD(deviation);
}
void forEachField(gradc::FitOptions &value, const auto &visit) {
  FIELD(epochs), FIELD(steps), FIELD(batchSize), FIELD(accumulate), FIELD(learningRate);
  FIELD(evalSplit), FIELD(noShuffle), FIELD(allowCopiedLabels), FIELD(init), FIELD(checkpoint);
  FIELD(resume), FIELD(checkpointEvery), FIELD(checkpointFlags), FIELD(metrics), FIELD(plot);
  FIELD(featureCacheBytes), FIELD(augment), FIELD(warmupShare), FIELD(evalEvery), FIELD(best),
      FIELD(earlyStop);
}
#undef FIELD

/// In these structures an int is a truth value.
template <typename Field>
using Plain = std::conditional_t<std::is_same_v<Field, int>, bool,
                                 std::conditional_t<std::is_enum_v<Field>, int, Field>>;

nb::dict toDict(auto value) {
  nb::dict fields;
  forEachField(value, [&]<typename Field>(const char *name, Field &field) {
    fields[name] = static_cast<Plain<Field>>(field);
  });
  return fields;
}

template <typename Struct>
Struct fromDict(const nb::dict &fields) {
  Struct value{};
  forEachField(value, [&]<typename Field>(const char *name, Field &field) {
    Plain<Field> plain{};
    if (!nb::try_cast(fields[name], plain))
      throw nb::type_error(
          (std::string(name) + " cannot be " + nb::repr(fields[name]).c_str()).c_str());
    field = static_cast<Field>(plain);
  });
  return value;
}

class Library {
public:
  Library(const std::string &path, const std::string &symbol)
      : handle(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), close) {
    void *function = handle ? dlsym(handle.get(), symbol.c_str()) : nullptr;
    if (function == nullptr)
      throw gradc::RuntimeError(GRADC_INVALID_FILE, dlerror());
    program = reinterpret_cast<const gradc_program *(*)()>(function)();
  }

  const gradc_program *program = nullptr;

private:
  static void close(void *handle) {
    if (handle != nullptr)
      dlclose(handle);
  }

  std::shared_ptr<void> handle;
};

/// Views of a host call's tensors, as objects that offer DLPack.
nb::list expose(const DLTensor *tensors, size_t count) {
  nb::list arrays;
  for (const DLTensor &tensor : std::span(tensors, tensors == nullptr ? 0 : count)) {
    const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    if (tensor.dtype.bits == 0)
      arrays.append(nb::none());
    else
      arrays.append(nb::ndarray<nb::array_api>(tensor.data, shape.size(), shape.data(), {}, nullptr,
                                               {tensor.dtype.code, tensor.dtype.bits, 1},
                                               nb::device::cpu::value)
                        .cast(nb::rv_policy::reference));
  }
  return arrays;
}

/// The domain, the op, and whether there is a callback for forward and for backward.
using HostOp = std::tuple<std::string, std::string, bool, bool>;

class Trainer {
public:
  /// `onHost` serves every host call, and returns nothing or why it failed.
  Trainer(const Library &library, const gradc_options &options, const std::vector<HostOp> &ops,
          nb::handle onHost)
      : library(library), trainer(library.program, addOps(options, ops, onHost)) {}

  /// Other Python threads run meanwhile, and wait if they want the same trainer.
  auto use(const auto &body) {
    if (process != getpid())
      adoptAfterFork();
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(mutex);
    return body(trainer);
  }

private:
  void adoptAfterFork() {
    if (!std::unique_lock(mutex, std::try_to_lock))
      throw gradc::RuntimeError(GRADC_INVALID_STATE,
                                "another thread was using this trainer when the process forked: "
                                "fork between its calls, or make a new trainer in the child");
    process = getpid();
  }

  gradc_options addOps(const gradc_options &options, const std::vector<HostOp> &ops,
                       nb::handle onHost) {
    const gradc::HostOps::Function callback = [onHost](const gradc_host_call &call) {
      const nb::gil_scoped_acquire acquired;
      const nb::object failure =
          onHost(nb::bytes(call.domain), nb::bytes(call.op), nb::bytes(call.node),
                 nb::bytes(call.attributes), call.output_gradients != nullptr,
                 expose(call.inputs, call.input_count), expose(call.outputs, call.output_count),
                 expose(call.output_gradients, call.output_count),
                 expose(call.input_gradients, call.input_count));
      if (!failure.is_none())
        throw std::runtime_error(nb::cast<std::string>(failure));
    };
    for (const auto &[domain, op, forward, backward] : ops)
      hostOps.add(domain, op, forward ? callback : nullptr, backward ? callback : nullptr);
    return hostOps.with(options);
  }

  Library library;
  gradc::HostOps hostOps;
  gradc::Trainer trainer;
  /// Recursive, so that a callback that uses its own trainer is refused and does not hang.
  std::recursive_mutex mutex;
  pid_t process = getpid();
};

void translateError(const std::exception_ptr &pointer, void *) {
  try {
    std::rethrow_exception(pointer);
  } catch (const gradc::RuntimeError &error) {
    // As bytes, because names from a model need not be UTF-8.
    const nb::object raised = nb::module_::import_("gradc._errors")
                                  .attr("from_runtime")(nb::bytes(error.what()), +error.status());
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

void defineLibrary(nb::module_ &module) {
  nb::class_<Library>(module, "Library")
      .def(nb::init<const std::string &, const std::string &>())
      .def("memory_needed",
           [](const Library &self, int threads, int steps) {
             return toDict(gradc::memoryNeeded(self.program,
                                               {.threads = threads, .accumulated_steps = steps}));
           })
      .def("partitions",
           [](const Library &self) {
             nb::list partitions;
             for (const gradc_partition_info &info : gradc::describePartitions(self.program))
               partitions.append(toDict(info));
             return partitions;
           })
      .def("flat_layout", [](const Library &self, int which) {
        gradc::FlatLayout layout(self.program, static_cast<gradc_flat>(which));
        return std::tuple(layout.count, layout.hash, std::move(layout.offsets));
      });
}

// The body of a method, which runs without the GIL and sees the runtime's trainer as `t`.
#define USE(expression) self.use([&](gradc::Trainer &t) { return expression; })

void defineLoop(nb::class_<Trainer> &trainer) {
  trainer
      .def("train_step",
           [](Trainer &self, const Sources &inputs, double scale) {
             return toDict(USE(t.trainStep(views(inputs), scale)));
           })
      .def("optimizer_step", [](Trainer &self) { return toDict(USE(t.optimizerStep())); })
      .def("zero_grad", [](Trainer &self) { USE(t.zeroGrad()); })
      .def("step",
           [](Trainer &self, const Sources &inputs) { return toDict(USE(t.step(views(inputs)))); })
      .def("eval_step",
           [](Trainer &self, const Sources &inputs, const Destinations &outputs) {
             return toDict(USE(t.evalStep(views(inputs), views(outputs))));
           })
      .def("infer",
           [](Trainer &self, const Sources &inputs, const Destinations &outputs) {
             USE(t.infer(views(inputs), views(outputs)));
           })
      .def("reset_optimizer", [](Trainer &self) { USE(t.resetOptimizer()); })
      .def("last_output_shape",
           [](Trainer &self, size_t output) { return USE(t.lastOutputShape(output)); })
      .def("output_shape", [](Trainer &self, const Sources &inputs,
                              size_t output) { return USE(t.outputShape(views(inputs), output)); })
      .def("run_partitions",
           [](Trainer &self, const gradc::RunState &from, size_t end, const Sources &inputs,
              const Destinations &outputs, const Sources &outputGradients, double lossScale,
              const Destinations &inputGradients) {
             gradc::RunState state =
                 USE(t.runPartitions(from, end,
                                     {views(inputs), views(outputs), views(outputGradients),
                                      views(inputGradients), lossScale}));
             const nb::dict result = toDict(state.result);
             return std::tuple(result, std::move(state));
           });
}

void defineState(nb::class_<Trainer> &trainer) {
  using Name = const std::string &;
  trainer.def("settings", [](Trainer &self) { return toDict(USE(t.settings())); })
      .def("set_settings",
           [](Trainer &self, const nb::dict &fields) {
             const auto settings = fromDict<gradc_settings>(fields);
             USE(t.setSettings(settings));
           })
      .def("lr_scale", [](Trainer &self, Name name) { return USE(t.lrScale(name)); })
      .def("set_lr_scale",
           [](Trainer &self, Name pattern, double factor) { USE(t.setLrScale(pattern, factor)); })
      .def("progress", [](Trainer &self) { return toDict(USE(t.progress())); })
      .def("set_progress",
           [](Trainer &self, const nb::dict &fields) {
             const auto progress = fromDict<gradc_progress>(fields);
             USE(t.setProgress(progress));
           })
      .def("get_parameter", [](Trainer &self, Name name,
                               const Destination &to) { USE(t.getParameter(name, view(to))); })
      .def("set_parameter", [](Trainer &self, Name name,
                               const Source &from) { USE(t.setParameter(name, view(from))); })
      .def("get_gradient", [](Trainer &self, Name name,
                              const Destination &to) { USE(t.getGradient(name, view(to))); })
      .def("set_gradient", [](Trainer &self, Name name,
                              const Source &from) { USE(t.setGradient(name, view(from))); })
      .def("get_flat",
           [](Trainer &self, int which, const Vector<float> &to) {
             gradc::throwIfFailed(USE(
                 gradc_get_flat(t.handle(), static_cast<gradc_flat>(which), to.data(), to.size())));
           })
      .def("set_flat",
           [](Trainer &self, int which, const Vector<const float> &from) {
             USE(t.setFlat(static_cast<gradc_flat>(which), std::span(from.data(), from.size())));
           })
      .def("property_names", [](Trainer &self) { return USE(t.propertyNames()); })
      .def("get_property", [](Trainer &self, Name name) { return USE(t.property(name)); })
      .def("set_property", [](Trainer &self, Name name, const gradc::Property &value) {
        USE(t.setProperty(name, value));
      });
}

void defineFiles(nb::class_<Trainer> &trainer) {
  using Path = const std::string &;
  trainer.def("save", [](Trainer &self, Path path, unsigned flags) { USE(t.save(path, flags)); })
      .def("save_to_memory",
           [](Trainer &self, unsigned flags) {
             const std::vector<std::byte> bytes = USE(t.saveToMemory(flags));
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("load", [](Trainer &self, Path path, unsigned flags) { USE(t.load(path, flags)); })
      .def("load_from_memory",
           [](Trainer &self, const nb::bytes &checkpoint, unsigned flags) {
             const auto bytes = bytesOf(checkpoint);
             USE(t.load(bytes, flags));
           })
      .def("export", [](Trainer &self, const nb::bytes &modelTemplate, Path path,
                        const std::vector<std::string> &outputs, bool externalData) {
        const gradc::ExportOptions options{outputs, externalData};
        const auto bytes = bytesOf(modelTemplate);
        USE(t.exportOnnx(bytes, path, options));
      });
}

nb::dict describe(const gradc_fit_progress &progress) {
  nb::dict fields;
  fields["step"] = progress.step;
  fields["total_steps"] = progress.total_steps;
  fields["epoch"] = progress.epoch;
  fields["result"] = toDict(progress.result);
  fields["loss"] = progress.loss;
  fields["evaluation"] =
      progress.evaluated != 0 ? nb::object(toDict(progress.evaluation)) : nb::none();
  return fields;
}

/// Calls the methods of a `_fit.Listener`, from code that runs without the GIL.
gradc::Callbacks callbacksOf(nb::handle listener) {
  const auto reportTo = [listener](const char *method) {
    return [listener, method](const gradc_fit_progress &progress) {
      const nb::gil_scoped_acquire acquired;
      listener.attr(method)(describe(progress));
    };
  };
  return {.onNote =
              [listener](const std::string &text) {
                const nb::gil_scoped_acquire acquired;
                listener.attr("note")(nb::bytes(text.c_str()));
              },
          .onStep = reportTo("step"),
          .onEpoch = reportTo("epoch"),
          .shouldStop =
              [listener] { // Python's signal handlers run here too.
                const nb::gil_scoped_acquire acquired;
                return nb::cast<bool>(listener.attr("stops")());
              },
          .configure =
              [listener](gradc_settings &settings) {
                const nb::gil_scoped_acquire acquired;
                settings = fromDict<gradc_settings>(
                    nb::cast<nb::dict>(listener.attr("configure")(toDict(settings))));
              },
          .onClass =
              [listener](const gradc_class_scores &own) {
                const nb::gil_scoped_acquire acquired;
                listener.attr("scored")(
                    own.index, own.name == nullptr ? nb::none() : nb::object(nb::bytes(own.name)),
                    own.count, own.precision, own.recall, own.f1);
              }};
}

/// The caller keeps the tensors and the function alive.
void defineDataset(nb::module_ &module) {
  using Texts = const std::vector<std::string> &;
  nb::class_<gradc::Dataset>(module, "Dataset")
      .def_static("from_files",
                  [](Texts sources, Texts labels, Texts ignored, const std::string &mark) {
                    return gradc::Dataset::fromFiles(sources, {labels, ignored, *mark.c_str()});
                  })
      .def_static("from_pictures",
                  [](const std::string &source, const nb::dict &fields) {
                    return gradc::Dataset::fromPictures(source,
                                                        fromDict<gradc::PictureOptions>(fields));
                  })
      .def_static("from_memory",
                  [](const Sources &tensors) { return gradc::Dataset::fromMemory(views(tensors)); })
      .def_static("from_callback", [](int64_t count, nb::handle read) {
        const auto latest = std::make_shared<Sources>(); // The views refer to its shapes.
        return gradc::Dataset::fromCallback(
            count, [read, latest](std::span<const int64_t> indices) {
              const nb::gil_scoped_acquire acquired;
              *latest = nb::cast<Sources>(read(std::vector(indices.begin(), indices.end())));
              const std::vector<DLTensor> tensors = views(*latest);
              return std::vector<gradc::TensorView>(tensors.begin(), tensors.end());
            });
      });
}

void defineRuns(nb::class_<Trainer> &trainer) {
  using Data = const gradc::Dataset &;
  using Text = const std::string &;
  trainer
      .def(
          "fit",
          [](Trainer &self, Data data, const std::optional<gradc::Dataset> &evalData,
             const nb::dict &fields, nb::handle listener) {
            auto options = fromDict<gradc::FitOptions>(fields);
            options.evalData = evalData;
            return describe(USE(gradc::fit(t, data, options, callbacksOf(listener))));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("evaluate",
           [](Trainer &self, Data data, nb::handle listener) {
             return toDict(USE(gradc::evaluate(t, data, callbacksOf(listener))));
           })
      .def("standardize",
           [](Trainer &self, Data data, nb::handle listener) {
             USE(gradc::standardize(t, data, callbacksOf(listener)));
           })
      .def("load_weights",
           [](Trainer &self, Text path, nb::handle listener) {
             USE(gradc::loadWeights(t, path, callbacksOf(listener)));
           })
      .def("export_weights",
           [](Trainer &self, Text initial, Text path, bool asAdapter, Text base, Text prefix,
              nb::handle listener) {
             const gradc::WeightsOptions options{asAdapter ? GRADC_PEFT_ADAPTER : GRADC_STATE_DICT,
                                                 base, prefix};
             USE(gradc::exportWeights(t, initial, path, options, callbacksOf(listener)));
           })
      .def("load_onnxruntime", [](Trainer &self, Text path, unsigned flags, nb::handle listener) {
        USE(gradc::loadOnnxRuntime(t, path, flags, callbacksOf(listener)));
      });
}

} // namespace

NB_MODULE(_native, module) { // NOLINT(readability-identifier-naming)
  // Trainers in global variables may outlive the module at exit, which is no leak worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translateError);
  defineLibrary(module);
  nb::class_<gradc::RunState>(module, "RunState").def(nb::init());
  nb::class_<Trainer> trainer(module, "Trainer");
  // The Python trainer owns `onHost`, where the garbage collector can see it.
  trainer.def("__init__",
              [](Trainer *self, const Library &library, int threads, int steps, int device,
                 bool allowTf32, const std::vector<HostOp> &ops, nb::handle onHost) {
                new (self) Trainer(library,
                                   {.threads = threads,
                                    .accumulated_steps = steps,
                                    .device = device,
                                    .allow_tf32 = allowTf32 ? 1 : 0},
                                   ops, onHost);
              });
  defineLoop(trainer);
  defineState(trainer);
  defineFiles(trainer);
  defineDataset(module);
  defineRuns(trainer);
}
