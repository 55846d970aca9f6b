#include "train/fit/Ranks.h"

#include "train/Wording.h"

namespace gradc::train {

Ranks::Ranks(const gradc_group &group) : group(group) {
  if (group.rank < 0 || group.rank >= group.size || group.sum == nullptr)
    refuse("a group needs a function for sums, and a rank from 0 to below its size: this has rank ",
           group.rank, " and size ", group.size);
}

void Ranks::join(Trainer &trainer, bool lossIsSum) const {
  gradc_group members = group;
  members.add_gradients = static_cast<int>(lossIsSum);
  if (size() > 1)
    trainer.joinGroup(members);
}

void Ranks::sum(std::span<int64_t> values) const {
  if (size() > 1)
    if (const char *reason = group.sum(group.context, values.data(), values.size(), GRADC_INT64))
      rt::fail(GRADC_HOST_FAILED, "rank ", rank(), " lost the others: ", reason);
}

bool Ranks::any(bool own) const {
  int64_t count = own ? 1 : 0;
  sum({&count, 1});
  return count != 0;
}

void Ranks::together(const std::function<void()> &work) const {
  std::exception_ptr failure;
  try {
    work();
  } catch (const std::exception &) {
    failure = std::current_exception();
  }
  if (!any(failure != nullptr))
    return;
  if (!failure)
    rt::fail(GRADC_HOST_FAILED, "another rank failed");
  speakUp();
  std::rethrow_exception(failure);
}

void Ranks::requireSame(int64_t own, std::string_view what) const {
  std::vector<int64_t> all(size());
  all[rank()] = own;
  sum(all);
  for (size_t other = 1; other < all.size(); ++other)
    if (all[other] != all[0])
      refuse("the ", what, " is ", all[0], " on rank 0 and ", all[other], " on rank ", other,
             ": give every rank the same files and flags");
}

} // namespace gradc::train
