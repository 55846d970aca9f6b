#pragma once

#include "runtime/group/Exchange.h"
#include "runtime/trainer/State.h"

namespace gradc::rt {

/// Keeps a trainer equal to the other members of its group. All but ownKey() waits for them.
class Group {
public:
  /// Checks that all have the same program, and takes over the state of rank 0.
  Group(const gradc_group &members, State &state);

  /// Replaces the stored gradients, their loss and the running statistics by the group's.
  void reduce();
  /// Replaces each value by its sum over the members.
  void addUp(std::span<double> values);
  double firstMembers(double value);
  /// Gives each member dropout masks of its own.
  int64_t ownKey(int64_t randomKey) const;

private:
  /// What each member tells the others before a reduction. A count of rows follows for each table.
  enum Field : uint8_t { Started, Step, Passes, Loss, LossWeight, Divisor, FirstTable };

  void requireEqualPrograms();
  /// All but the mapped ones that every member has alike.
  std::vector<size_t> parametersToCopy();
  void copyFirstMember();

  void shareReports();
  double reported(size_t member, size_t field) const { return reports[(member * fields) + field]; }
  /// Over the members below `end`.
  double total(size_t field, size_t end = SIZE_MAX) const;
  void requireUpdate() const;
  void sumGradients();
  void widenToAllRows(size_t table);
  void averageStatistics();

  /// On the CPU these two do nothing.
  void fetch(std::span<std::byte> bytes) const;
  void send(std::span<std::byte> bytes) const;

  State &state;
  Exchange exchange;
  bool addsGradients;
  size_t fields;
  std::vector<double> reports;
  /// A bit for each row of the largest table.
  std::vector<uint64_t> touchedRows;
  std::vector<std::pair<gradc_type, std::span<std::byte>>> denseGradients, statistics;
  /// All the statistics, end to end.
  std::vector<double> weightedStatistics;
};

} // namespace gradc::rt
