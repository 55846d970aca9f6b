#include "runtime/checkpoint/Mapper.h"

#include "support/Digest.h"
#include "support/Layout.h"

namespace gradc::rt {

Mapper::Mapper(const State &state, std::shared_ptr<const Source> given, const Safetensors &file)
    : state(state), source(std::move(given)), file(file) {
  const Program &program = state.program;
  // People rewrite files of their own after loading them, so only a budget maps those.
  if (source->isMapped() && (file.metadata.contains(mappedKey) || program.budget() != nullptr))
    mapped = std::make_shared<WeightFile>(source, /*staysResident=*/program.budget() == nullptr &&
                                                      program->entry_count != 0);
}

uint64_t Mapper::digestOf(const FileTensor &tensor) {
  uint64_t &known = digests[&tensor];
  if (known != 0)
    return known;
  Digest digest;
  transferPieces(Direction::Read, tensor.type, tensor.shape, nullptr,
                 const_cast<std::byte *>(tensor.data.data()), [&](size_t, Bytes piece) {
                   digest.add(piece);
                   mapped ? mapped->finishReading(piece) : source->release(piece);
                 });
  return known = digest.value();
}

std::optional<Mapping> Mapper::inThisFile(size_t index, const FileTensor &tensor) {
  const gradc_abi_tensor &parameter = *state.program.parameters()[index];
  const FileTensor *stored = &tensor;
  if (isPermuted(tensor.shape, parameter.storage_order)) {
    // An edit of the file may have changed one copy and not the other.
    const std::string name =
        storedName(parameter.name, {parameter.storage_order, tensor.shape.size()});
    const auto digest = file.metadata.find(name);
    stored = file.find(name);
    if (stored == nullptr || digest == file.metadata.end() ||
        stored->data.size() != tensor.data.size() ||
        digest->second != concat(digestOf(tensor), " ", digestOf(*stored)))
      return std::nullopt;
    source->release(tensor.data);
  }
  if (reinterpret_cast<uintptr_t>(stored->data.data()) % elementBytes(tensor.type) != 0)
    return std::nullopt;
  return Mapping{mapped, tensor.data.data(), stored->data.data(), digests[&tensor]};
}

std::optional<Mapping> Mapper::place(size_t index, const FileTensor &tensor) {
  const gradc_abi_tensor &parameter = *state.program.parameters()[index];
  if (!isMapped(parameter) || tensor.type != typeOf(parameter))
    return std::nullopt;
  Mapping now = state.mappingOf(index);
  if (now.file && !now.file->hasChanged()) {
    now.digest = state.base[index].digest(state.parameter(index));
    if (now.digest == digestOf(tensor))
      return now;
  }
  return mapped ? inThisFile(index, tensor) : std::nullopt;
}

void Mapper::requireInitial(size_t index, const FileTensor &tensor) {
  const uint64_t initial = state.base[index].initialDigest();
  if (isMapped(*state.program.parameters()[index]) && initial != 0 && digestOf(tensor) != initial)
    fail(GRADC_INVALID_FILE, source->name(), " has another '", tensor.name, "' than '",
         state.program->name,
         "' was compiled with: compile again, and load other weights on top "
         "from a file of their own");
}

} // namespace gradc::rt
