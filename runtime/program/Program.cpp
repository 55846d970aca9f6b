#include "runtime/program/Program.h"

#include <algorithm>
#include <numeric>

namespace gradc::rt {
namespace {

struct EntryName {
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view needsGradients = "gradients: compile it without --forward-only";
constexpr std::string_view needsOptimizer = "optimizer: compile it with --optimizer";
constexpr std::string_view needsLoss = "loss to train on: compile it with --loss and without "
                                       "--forward-only, or use forward and backward";

/// In the order of Entry.
constexpr auto entryNames = std::to_array<EntryName>({
    {"infer", "inference entry"},
    {"evaluate", "loss: compile it with --loss"},
    {"evaluate_loss", "evaluation without outputs"},
    {"train", needsLoss},
    {"partial", needsGradients},
    {"gradient_norm", needsOptimizer},
    {"optimize", needsOptimizer},
    {"optimize_stateless", needsOptimizer},
    {"step", needsOptimizer},
    {"step_stateless", needsOptimizer},
    {"train_features", "frozen start in training"},
    {"evaluate_features", "frozen start in evaluation"},
});

} // namespace

gradc_abi_partition_facts Partitions::facts(int64_t partition) const {
  if (std::cmp_greater(entry.size, offsetof(gradc_abi_entry, partition_facts)) &&
      entry.partition_facts != nullptr)
    return *entry.partition_facts[partition];
  // An older object splits an entry only at its yield point.
  const int64_t side = partition == 0 ? GRADC_ABI_READS_INPUTS : GRADC_ABI_BACKWARD;
  return {.flags = side | GRADC_ABI_READS_STATE, .cut = "", .saved_bytes = entry.saved_bytes};
}

bool Partitions::any(int64_t begin, int64_t end, int64_t flags) const {
  while (begin < end && (facts(begin).flags & flags) == 0)
    ++begin;
  return begin < end;
}

int64_t Partitions::yield() const {
  int64_t count = 0;
  while (count < entry.partition_count && (facts(count).flags & GRADC_ABI_BACKWARD) == 0)
    ++count;
  return count;
}

Program::Program(const gradc_program *descriptor) : descriptor(descriptor) {
  if (descriptor == nullptr)
    fail(GRADC_INVALID_ARGUMENT, "the program is a null pointer");
  if (descriptor->abi_version > GRADC_ABI_VERSION)
    fail(GRADC_INCOMPATIBLE, "the object was built for ABI version ", descriptor->abi_version,
         ", and this runtime has version ", GRADC_ABI_VERSION, ": link a newer runtime");
  constexpr int64_t oldestSize = offsetof(gradc_program, loss_part_count); // That of release 0.1.0.
  if (descriptor->abi_version < 1 || descriptor->size < oldestSize || descriptor->optimizer < 0 ||
      descriptor->optimizer >= std::ssize(optimizerNames))
    fail(GRADC_INVALID_ARGUMENT, "this is not a program: pass what NAME_program() returns");

  for (const gradc_abi_entry *entry : std::span(descriptor->entries, descriptor->entry_count))
    for (size_t i = 0; i < entryNames.size(); ++i)
      if (entryNames[i].name == entry->name)
        entries[i] = entry;
}

Tensors Program::tensors(gradc_kind kind) const {
  switch (kind) {
  case GRADC_INPUT:
    return {descriptor->inputs, static_cast<size_t>(descriptor->input_count)};
  case GRADC_OUTPUT:
    return {descriptor->outputs, static_cast<size_t>(descriptor->output_count)};
  case GRADC_PARAMETER:
    return {descriptor->parameters, static_cast<size_t>(descriptor->parameter_count)};
  }
  fail(GRADC_INVALID_ARGUMENT, "unknown kind of tensor ", static_cast<int>(kind));
}

const int64_t *Program::parametersByName() const {
  if (!sortedParameters.empty())
    return sortedParameters.data();
  const bool hasField =
      std::cmp_greater(descriptor->size, offsetof(gradc_program, parameters_by_name));
  return hasField ? descriptor->parameters_by_name : nullptr;
}

void Program::sortNames() {
  if (parametersByName() != nullptr)
    return;
  sortedParameters.resize(parameters().size());
  std::iota(sortedParameters.begin(), sortedParameters.end(), 0);
  std::ranges::sort(sortedParameters, {},
                    [&](int64_t i) { return std::string_view(parameters()[i]->name); });
}

std::optional<size_t> Program::find(gradc_kind kind, std::string_view name) const {
  const Tensors all = tensors(kind);
  if (kind == GRADC_PARAMETER && parametersByName() != nullptr) {
    const std::span order(parametersByName(), all.size());
    const auto nameAt = [&](int64_t i) { return std::string_view(all[i]->name); };
    const auto found = std::ranges::lower_bound(order, name, {}, nameAt);
    return found != order.end() && nameAt(*found) == name ? std::optional<size_t>(*found)
                                                          : std::nullopt;
  }
  for (size_t i = 0; i < all.size(); ++i)
    if (name == all[i]->name)
      return i;
  return std::nullopt;
}

size_t Program::indexOf(gradc_kind kind, std::string_view name) const {
  if (const auto index = find(kind, name))
    return *index;
  fail(GRADC_INVALID_ARGUMENT, "program '", descriptor->name, "' has no ", kindName(kind), " '",
       name, "'");
}

const gradc_abi_entry &Program::require(Entry entry) const {
  if (const gradc_abi_entry *found = find(entry))
    return *found;
  fail(GRADC_INVALID_STATE, "program '", descriptor->name, "' has no ",
       entryNames[static_cast<size_t>(entry)].remedy);
}

std::span<const gradc_abi_host_call *const> Program::hostCalls() const {
  return {descriptor->host_calls, static_cast<size_t>(descriptor->host_call_count)};
}

const gradc_abi_device_code *Program::deviceCode() const { return descriptor->device_code; }

size_t Program::lossPartCount() const {
  const bool hasField =
      std::cmp_greater(descriptor->size, offsetof(gradc_program, loss_part_count));
  return hasField ? descriptor->loss_part_count : 0;
}

const gradc_abi_tensor *Program::features(gradc_phase phase) const {
  if (phase != GRADC_TRAINING && phase != GRADC_EVALUATION)
    fail(GRADC_INVALID_ARGUMENT, "unknown phase ", static_cast<int>(phase));
  const bool hasField = std::cmp_greater(descriptor->size, offsetof(gradc_program, features));
  return hasField && descriptor->features != nullptr ? descriptor->features[phase] : nullptr;
}

size_t Program::computedCount() const {
  const bool hasField =
      std::cmp_greater(descriptor->size, offsetof(gradc_program, resolve_outputs));
  return hasField ? descriptor->computed_count : 0;
}

const gradc_abi_budget *Program::budget() const {
  return std::cmp_greater(descriptor->size, offsetof(gradc_program, budget)) ? descriptor->budget
                                                                             : nullptr;
}

std::string_view Program::optimizerName() const { return optimizerNames[descriptor->optimizer]; }

size_t Program::momentCount() const {
  if (descriptor->optimizer == GRADC_ABI_OPTIMIZER_NONE)
    return 0;
  return descriptor->optimizer == GRADC_ABI_OPTIMIZER_SGD ? 1 : 2;
}

void Program::failCheck(gradc_status status, int64_t code, std::optional<int64_t> witness) const {
  if (code < 1 || code > descriptor->message_count)
    fail(GRADC_INTERNAL_ERROR, "program '", descriptor->name, "' returned unknown status ", code);
  std::string message = descriptor->messages[code - 1];
  if (const size_t at = message.rfind("{}"); at != std::string::npos)
    message.replace(at, 2, witness ? std::to_string(*witness) : "the value");
  throw Failure(status, message);
}

std::string_view kindName(gradc_kind kind) {
  if (kind == GRADC_PARAMETER)
    return "parameter";
  return kind == GRADC_INPUT ? "input" : "output";
}

} // namespace gradc::rt
