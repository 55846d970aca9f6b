#include "compiler/import/translate/Dimensions.h"

#include "compiler/import/roles/Roles.h"
#include "dialects/graph/Types.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr size_t maxNames = 4096;

/// An argument as a shell needs it.
std::string shellWord(StringRef word) {
  if (llvm::all_of(word,
                   [](char c) { return llvm::isAlnum(c) || StringRef("_.=,/:-").contains(c); }))
    return word.str();
  return "'" + llvm::join(llvm::split(word, '\''), "'\\''") + "'";
}

} // namespace

void fixConstantInputs(Model &model, const ImportOptions &options) {
  for (const ConstantInput &constant : options.constants) {
    std::string what = "--const: the tensor " + quote(constant.name);
    std::optional<ValueId> input = findInput(model, constant.name);
    if (!input)
      throw Error(what + " is not an input of the model");
    ValueRecord &value = model.values[*input];
    StoredTensor data{fromDlpack(constant.typeCode, constant.typeBits),
                      {constant.shape.begin(), constant.shape.end()},
                      ownBytes(constant.data)};
    if (data.type != value.declared.element)
      throw Error(what + " is " + typeName(data.type) + ", but the input is " +
                  typeName(value.declared.element));
    auto agrees = [](const Dimensions::Axis &axis, int64_t extent) {
      return !std::holds_alternative<int64_t>(axis) || std::get<int64_t>(axis) == extent;
    };
    graph::Shape shape(data.shape.begin(), data.shape.end());
    if (graph::maxElements(shape) * byteWidth(data.type) != std::ssize(constant.data) ||
        (value.declared.shape && !std::ranges::equal(*value.declared.shape, data.shape, agrees)))
      throw Error(what + " has the shape " + graph::toString(shape) +
                  ", which the input cannot take");
    value.kind = ValueRecord::Kind::Constant;
    value.data = std::move(data);
    std::erase(model.graph.inputs, *input);
  }
}

Dimensions::Dimensions(const Model &model, const ImportOptions &options) {
  for (ValueId input : model.graph.inputs)
    if (const auto &declared = model.values[input].declared.shape)
      inputAxes[input] = *declared;
  for (const InputShape &shape : options.shapes) {
    std::optional<ValueId> input = findInput(model, shape.input);
    auto isComputed = [&](const ValueRecord &value) {
      return value.kind == ValueRecord::Kind::Computed && value.name == shape.input;
    };
    if (input)
      inputAxes[*input] = shape.axes;
    else if (!options.partition || llvm::none_of(model.values, isComputed))
      throw Error("--shape: the model has no input " + quote(shape.input));
  }
  for (ValueId input : model.graph.inputs) {
    if (inputAxes.contains(input))
      nameAxes(model.values[input], inputAxes[input], options);
    else
      shapeless.push_back(model.values[input].name);
  }

  auto indexOf = [&](const std::string &name) {
    if (indices.contains(name))
      return indices[name];
    auto known = llvm::map_range(names, [](const Named &named) { return quote(named.name); });
    throw Error(
        "--dim: no input has a dimension " + quote(name) + "; " +
        (names.empty() ? "all their shapes are fixed" : "they have " + llvm::join(known, ", ")));
  };
  for (const DimensionBinding &binding : options.dimensions) {
    size_t index = indexOf(binding.name);
    if (const auto *other = std::get_if<std::string>(&binding.value)) {
      indexOf(*other);
      unify(*other, binding.name);
    } else {
      narrow(index, std::get<DimensionRange>(binding.value));
    }
  }
  followTokens(model, options);
  makeEmpty(model, options);
}

void Dimensions::nameAxes(const ValueRecord &input, std::vector<Axis> &axes,
                          const ImportOptions &options) {
  if (std::ssize(axes) > graph::maxRank)
    throw Error(
        llvm::formatv("the input '{0}' has more than {1} axes", input.name, graph::maxRank));
  for (auto [position, axis] : llvm::enumerate(axes)) {
    const DimensionRange *batch = std::cmp_equal(position, input.role.sampleAxis) && options.batch
                                      ? &*options.batch
                                      : nullptr;
    if (const int64_t *extent = std::get_if<int64_t>(&axis)) {
      if (*extent < 0)
        throw Error(
            llvm::formatv("the input '{0}' has the negative extent {1}", input.name, *extent));
      continue;
    }
    auto &name = std::get<std::string>(axis);
    if (StringRef(name).contains('\0'))
      throw Error("a dimension of the input " + quote(input.name) + " has a zero byte in its name");
    if (name.empty())
      name = input.name + "_dim" + std::to_string(position);
    size_t index = add(name);
    if (batch)
      narrow(index, *batch);
  }
}

size_t Dimensions::add(const std::string &name) {
  if (indices.try_emplace(name, names.size()).second)
    names.push_back({name, names.size()});
  if (names.size() > maxNames)
    throw Error(llvm::formatv("the inputs have more than {0} named dimensions", maxNames));
  return indices[name];
}

size_t Dimensions::leader(size_t index) const {
  while (names[index].sameAs != index)
    index = names[index].sameAs;
  return index;
}

void Dimensions::narrow(size_t index, DimensionRange range) {
  Named &named = names[leader(index)];
  if (named.range)
    range = {std::max(range.min, named.range->min), std::min(range.max, named.range->max)};
  if (range.min < 0 || range.min > range.max)
    throw Error("no size fits all that is asked of the dimension " + quote(names[index].name) +
                "; check --dim and --batch");
  named.range = range;
}

void Dimensions::unify(const std::string &a, const std::string &b) {
  size_t kept = leader(indices.lookup(a));
  Named &merged = names[leader(indices.lookup(b))];
  if (merged.range)
    narrow(kept, *merged.range);
  merged.sameAs = kept;
}

std::vector<std::string> Dimensions::unbound() const {
  std::vector<std::string> missing;
  for (auto [index, named] : llvm::enumerate(names))
    if (named.sameAs == index && !named.range)
      missing.push_back(named.name);
  return missing;
}

void Dimensions::requireBound() const {
  std::string lines;
  for (const std::string &name : unbound())
    lines += "\n  the dimension " + quote(name) + " is unbound: give --dim " +
             shellWord(name + "=N") + " or --dim " + shellWord(name + "=MIN..MAX");
  for (const std::string &name : shapeless)
    lines +=
        "\n  the input " + quote(name) + " has no shape: give --shape " + shellWord(name + "=DIMS");
  if (!lines.empty())
    throw Error("the sizes of the inputs must be fixed or bounded:" + lines);
}

const std::vector<Dimensions::Axis> *Dimensions::axesOf(ValueId input) const {
  auto found = inputAxes.find(input);
  return found == inputAxes.end() ? nullptr : &found->second;
}

std::optional<graph::Shape> Dimensions::resolve(ArrayRef<Axis> axes) const {
  graph::Shape shape;
  for (const Axis &axis : axes) {
    const int64_t *extent = std::get_if<int64_t>(&axis);
    if (extent ? *extent < 0 : !indices.contains(std::get<std::string>(axis)))
      return std::nullopt;
    if (extent) {
      shape.push_back(*extent);
      continue;
    }
    const Named &named = names[leader(indices.lookup(std::get<std::string>(axis)))];
    DimensionRange range = named.range.value_or(DimensionRange());
    shape.push_back(graph::Dim::symbol(named.name, range.min, range.max));
  }
  return shape;
}

} // namespace gradc::importer
