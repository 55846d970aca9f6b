#pragma once

namespace gradc::train {

/// A running mean and sum of squared deviations, by Welford's method, which a large mean cannot
/// spoil.
struct Moments {
  /// A negative weight takes back what was added.
  void add(double value, double weight = 1) {
    const double step = weight * (value - mean);
    count += weight;
    mean += step / count;
    squares += step * (value - mean);
  }

  double count = 0;
  double mean = 0;
  double squares = 0;
};

} // namespace gradc::train
