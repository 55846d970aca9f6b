#include "compiler/check/Samples.h"

#include "dialects/graph/Roles.h"
#include "dialects/graph/Scalars.h"

#include <gradc/abi.h>

using namespace mlir;
using namespace gradc::graph;
using namespace gradc::interpreter;

namespace gradc::checking {
namespace {

int typeCodeOf(Type element) {
  if (isa<FloatType>(element))
    return element.isBF16() ? GRADC_ABI_BFLOAT : GRADC_ABI_FLOAT;
  if (element.isInteger(1))
    return GRADC_ABI_BOOL;
  return element.isUnsignedInteger() ? GRADC_ABI_UINT : GRADC_ABI_INT;
}

/// None is a default or a neutral value, so that each one shows in the results.
void addSettings(Slots &slots, MLIRContext *context) {
  mlir::Builder types(context);
  static const std::pair<const char *, double> numbers[] = {
      {"loss_scale", 0.75},  {"gradient_scale", 0.5}, {"learning_rate", 0.25},
      {"weight_decay", 0.1}, {"beta1", 0.8},          {"beta2", 0.9},
      {"epsilon", 1e-3},     {"correction1", 0.36},   {"correction2", 0.19},
      {"momentum", 0.7}};
  for (auto [name, value] : numbers)
    slots[{Slot::Setting, name}] = Array::real(types.getF64Type(), value);
  slots[{Slot::Setting, "random_key"}] = Array::integer(types.getI64Type(), 12345);
  for (auto [name, value] :
       {std::pair("nesterov", 1), {"accumulate", 0}, {"weighted", 0}, {"training", 1}})
    slots[{Slot::Setting, name}] = Array::integer(types.getI1Type(), value);
}

} // namespace

Samples::Samples(ModuleOp module, const Weights &weights, const CheckOptions &options)
    : module(module), weights(weights), random(options.seed) {
  for (DeclareOp declaration : module.getOps<DeclareOp>())
    for (const Dim &dim : shapeOf(declaration.getType()))
      dim.forEachSymbol([&](const DimAtom &atom) {
        if (!atom.isComputed())
          ranges[atom.name] = {atom.lower, atom.upper};
      });
  for (const ConstantInput &input : options.inputs)
    accept(input);
}

void Samples::accept(const ConstantInput &input) {
  SmallVector<DeclareOp> inputs = declarationsOf(module, Slot::Input);
  auto *found = llvm::find_if(inputs, [&](DeclareOp op) { return op.getName() == input.name; });
  if (found == inputs.end())
    throw Error("the model has no input '" + input.name + "'");
  Shape shape = shapeOf(found->getType());
  Type element = elementOf(found->getType());
  bool fits = input.typeCode == typeCodeOf(element) && input.typeBits == 8 * byteWidth(element) &&
              shape.size() == input.shape.size();
  for (auto [dim, extent] : llvm::zip(shape, input.shape)) {
    fits = fits && extent >= dim.lower() && extent <= dim.upper();
    if (const DimAtom *symbol = dim.asSymbol())
      ranges[symbol->name] = {extent, extent};
  }
  if (!fits)
    throw Error("the input '" + input.name + "' must be " + elementName(element) + " of shape " +
                toString(shape) + ", within the ranges of --dim");
  given[input.name] = Array::fromBytes(element, input.shape, input.data.data());
}

bool Samples::isValid(const Dimensions &dimensions) {
  if (module->hasAttr(role::takesPairs) &&
      evaluate(sampleCountOf(module).value_or(0), dimensions) % 2 != 0)
    return false;
  return llvm::all_of(module.getOps<RequireOp>(), [&](RequireOp op) {
    return evaluate(op.getNonNegative().front(), dimensions) >= 0;
  });
}

std::vector<Dimensions> Samples::chooseDimensions() {
  // Each search starts with its favourite, and strays further the longer the model refuses.
  constexpr int64_t attempts = 4096;
  std::vector<Dimensions> choices;
  for (bool largest : {true, false}) {
    for (int64_t attempt = 0; attempt < attempts; ++attempt) {
      Dimensions dimensions;
      for (const auto &[name, range] : ranges) {
        int64_t reach = largest ? attempt / 4 : 2 + attempt / 4;
        int64_t distance = std::uniform_int_distribution<int64_t>(!largest, reach)(random) %
                           std::max<int64_t>(range.max - range.min + largest, 1);
        dimensions[name] = largest ? range.max - distance : range.min + distance;
      }
      if (!isValid(dimensions))
        continue;
      if (!llvm::is_contained(choices, dimensions))
        choices.push_back(dimensions);
      break;
    }
  }
  if (choices.empty())
    throw Error("found no dimensions that the model accepts; fix them with --dim or --inputs");
  return choices;
}

Array Samples::normal(Type element, ExtentsRef shape) {
  Array array(element, shape);
  std::normal_distribution<double> distribution;
  for (Cell &cell : array.cells)
    cell.real = distribution(random);
  array.narrow();
  return array;
}

void Samples::addInputs(Call &call, std::optional<int64_t> everyInteger) {
  for (DeclareOp input : declarationsOf(module, Slot::Input)) {
    std::string name = input.getName().str();
    Array &array = call.slots[{Slot::Input, name}];
    array = Array(elementOf(input.getType()), extentsOf(input.getType(), call.dimensions));
    if (given.contains(name)) {
      array = given[name];
    } else if (array.isFloat()) {
      array = normal(array.element, array.shape);
    } else {
      uint64_t limit = std::max<uint64_t>(input.getIndexLimit().value_or(2), 1);
      for (Cell &cell : array.cells)
        cell.integer = static_cast<int64_t>(everyInteger.value_or(random()) % limit);
      array.narrow();
    }
  }
}

void Samples::addState(Call &call) {
  for (DeclareOp declaration : declarationsOf(module, Slot::Parameter)) {
    std::string name = declaration.getName().str();
    Type element = elementOf(declaration.getType());
    Extents shape = extentsOf(declaration.getType(), call.dimensions);
    call.slots[{Slot::Parameter, name}] =
        Array::fromBytes(element, shape, weights.bytes(name).data());
    if (!declaration.getDifferentiable())
      continue;
    call.slots[{Slot::Gradient, name}] = normal(element, shape);
    // With these moments an update is smooth in the gradient, and the first moment shows it.
    Array moment(element.isF64() ? element : Float32Type::get(module.getContext()), shape);
    call.slots[{Slot::FirstMoment, name}] = moment;
    for (auto [field, value] : {std::pair("step", 0.3), {"kept", 0.975}})
      call.slots[{Slot::Setting, rateName(field, moment.element, name)}] =
          Array::real(moment.element, value);
    llvm::fill(moment.cells, Cell{.real = 1});
    call.slots[{Slot::SecondMoment, name}] = std::move(moment);
  }
}

void Samples::addLaterSlots(Call &call, const Dimensions &computed) {
  for (DeclareOp output : declarationsOf(module, Slot::Output))
    if (Type element = elementOf(output.getType()); isa<FloatType>(element))
      call.slots[{Slot::OutputGradient, output.getName().str()}] =
          normal(element, extentsOf(output.getType(), computed));
  for (EntryOp entry : module.getOps<EntryOp>())
    if (entry.getSymName().ends_with("_features"))
      call.slots.merge(run(entry, call));
}

Call Samples::makeCall(EntryOp model, const Dimensions &dimensions) {
  Call call{dimensions, {}, Precision::Float64};
  addSettings(call.slots, module.getContext());
  for (int64_t index = 0; index < lossPartCount(module); ++index)
    call.slots[{Slot::Setting, partName(part::scale, index)}] =
        Array::real(Float64Type::get(module.getContext()), 1 / static_cast<double>(index + 2));
  addState(call);
  std::string refusal;
  for (std::optional<int64_t> everyInteger : {std::optional<int64_t>(), {1}, {0}}) {
    addInputs(call, everyInteger);
    try {
      if (model.walk([](CheckOp) { return WalkResult::interrupt(); }).wasInterrupted())
        run(model, call);
      addLaterSlots(call, dimensionsAfter(model, call));
      return call;
    } catch (const CheckFailure &failure) {
      refusal = failure.what();
    }
  }
  throw Error("the model refuses the inputs, so give valid ones with --inputs: " + refusal);
}

} // namespace gradc::checking
