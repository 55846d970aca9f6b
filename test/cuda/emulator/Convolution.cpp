#include "Convolution.h"

#include <numeric>

namespace gradc::emulator {
namespace {

int64_t productOf(std::span<const int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

} // namespace

void Convolution::check() const {
  const auto &[output, input, filter] = shapes;
  for (const Role role : {Output, Input, Filter}) {
    const std::vector<int64_t> &shape = shapes[role];
    if (shape.size() != steps.size() + 2 || shape.size() < 4 || shape.size() > 5 ||
        std::ranges::min(shape) < 1)
      violate(CUDA_ERROR_INVALID_VALUE,
              "a tensor of a convolution needs 4 or 5 axes, none of them empty");
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (strides[role].at(axis) !=
          (axis == 1
               ? 1
               : shape[1] * productOf(std::span(shape).subspan(std::max<size_t>(axis + 1, 2)))))
        violate(CUDA_ERROR_NOT_SUPPORTED,
                "only dense tensors with their channels last are emulated");
  }
  bool fits = output[0] == input[0] && output[1] == filter[0] && input[1] % filter[1] == 0 &&
              filter[0] % (input[1] / filter[1]) == 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    const int64_t spare =
        input[i + 2] + padsBefore[i] + padsAfter[i] - ((filter[i + 2] - 1) * dilations[i]) - 1;
    fits &= padsBefore[i] >= 0 && padsAfter[i] >= 0 && spare >= 0 &&
            output[i + 2] == (spare / steps[i]) + 1;
  }
  if (!fits)
    violate(CUDA_ERROR_INVALID_VALUE, "the shapes of a convolution do not fit together");
}

void Convolution::run() const {
  Clock &clock = Context::primary().memory.clock;
  clock.startLaunch();
  claimWorkspace(workspace, workspaceBytes);
  clock.startBlock();
  const auto runOf = [&](Role role) {
    return Run{element, addresses[role], productOf(shapes[role])};
  };
  std::array<std::vector<double>, 3> values;
  for (const Role role : {Output, Input, Filter})
    values[role] = role == result ? std::vector<double>(runOf(role).count) : runOf(role).read(tf32);

  const auto &[output, input, filter] = shapes;
  const int64_t positions = productOf(std::span(output).subspan(2));
  const int64_t taps = productOf(std::span(filter).subspan(2));
  const int64_t perGroup = filter[0] / (input[1] / filter[1]);
  for (int64_t pixel = 0; pixel < output[0] * positions; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t start = pixel / positions * strides[Input][0];
      bool inside = true;
      for (int64_t i = std::ssize(steps) - 1, p = pixel, t = tap; i >= 0;
           p /= output[i + 2], t /= filter[i + 2], --i) {
        const int64_t place =
            (p % output[i + 2] * steps[i]) + (t % filter[i + 2] * dilations[i]) - padsBefore[i];
        inside &= place >= 0 && place < input[i + 2];
        start += place * strides[Input][i + 2];
      }
      for (int64_t channel = 0; inside && channel < filter[0]; ++channel) {
        double &y = values[Output][(pixel * filter[0]) + channel];
        double *x = &values[Input][start + (channel / perGroup * filter[1])];
        double *w = &values[Filter][((channel * taps) + tap) * filter[1]];
        if (result == Output)
          y += std::inner_product(x, x + filter[1], w, 0.0);
        for (int64_t i = 0; result != Output && i < filter[1]; ++i)
          (result == Input ? x : w)[i] += y * (result == Input ? w : x)[i];
      }
    }
  }
  clock.startBlock();
  runOf(result).write(values[result]);
}

} // namespace gradc::emulator
