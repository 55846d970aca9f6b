#include "runtime/checkpoint/Checkpoint.h"

#include "runtime/checkpoint/Lineage.h"
#include "runtime/checkpoint/Mapper.h"
#include "runtime/trainer/Settings.h"
#include "support/CheckpointFormat.h"
#include "support/Layout.h"

#include <algorithm>
#include <set>

namespace gradc::rt {
namespace {

void requireFlags(unsigned flags, unsigned known) {
  if ((flags & ~known) != 0)
    fail(GRADC_INVALID_ARGUMENT, "this call does not take the flags ", flags & ~known);
}

/// The initial weights of a program with adapters have this property, and so do its checkpoints.
constexpr std::string_view adapterAlpha = "lora.alpha";
/// A layer with adapters computes what it did without them while its B is zero.
constexpr std::string_view adapterA = ".lora_A.weight";
constexpr std::string_view adapterB = ".lora_B.weight";

bool isAdapter(std::string_view name) {
  return name.ends_with(adapterA) || name.ends_with(adapterB);
}

/// A 16-bit weight has a float32 master in the programs that train it.
bool holdSameWeights(gradc_type a, gradc_type b) {
  const auto isMasterOf = [](gradc_type wide, gradc_type narrow) {
    return wide == GRADC_FLOAT32 && isFloat(narrow) && elementBytes(narrow) == 2;
  };
  return a == b || isMasterOf(a, b) || isMasterOf(b, a);
}

/// Pairs a file's tensors with a state's, and then copies them.
class Loader {
public:
  Loader(State &state, const std::shared_ptr<const Source> &opened)
      : state(state), source(*opened), file(source), mapper(state, opened, file) {
    verifyChecksum(file, source);
    info = decodeMetadata(file.metadata, source).value_or(CheckpointInfo{.version = 1});
    lacksAdapters = state.properties.contains(adapterAlpha) &&
                    !info.properties.contains(adapterAlpha) &&
                    std::ranges::none_of(file.tensors, isAdapter, &FileTensor::name);
  }

  void matchParameters(bool mustBeInitial) {
    const Tensors parameters = state.program.parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const gradc_abi_tensor &parameter = *parameters[i];
      matched.insert(parameter.name);
      matchCopies(parameter);
      if (const FileTensor *tensor = find(parameter)) {
        requireFit(*tensor, state.parameter(i));
        if (mustBeInitial)
          mapper.requireInitial(i, *tensor);
        if (std::optional<Mapping> mapping = mapper.place(i, *tensor))
          mappings[i] = std::move(*mapping);
        else
          match(*tensor, state.ownParameter(i));
        written.push_back(i);
      } else {
        matchAbsent(i);
      }
    }
    // Constants that an earlier compiler folded may now be computed in each call.
    for (const FileTensor &tensor : file.tensors)
      if (!matched.contains(tensor.name) && !tensor.name.starts_with(storedPrefix) &&
          !(info.optimizer && isMoment(tensor)) &&
          !(info.version == 1 && tensor.name.starts_with("folded/")))
        refuse("it has a tensor '", tensor.name, "' that the program lacks");
  }

  void matchAdapters() const {
    const auto ours = state.properties.find(adapterAlpha);
    const auto theirs = info.properties.find(adapterAlpha);
    if (ours != state.properties.end() && theirs != info.properties.end() && *ours != *theirs)
      fail(GRADC_INVALID_FILE, source.name(), " has adapters of another scale than '",
           state.program->name, "': compile with --lora-alpha ",
           std::visit([](const auto &alpha) { return concat(alpha); }, theirs->second));
  }

