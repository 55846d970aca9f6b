#pragma once

namespace gradc::cli {

/// A running mean and sum of squared deviations, by Welford's method, which a large mean cannot
/// spoil.
struct Moments {
  void add(double value) {
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }

  double count = 0;
  double mean = 0;
  double squares = 0;
};

} // namespace gradc::cli
