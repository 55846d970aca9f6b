#pragma once

#include <gradc/gradc.hpp>

namespace gradc::train {

/// The processes that share a run, or else this one alone.
class Ranks {
public:
  Ranks() = default;
  explicit Ranks(const gradc_group &group);
  Ranks(const Ranks &) = delete;
  Ranks &operator=(const Ranks &) = delete;
  virtual ~Ranks() = default;

  int64_t rank() const { return group.rank; }
  int64_t size() const { return group.size; }
  bool isFirst() const { return group.rank == 0; }

  /// Called on a rank that alone knows why the run fails.
  virtual void speakUp() const {}

  /// These wait for all ranks.
  void join(Trainer &trainer, bool lossIsSum) const;
  bool any(bool own) const;
  /// If `work` fails on one rank, this fails on all.
  void together(const std::function<void()> &work) const;
  /// Ranks that disagree on their work would wait for each other for ever.
  void requireSame(int64_t own, std::string_view what) const;
  /// The run's last call.
  virtual void finish() { any(false); }

protected:
  gradc_group group{.rank = 0, .size = 1};

private:
  void sum(std::span<int64_t> values) const;
};

} // namespace gradc::train