  void matchBase() const {
    for (const auto &[name, relied] : info.base) {
      const auto index = state.program.find(GRADC_PARAMETER, name);
      if (!index)
        refuse("it relies on a weight '", name, "' that the program lacks");
      if (!state.hasWeight(*index))
        continue;
      const StoredTensor stored = state.parameter(*index);
      if (!holdSameWeights(stored.type, relied.type) ||
          relied.digest != (stored.type == relied.type ? state.base[*index].digest(stored)
                                                       : digestOf(stored, relied.type)))
        fail(GRADC_INVALID_FILE, source.name(),
             " holds only part of a model, and was trained on a base with another '", name,
             "': load it over the initial weights of the model that it was trained from");
    }
  }

  void matchOptimizer() {
    const Program &program = state.program;
    if (!info.optimizer || program.momentCount() == 0 || lacksAdapters)
      return;
    constexpr std::string_view remedy = ": load it without its optimizer state";
    if (info.optimizer->name != program.optimizerName())
      fail(GRADC_INVALID_FILE, source.name(), " was trained with ", info.optimizer->name,
           ", and the program uses ", program.optimizerName(), remedy);
    optimizer = info.optimizer;
    for (const auto &[name, factor] : optimizer->lrScales)
      validateLrScale(program, factor);

    // Moments that were still zero are not stored.
    hasMoments = std::ranges::any_of(file.tensors, isMoment);
    for (size_t i = 0; hasMoments && i < program.parameters().size(); ++i) {
      const gradc_abi_tensor &parameter = *program.parameters()[i];
      for (size_t which = 0; hasGradient(parameter) && which < program.momentCount(); ++which) {
        if (const FileTensor *tensor = find(parameter, which))
          match(*tensor, state.moment(which, i));
        else if (mayLack(parameter))
          fillWithZeros(state.moment(which, i));
        else
          fail(GRADC_INVALID_FILE, source.name(), " has no optimizer state for '", parameter.name,
               "', which trains in this program", remedy);
      }
    }
  }

  void apply() {
    if (hasMoments)
      state.prepareMoments();
    // Only the runtime writes a checksum.
    const bool mayBeInitial = !file.metadata.contains(checksumKey);
    for (const size_t index : written)
      state.beforeWrite(index, mayBeInitial);
    for (const Copy &copy : copies)
      copy.to.write([&](size_t offset, std::span<std::byte> piece) { fill(copy, offset, piece); });
    for (const size_t index : written)
      state.markWritten(index, mappings[index]);
    if (optimizer) {
      state.hasMoments = hasMoments;
      state.settings = optimizer->settings;
      state.progress = optimizer->progress;
      std::ranges::fill(state.lrScales, 1);
      for (const auto &[name, factor] : optimizer->lrScales)
        if (const auto index = state.program.find(GRADC_PARAMETER, name))
          state.lrScales[*index] = factor;
    } else if (state.settings.schedule != GRADC_SCHEDULE_CONSTANT ||
               state.settings.warmup_steps != 0) {
      state.resetOptimizer();
    }
    state.accumulation = {};
    info.properties.merge(state.properties);
    state.properties = std::move(info.properties);
  }

private:
  /// Elements that are converted, and repeated if they are too few.
  struct Copy {
    Bytes from;
    gradc_type type;
    StoredTensor to;
    bool isInFile = false;
  };

  void fillWithZeros(const StoredTensor &stored) {
    static constexpr double zero = 0;
    copies.push_back({std::as_bytes(std::span(&zero, 1)), GRADC_FLOAT64, stored});
  }

  static bool isMoment(const FileTensor &tensor) { return tensor.name.starts_with("optimizer/"); }

  bool mayLack(const gradc_abi_tensor &parameter) const {
    return info.version == 1 && lineageOf(parameter).may_be_absent != 0;
  }

  /// The parameter or one of its moments, under its name or else under a former one.
  const FileTensor *find(const gradc_abi_tensor &parameter, std::optional<size_t> moment = {}) {
    const auto named = [&](const char *name) {
      return file.find(moment ? momentName(name, *moment) : name);
    };
    const FileTensor *found = named(parameter.name);
    const gradc_abi_lineage lineage =
        mayLack(parameter) ? lineageOf(parameter) : gradc_abi_lineage{};
    for (const char *name : std::span(lineage.former_names, lineage.former_count)) {
      const FileTensor *former = named(name);
      if (former == nullptr)
        continue;
      matched.insert(former->name);
      if (found == nullptr && std::ranges::equal(former->shape, maxShape(parameter)))
        found = former;
    }
    return found;
  }

