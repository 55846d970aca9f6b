#pragma once

#include <gradc/gradc.h>

#include <barrier>
#include <functional>
#include <thread>
#include <vector>

namespace gradc::test {

/// Runs `member` once for each rank of a group, each on a thread of its own.
inline void asGroup(int size, const std::function<void(gradc_group)> &member) {
  struct Meeting {
    std::barrier<> barrier;
    std::vector<void *> values;
  } meeting{std::barrier<>(size), std::vector<void *>(size)};
  thread_local int ownRank = 0;

  const auto sum = [](void *context, void *values, size_t count, gradc_type type) -> const char * {
    auto &[barrier, all] = *static_cast<Meeting *>(context);
    all[ownRank] = values;
    barrier.arrive_and_wait();
    const auto add = [&]<typename T>(T) {
      for (size_t i = 0; ownRank == 0 && i < count; ++i) {
        T total = 0;
        for (void *one : all)
          total += static_cast<T *>(one)[i];
        for (void *one : all)
          static_cast<T *>(one)[i] = total;
      }
    };
    if (type == GRADC_INT64)
      add(int64_t{});
    else
      type == GRADC_FLOAT32 ? add(float{}) : add(double{});
    barrier.arrive_and_wait();
    return nullptr;
  };
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank)
    threads.emplace_back([&, rank] {
      ownRank = rank;
      member({.rank = rank, .size = size, .sum = sum, .context = &meeting});
    });
}

} // namespace gradc::test
