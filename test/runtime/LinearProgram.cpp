#include "test/runtime/LinearProgram.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradc::test {
namespace {

constexpr int64_t maxBatch = 8;
constexpr int64_t features = 3;
constexpr int64_t classes = 2;
enum Parameter : uint8_t { Weight, Bias, Gain, Seen };
constexpr std::array<int64_t, 2> trainableSizes{features * classes, classes};

using Frame = const gradc_abi_frame *;
using Gradients = std::array<float *, 2>;

struct Saved {
  std::array<float, maxBatch * features> x;
  std::array<float, maxBatch * classes> logits;
  std::array<float, maxBatch * classes> lossGradient;
};

float *floats(void *const *table, int index) { return static_cast<float *>(table[index]); }
Saved &saved(Frame frame) { return *static_cast<Saved *>(frame->saved); }
Gradients storedGradients(Frame frame) {
  return {floats(frame->gradients, Weight), floats(frame->gradients, Bias)};
}

int64_t finish(Frame frame, Launch launch) {
  if (frame->trace != nullptr)
    frame->trace(frame, launch);
  return 0;
}

void forwardShare(const void *closure, int64_t worker, int64_t workers, void *scratch) {
  const auto *frame = static_cast<Frame>(closure);
  // Summing in scratch shows if two running shares are given the same.
  volatile float &sum = *static_cast<float *>(scratch);
  for (int64_t row = worker; row < frame->dimensions[0]; row += workers) {
    const float *x = floats(frame->inputs, 0) + (row * features);
    std::copy_n(x, features, &saved(frame).x[row * features]);
    for (int64_t c = 0; c < classes; ++c) {
      sum = 0;
      for (int64_t k = 0; k < features; ++k)
        sum = sum + (x[k] * floats(frame->parameters, Weight)[(c * features) + k]);
      saved(frame).logits[(row * classes) + c] =
          (*floats(frame->parameters, Gain) * sum) + floats(frame->parameters, Bias)[c];
    }
  }
}

int64_t infer(Frame frame) {
  frame->parallel(frame, forwardShare, frame, frame->dimensions[0]);
  std::copy_n(saved(frame).logits.begin(), frame->dimensions[0] * classes,
              floats(frame->outputs, 0));
  return finish(frame, Forward);
}

int64_t evaluate(Frame frame) {
  const auto *labels = static_cast<const int64_t *>(frame->inputs[1]);
  float valid = 0;
  for (int64_t row = 0; row < frame->dimensions[0]; ++row) {
    frame->results->witness = labels[row];
    if (labels[row] != -100 && (labels[row] < 0 || labels[row] >= classes))
      return 1;
    valid += labels[row] != -100 ? 1 : 0;
  }
  infer(frame);
  frame->results->loss = 0;
  frame->results->loss_weight = valid;
  saved(frame).lossGradient = {};
  for (int64_t row = 0; row < frame->dimensions[0]; ++row) {
    if (labels[row] == -100)
      continue;
    const float *z = &saved(frame).logits[row * classes];
    const float logSum = std::log(std::exp(z[0]) + std::exp(z[1]));
    frame->results->loss += (logSum - z[labels[row]]) / valid;
    for (int64_t c = 0; c < classes; ++c)
      saved(frame).lossGradient[(row * classes) + c] =
          (std::exp(z[c] - logSum) - (c == labels[row] ? 1.0F : 0.0F)) / valid;
  }
  return 0;
}

int64_t forward(Frame frame) {
  const int64_t status = evaluate(frame);
  if (status == 0)
    *floats(frame->parameters, Seen) += saved(frame).x[0];
  return status;
}

int64_t backwardInto(Frame frame, Gradients gradients, bool accumulate, const float *seed) {
  for (const int p : {Weight, Bias})
    std::fill_n(gradients[p], accumulate ? 0 : trainableSizes[p], 0);
  float *dx = floats(frame->input_gradients, 0);
  std::fill_n(dx, frame->dimensions[0] * features, 0);
  const float gain = *floats(frame->parameters, Gain);
  for (int64_t i = 0; i < frame->dimensions[0] * classes; ++i) {
    const double weight = frame->settings->weighted != 0 ? frame->results->loss_weight : 1;
    const float dz =
        (static_cast<float>(frame->settings->loss_scale * weight) * saved(frame).lossGradient[i]) +
        (seed == nullptr ? 0 : seed[i]);
    gradients[Bias][i % classes] += dz;
    for (int64_t k = 0; k < features; ++k) {
      const int64_t w = (i % classes * features) + k;
      const int64_t x = (i / classes * features) + k;
      gradients[Weight][w] += gain * dz * saved(frame).x[x];
      dx[x] += gain * dz * floats(frame->parameters, Weight)[w];
    }
  }
  return finish(frame, Backward);
}

int64_t backward(Frame frame) {
  return backwardInto(frame, storedGradients(frame), frame->settings->accumulate != 0,
                      floats(frame->output_gradients, 0));
}

int64_t train(Frame frame) {
  const int64_t status = forward(frame);
  return status != 0 ? status
                     : backwardInto(frame, storedGradients(frame), frame->settings->accumulate != 0,
                                    nullptr);
}

int64_t gradientNorm(Frame frame) {
  double squares = 0;
  for (const int p : {Weight, Bias})
    for (int64_t i = 0; i < trainableSizes[p]; ++i)
      squares += std::pow(storedGradients(frame)[p][i], 2);
  frame->results->gradient_norm = std::sqrt(squares);
  return finish(frame, Norm);
}

enum class Rule : uint8_t { AdamW, Momentum, Stateless };

void update(Frame frame, Gradients gradients, Rule rule) {
  const gradc_abi_settings &s = *frame->settings;
  for (const int p : {Weight, Bias}) {
    for (int64_t i = 0; i < trainableSizes[p]; ++i) {
      float &w = floats(frame->parameters, p)[i];
      double direction = gradients[p][i] * s.gradient_scale;
      if (rule == Rule::AdamW) {
        float &m = floats(frame->first_moments, p)[i];
        float &v = floats(frame->second_moments, p)[i];
        m = static_cast<float>((s.beta1 * m) + ((1 - s.beta1) * direction));
        v = static_cast<float>((s.beta2 * v) + ((1 - s.beta2) * direction * direction));
        direction = m / (s.correction1 * (std::sqrt(v / s.correction2) + s.epsilon));
      } else if (rule == Rule::Momentum) {
        float &m = floats(frame->first_moments, p)[i];
        direction = m = static_cast<float>((s.momentum * m) + direction);
      }
      w -= static_cast<float>(s.learning_rate * (direction + (s.weight_decay * w)));
    }
  }
}

template <Rule Kind>
int64_t optimize(Frame frame) {
  update(frame, storedGradients(frame), Kind);
  return finish(frame, Update);
}

template <Rule Kind>
int64_t step(Frame frame) {
  if (const int64_t status = forward(frame))
    return status;
  auto *scratch = static_cast<float *>(frame->scratch);
  const Gradients gradients{scratch, scratch + trainableSizes[Weight]};
  backwardInto(frame, gradients, false, nullptr);
  update(frame, gradients, Kind);
  return finish(frame, FusedUpdate);
}

int64_t resolveShapes(const int64_t *dimensions, int64_t *extents) {
  const int64_t batch = dimensions[0];
  std::ranges::copy(std::array{batch, features, batch, batch, classes}, extents);
  return 0;
}

template <int64_t... Values>
constexpr std::array<int64_t, sizeof...(Values)> list{Values...};

constexpr gradc_abi_tensor tensor(const char *name, int64_t flags, const auto &shape,
                                  const auto &dimensions,
                                  const int64_t *order = list<0, 1>.data()) {
  const bool isLabel = flags == GRADC_ABI_LOSS_ONLY;
  return {sizeof(gradc_abi_tensor),
          name,
          isLabel ? GRADC_ABI_INT : GRADC_ABI_FLOAT,
          isLabel ? 64 : 32,
          flags,
          std::ssize(shape),
          shape.data(),
          dimensions.data(),
          order};
}

template <gradc_abi_partition... Partitions>
constexpr std::array<gradc_abi_partition, sizeof...(Partitions)> partitions{Partitions...};

constexpr gradc_abi_entry entry(const char *name, const auto &parts) {
  return {sizeof(gradc_abi_entry), name, sizeof(Saved), 32, std::ssize(parts), parts.data()};
}

template <typename T, size_t Count>
constexpr std::array<const T *, Count> pointers(const std::array<T, Count> &items) {
  std::array<const T *, Count> result{};
  for (size_t i = 0; i < Count; ++i)
    result[i] = &items[i];
  return result;
}

template <const auto &Items>
constexpr auto table = pointers(Items);

constexpr int64_t trains = GRADC_ABI_HAS_GRADIENT;
constexpr std::array dimensions{
    gradc_abi_dimension{sizeof(gradc_abi_dimension), "batch", 1, maxBatch}};
constexpr std::array inputs{tensor("x", trains, list<maxBatch, features>, list<0, -1>),
                            tensor("labels", GRADC_ABI_LOSS_ONLY, list<maxBatch>, list<0>)};
constexpr std::array outputs{tensor("logits", trains, list<maxBatch, classes>, list<0, -1>)};
constexpr std::array parameters{
    tensor("weight", trains, list<features, classes>, list<-1, -1>, list<1, 0>.data()),
    tensor("bias", trains, list<classes>, list<-1>), tensor("gain", 0, list<1>, list<-1>),
    tensor("seen", GRADC_ABI_STATISTIC, list<1>, list<-1>)};

/// AdamW's program has all but the last two.
template <Rule Kind>
constexpr std::array entries{entry("infer", partitions<infer>),
                             entry("evaluate", partitions<evaluate>),
                             entry("train", partitions<train>),
                             entry("partial", partitions<forward, backward>),
                             entry("gradient_norm", partitions<gradientNorm>),
                             entry("optimize", partitions<optimize<Kind>>),
                             entry("step", partitions<step<Kind>>),
                             entry("optimize_stateless", partitions<optimize<Rule::Stateless>>),
                             entry("step_stateless", partitions<step<Rule::Stateless>>)};
constexpr std::array messages{"label {} is out of range for 2 classes"};

} // namespace

gradc_program linearProgram(int64_t optimizer) {
  const bool isSgd = optimizer == GRADC_ABI_OPTIMIZER_SGD;
  return {.size = sizeof(gradc_program),
          .abi_version = GRADC_ABI_VERSION,
          .name = "linear",
          .cpu_features = "",
          .optimizer = optimizer,
          .worker_bytes = sizeof(float),
          .dimension_count = dimensions.size(),
          .dimensions = table<dimensions>.data(),
          .input_count = inputs.size(),
          .inputs = table<inputs>.data(),
          .output_count = outputs.size(),
          .outputs = table<outputs>.data(),
          .parameter_count = parameters.size(),
          .parameters = table<parameters>.data(),
          .entry_count = isSgd ? 9 : 7,
          .entries =
              isSgd ? table<entries<Rule::Momentum>>.data() : table<entries<Rule::AdamW>>.data(),
          .message_count = messages.size(),
          .messages = messages.data(),
          .resolve_shapes = resolveShapes};
}

} // namespace gradc::test