  void matchAbsent(size_t index) {
    const gradc_abi_tensor &parameter = *state.program.parameters()[index];
    const gradc_abi_lineage lineage = lineageOf(parameter);
    if (lacksAdapters && isAdapter(parameter.name)) {
      if (std::string_view(parameter.name).ends_with(adapterB)) {
        fillWithZeros(state.ownParameter(index));
        written.push_back(index);
      }
      return;
    }
    if (info.trainableOnly || (hasFlag(parameter, GRADC_ABI_GENERATED) && isFrozen(parameter)))
      return;
    if (isAdapter(parameter.name) && !state.hasWeight(index))
      fail(GRADC_INVALID_FILE, source.name(), " has no adapter '", parameter.name,
           "': load the compiled folder's weights first, and then this file");
    if (!mayLack(parameter))
      refuse("it has no tensor '", parameter.name, "'");
    if (lineage.initial_count == 0)
      return;
    const Bytes initial(static_cast<const std::byte *>(lineage.initial),
                        lineage.initial_count * sizeof(double));
    copies.push_back({initial, GRADC_FLOAT64, state.ownParameter(index)});
    written.push_back(index);
  }

  void matchCopies(const gradc_abi_tensor &parameter) {
    const gradc_abi_lineage lineage = lineageOf(parameter);
    const FileTensor *own = file.find(parameter.name);
    for (const char *name : std::span(lineage.copies, lineage.copy_count)) {
      const FileTensor *copy = file.find(name);
      if (copy != nullptr && (own == nullptr || !areCopies(*own, *copy)))
        fail(GRADC_INVALID_FILE, source.name(), " has trained '", name, "' apart from '",
             parameter.name, "', and the program has them as one weight: compile with --untie '",
             name, "'");
      matched.insert(name);
    }
  }

  void fill(const Copy &copy, size_t offset, std::span<std::byte> piece) const {
    const size_t width = elementBytes(copy.to.type);
    const size_t fromWidth = elementBytes(copy.type);
    for (size_t done = 0; done < piece.size() / width;) {
      const Bytes rest =
          copy.from.subspan(((offset / width) + done) * fromWidth % copy.from.size());
      const size_t count = std::min((piece.size() / width) - done, rest.size() / fromWidth);
      convertFloats(copy.to.type, &piece[done * width], copy.type, rest.data(), count);
      if (copy.isInFile)
        source.release(rest.first(count * fromWidth));
      done += count;
    }
  }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    fail(GRADC_INVALID_FILE, source.name(), " belongs to another model than '", state.program->name,
         "': ", parts...);
  }

  void requireFit(const FileTensor &tensor, const StoredTensor &stored) const {
    if (!holdSameWeights(tensor.type, stored.type) ||
        !std::ranges::equal(tensor.shape, stored.shape))
      refuse("its '", tensor.name, "' is ", tensor.type, " ", tensor.shape, ", not ", stored.type,
             " ", stored.shape);
  }

  void match(const FileTensor &tensor, const StoredTensor &stored) {
    requireFit(tensor, stored);
    copies.push_back({tensor.data, tensor.type, stored, true});
  }

  State &state;
  const Source &source;
  const Safetensors file;
  Mapper mapper;
  std::map<size_t, Mapping> mappings;
  CheckpointInfo info;
  std::optional<OptimizerRecord> optimizer;
  bool hasMoments = false;
  /// The file is of the model as it was before the program's adapters were added.
  bool lacksAdapters = false;
  std::vector<Copy> copies;
  /// The names that the file may have.
  std::set<std::string_view> matched;
  std::vector<size_t> written;
};

} // namespace

