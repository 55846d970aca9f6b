// The C API of <gradc/train.h>, which documents each call and option, with ownership and
// exceptions.
#pragma once

#include <gradc/gradc.hpp>
#include <gradc/train.h>

#include <algorithm>
#include <exception>
#include <optional>

namespace gradc {
inline namespace v1 {

struct TableOptions {
  std::vector<std::string> labelColumns{};
  std::vector<std::string> ignoredColumns{};
  char decimalMark = 0;
};

struct PictureOptions {
  std::string preprocessor{};
  int64_t height = 0, width = 0;
  int64_t resize = 0;
  std::vector<double> mean{}, deviation{};
};

namespace detail {

inline const char *unlessEmpty(const std::string &text) {
  return text.empty() ? nullptr : text.c_str();
}

/// Carries an exception past the C API, from a callback to the call that is running on this thread.
inline std::exception_ptr &pendingException() {
  thread_local std::exception_ptr pending;
  return pending;
}

template <typename Work>
bool attempt(const Work &work) {
  try {
    work();
    return true;
  } catch (...) {
    if (!pendingException())
      pendingException() = std::current_exception();
    return false;
  }
}

inline std::vector<const char *> pointersTo(const std::vector<std::string> &texts) {
  std::vector<const char *> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), [](const auto &text) { return text.c_str(); });
  return pointers;
}

} // namespace detail

/// Copies refer to the same samples.
class Dataset {
public:
  using Reader = std::function<std::vector<TensorView>(std::span<const int64_t> indices)>;

  /// One source, so that a path stands for its dataset.
  Dataset(const char *source) : Dataset(fromFiles({source})) {}
  Dataset(const std::string &source) : Dataset(fromFiles({source})) {}

  static Dataset fromFiles(const std::vector<std::string> &sources,
                           const TableOptions &table = {}) {
    const auto labels = detail::pointersTo(table.labelColumns);
    const auto ignored = detail::pointersTo(table.ignoredColumns);
    const gradc_table_options options{labels.data(), labels.size(), ignored.data(), ignored.size(),
                                      table.decimalMark};
    return make(gradc_dataset_from_files, detail::pointersTo(sources).data(), sources.size(),
                &options);
  }

  static Dataset fromPictures(const std::string &source, const PictureOptions &own = {}) {
    const gradc_picture_options options{detail::unlessEmpty(own.preprocessor),
                                        own.height,
                                        own.width,
                                        own.resize,
                                        own.mean.data(),
                                        own.mean.size(),
                                        own.deviation.data(),
                                        own.deviation.size()};
    return make(gradc_dataset_from_pictures, source.c_str(), &options);
  }

  static Dataset fromMemory(const TensorList &tensors) {
    return make(gradc_dataset_from_memory, tensors.data(), tensors.size());
  }

  /// The data that `read` returns views of must last until its next call.
  static Dataset fromCallback(int64_t sampleCount, Reader read) {
    const auto source = std::make_shared<Source>(Source{std::move(read), {}});
    Dataset dataset = make(gradc_dataset_from_callback, sampleCount, readFrom, source.get());
    dataset.source = source;
    return dataset;
  }

  const gradc_dataset *handle() const { return owner.get(); }

private:
  struct Source {
    Reader read;
    std::vector<TensorView> latest;
  };

  Dataset() = default;

  template <typename Function, typename... Arguments>
  static Dataset make(Function function, Arguments... arguments) {
    gradc_dataset *made = nullptr;
    throwIfFailed(function(arguments..., &made));
    Dataset dataset;
    dataset.owner.reset(made, gradc_dataset_destroy);
    return dataset;
  }

  static const char *readFrom(void *context, const int64_t *indices, size_t indexCount,
                              DLTensor *tensors, size_t tensorCount) {
    Source &source = *static_cast<Source *>(context);
    if (!detail::attempt([&] { source.latest = source.read({indices, indexCount}); }))
      return "it threw an exception";
    if (source.latest.size() > tensorCount)
      return "it gave more tensors than the model has inputs";
    std::ranges::transform(source.latest, tensors, &TensorView::dlpack);
    return nullptr;
  }

  std::shared_ptr<gradc_dataset> owner;
  std::shared_ptr<Source> source;
};

/// One that throws stops the call, which saves as usual and then throws the same.
struct Callbacks {
  std::function<void(const std::string &)> onNote{};
  std::function<void(const gradc_fit_progress &)> onStep{};
  std::function<void(const gradc_fit_progress &)> onEpoch{};
  std::function<bool()> shouldStop{};
  std::function<void(gradc_settings &)> configure{};
  std::function<void(const gradc_class_scores &)> onClass{};
};

struct FitOptions {
  int64_t epochs = 0;
  int64_t steps = 0;
  int64_t batchSize = 0;
  int64_t accumulate = 0;
  double learningRate = 0;
  std::optional<Dataset> evalData{};
  double evalSplit = 0;
  bool noShuffle = false;
  bool allowCopiedLabels = false;

  std::string init{};
  std::string checkpoint{};
  bool resume = false;
  int64_t checkpointEvery = 0;
  unsigned checkpointFlags = 0;
  std::string metrics{};
  std::string plot{};

  std::optional<gradc_group> group{};
  int64_t featureCacheBytes = 0;

  unsigned augment = 0;
  double warmupShare = 0;
  int64_t evalEvery = 0;
  std::string best{};
  int64_t earlyStop = 0;
};

struct WeightsOptions {
  gradc_weights_format format = GRADC_STATE_DICT;
  std::string base{};
  std::string stripPrefix{};
};

namespace detail {

template <auto Member, typename Value>
void forward(void *context, Value *value) {
  if (const auto &callback = static_cast<const Callbacks *>(context)->*Member) {
    if constexpr (std::is_same_v<Value, const char>)
      attempt([&] { callback(value); });
    else
      attempt([&] { callback(*value); });
  }
}

inline int askToStop(void *context) {
  const auto &shouldStop = static_cast<const Callbacks *>(context)->shouldStop;
  bool stops = false;
  attempt([&] { stops = pendingException() || (shouldStop && shouldStop()); });
  return stops || pendingException() ? 1 : 0;
}

/// `call` gets the callbacks as the C API takes them. It may itself be made from a callback.
template <typename Call>
void withCallbacks(const Callbacks &callbacks, const Call &call) {
  const gradc_callbacks plain{forward<&Callbacks::onNote>,    forward<&Callbacks::onStep>,
                              forward<&Callbacks::onEpoch>,   askToStop,
                              forward<&Callbacks::configure>, const_cast<Callbacks *>(&callbacks),
                              forward<&Callbacks::onClass>};
  std::exception_ptr outer;
  std::swap(outer, pendingException());
  const gradc_status status = call(&plain);
  std::swap(outer, pendingException());
  if (outer)
    std::rethrow_exception(outer);
  throwIfFailed(status);
}

} // namespace detail

inline gradc_fit_progress fit(Trainer &trainer, const Dataset &data, const FitOptions &options = {},
                              const Callbacks &callbacks = {}) {
  const auto path = detail::unlessEmpty;
  const gradc_fit_options plain{.epochs = options.epochs,
                                .steps = options.steps,
                                .batch_size = options.batchSize,
                                .accumulate = options.accumulate,
                                .learning_rate = options.learningRate,
                                .eval_data =
                                    options.evalData ? options.evalData->handle() : nullptr,
                                .eval_split = options.evalSplit,
                                .no_shuffle = options.noShuffle ? 1 : 0,
                                .allow_copied_labels = options.allowCopiedLabels ? 1 : 0,
                                .init = path(options.init),
                                .checkpoint = path(options.checkpoint),
                                .resume = options.resume ? 1 : 0,
                                .checkpoint_every = options.checkpointEvery,
                                .checkpoint_flags = options.checkpointFlags,
                                .metrics = path(options.metrics),
                                .plot = path(options.plot),
                                .group = options.group ? &*options.group : nullptr,
                                .feature_cache_bytes = options.featureCacheBytes,
                                .augment = options.augment,
                                .warmup_share = options.warmupShare,
                                .eval_every = options.evalEvery,
                                .best = path(options.best),
                                .early_stop = options.earlyStop};
  gradc_fit_progress end{};
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_fit(trainer.handle(), data.handle(), &plain, told, &end);
  });
  return end;
}

inline gradc_scores evaluate(Trainer &trainer, const Dataset &data,
                             const Callbacks &callbacks = {}) {
  gradc_scores scores{};
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_evaluate(trainer.handle(), data.handle(), told, &scores);
  });
  return scores;
}

inline void standardize(Trainer &trainer, const Dataset &data, const Callbacks &callbacks = {}) {
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_standardize(trainer.handle(), data.handle(), told);
  });
}

inline void exportWeights(Trainer &trainer, const std::string &initial, const std::string &path,
                          const WeightsOptions &options = {}, const Callbacks &callbacks = {}) {
  const gradc_weights_options plain{options.format, detail::unlessEmpty(options.base),
                                    detail::unlessEmpty(options.stripPrefix)};
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_export_weights(trainer.handle(), initial.c_str(), path.c_str(), &plain, told);
  });
}

inline void loadWeights(Trainer &trainer, const std::string &path,
                        const Callbacks &callbacks = {}) {
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_load_weights(trainer.handle(), path.c_str(), told);
  });
}

inline void loadOnnxRuntime(Trainer &trainer, const std::string &path, unsigned flags = 0,
                            const Callbacks &callbacks = {}) {
  detail::withCallbacks(callbacks, [&](const gradc_callbacks *told) {
    return gradc_load_onnxruntime(trainer.handle(), path.c_str(), flags, told);
  });
}

} // namespace v1
} // namespace gradc