CheckpointWriter::CheckpointWriter(const State &state, unsigned flags) {
  requireFlags(flags, GRADC_WITHOUT_OPTIMIZER | GRADC_TRAINABLE_ONLY | GRADC_ONLY_IF_FINITE);
  const Program &program = state.program;
  const bool mustBeFinite = (flags & GRADC_ONLY_IF_FINITE) != 0;
  CheckpointInfo info{.trainableOnly = (flags & GRADC_TRAINABLE_ONLY) != 0 ||
                                       state.properties.contains(adapterAlpha),
                      .properties = state.properties};
  if ((flags & GRADC_WITHOUT_OPTIMIZER) == 0 && program.momentCount() != 0)
    info.optimizer = {std::string(program.optimizerName()), state.settings, state.progress};

  for (size_t i = 0; i < program.parameters().size(); ++i) {
    const gradc_abi_tensor &parameter = *program.parameters()[i];
    const StoredTensor stored = state.parameter(i);
    if (info.trainableOnly && isFrozen(parameter) && !state.hasWeight(i))
      continue;
    state.requireWeight(i);
    if (info.trainableOnly && state.base[i].isInitial(stored)) {
      // What the compiler computed may differ with the dimensions, on the same base.
      if (!hasFlag(parameter, GRADC_ABI_GENERATED))
        info.base[parameter.name] = {stored.type, state.base[i].digest(stored)};
      continue;
    }
    add(parameter.name, stored, mustBeFinite && !isFrozen(parameter));
    if (info.optimizer && state.lrScales[i] != 1)
      info.optimizer->lrScales[parameter.name] = state.lrScales[i];
    if (info.optimizer && state.hasMoments && hasGradient(parameter))
      for (size_t which = 0; which < program.momentCount(); ++which)
        add(momentName(parameter.name, which), state.moment(which, i), mustBeFinite);
  }
  std::ranges::sort(headers, widerFirst);
  metadata = encodeMetadata(info);
  metadata[checksumKey] = Checksum({}).text();
}

void CheckpointWriter::add(std::string name, const StoredTensor &stored, bool mustBeFinite) {
  if (mustBeFinite && !allFinite(stored.type, stored.raw()))
    fail(GRADC_NOT_FINITE, "'", name, "' is not finite, so no checkpoint was written");
  headers.push_back({name, stored.type, {stored.shape.begin(), stored.shape.end()}});
  tensors.emplace(std::move(name), stored);
}

size_t CheckpointWriter::size() const {
  size_t bytes = safetensorsHeader(headers, metadata).size();
  for (const TensorHeader &header : headers)
    bytes += header.bytes();
  return bytes;
}

void CheckpointWriter::write(Sink &sink) const {
  // The header is written twice, because the checksum is known only at the end.
  sink.append(safetensorsHeader(headers, metadata));
  Checksum checksum(metadata);
  for (const TensorHeader &header : headers) {
    Hash hash = Checksum::begin(header);
    tensors.at(header.name).read([&](size_t, Bytes piece) {
      hash.add(piece);
      sink.append(piece);
    });
    checksum.add(hash);
  }
  Metadata sealed = metadata;
  sealed[checksumKey] = checksum.text();
  sink.writeAt(0, asBytes(safetensorsHeader(headers, sealed)));
}

void loadCheckpoint(State &state, const std::shared_ptr<const Source> &source, unsigned flags) {
  requireFlags(flags, GRADC_WITHOUT_OPTIMIZER | GRADC_ONLY_IF_INITIAL);
  Loader loader(state, source);
  loader.matchParameters((flags & GRADC_ONLY_IF_INITIAL) != 0);
  loader.matchAdapters();
  loader.matchBase();
  if ((flags & GRADC_WITHOUT_OPTIMIZER) == 0)
    loader.matchOptimizer();
  loader.apply();
}

} // namespace gradc::rt
