#include "compiler/import/translate/Translator.h"

#include "compiler/LocatedError.h"
#include "compiler/import/edits/DecoderInputs.h"
#include "compiler/import/export/ExportTemplate.h"
#include "compiler/import/samples/SampleAxes.h"
#include "compiler/import/translate/HostNodes.h"
#include "dialects/graph/OptionalInputs.h"
#include "dialects/graph/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t maxOps = 2'000'000;
constexpr uint64_t mixers[] = {0xBF58476D1CE4E5B9, 0x94D049BB133111EB};

/// An odd number that has nothing in common with those of other streams.
int64_t streamConstant(uint64_t stream) {
  uint64_t bits = stream * 0x9E3779B97F4A7C15;
  for (uint64_t mixer : mixers)
    bits = (bits ^ (bits >> 30)) * mixer;
  return static_cast<int64_t>((bits ^ (bits >> 31)) | 1);
}

} // namespace

void refuseAbsurdShape(ShapeRef shape) {
  if (maxElements(shape) > int64_t{1} << 36)
    throw Error("the shape " + toString(shape) +
                " passes the limit of 2^36 elements; use smaller dimensions or narrower ranges");
}

Translator::Translator(const Model &model, const ParameterPlan &plan, const ImportOptions &options,
                       MLIRContext &context)
    : model(model), options(options), b(UnknownLoc::get(&context), &context), requirements(b),
      plan(plan), values(model.values.size()) {
  context.loadDialect<GraphDialect>();
  b.setListener(&createdOps);
  result.module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToEnd(result.module->getBody());
  entry = EntryOp::create(b, "model");
  top = &entry.getRegion().emplaceBlock();
  b.setInsertionPointToEnd(top);
}

ImportedModel Translator::translate(const Dimensions &dimensions) {
  declareInputs(dimensions);
  for (const NodeRecord &node : model.graph.nodes) {
    translateNode(node);
    cutAfter(node);
  }
  for (const std::string &name : options.cuts)
    expect(llvm::any_of(entry.getOps<CutOp>(), [&](CutOp cut) { return cut.getName() == name; }),
           "--cut: no node that the outputs need computes a tensor " + quote(name) +
               ", outside branches and loops");
  writeOutputs();
  checkBindings(entry);
  describeEnds();
  foldConstants();
  outlineLargeConstants();
  declareParameters();
  requirements.coverOps(entry);
  b.setInsertionPoint(entry);
  b.setLoc(b.getUnknownLoc());
  requirements.emit();
  result.exportTemplate = exportTemplate(model, parameters);
  result.files = model.files;
  return std::move(result);
}

DeclareOp Translator::declare(Slot slot, StringRef name, Type type) {
  OpBuilder before(entry);
  return DeclareOp::create(before, named(name), slot, name, type);
}

void Translator::declareInputs(const Dimensions &dimensions) {
  namedDimensions = &dimensions;
  for (ValueId id : model.graph.inputs) {
    const ValueRecord &input = model.values[id];
    try {
      DataType declared = input.declared.element;
      Type type =
          tensorType(dimensions.shapeOf(id), elementType(unpackedType(declared), *b.getContext()));
      refuseAbsurdShape(shapeOf(type));
      b.setLoc(named(input.name));
      if (dimensions.emptyInputs.contains(id)) {
        values[id] = b.scalar(0, elementOf(type)).broadcast(shapeOf(type), {});
        continue;
      }
      inputs[input.name] = declare(Slot::Input, input.name, type);
      values[id] = b.read(Slot::Input, input.name, type);
      if (packedBits(declared) != 0)
        b.check(
            equal(wrapped(values[id], declared), values[id]), values[id].convert(b.getI64Type()),
            "the input " + quote(input.name) + " must be in the range of " + typeName(declared));
    } catch (const Error &error) {
      throw LocatedError({.tensor = input.name},
                         "the input " + quote(input.name) + ": " + error.what());
    }
  }
  if (ValueId id = dimensions.derivedPositions; id != noValue) {
    DeclareOp positions = inputs[model.values[id].name];
    std::optional<ValueId> mask = findSureMask(model);
    b.setLoc(positions.getLoc());
    values[id] = givenOr(positions, values[id],
                         derivePositions(b, values[id].shape(), mask ? values[*mask] : Tensor()));
  }
  for (const std::string &name : options.inputGradients) {
    DeclareOp input = inputs.lookup(name);
    expect(input, "--input-grad: the model has no input " + quote(name));
    expect(isa<FloatType>(elementOf(input.getType())),
           "--input-grad: the input " + quote(name) + " is not floating-point");
    input.setDifferentiable(true);
  }
}

void Translator::writeOutputs() {
  llvm::StringSet<> written;
  for (ValueId id : model.graph.outputs) {
    const ValueRecord &output = model.values[id];
    if (!written.insert(output.name).second)
      continue;
    Tensor value = valueOf(id);
    std::string what = "the output " + quote(output.name);
    DataType declared = output.declared.element;
    if (declared != DataType::Undefined &&
        elementType(unpackedType(declared), *b.getContext()) != value.element())
      throw Error(what + " is declared as " + typeName(declared) + ", but the nodes give " +
                  elementName(value.element()));
    auto agrees = [](const Dimensions::Axis &axis, const Dim &extent) {
      return !std::holds_alternative<int64_t>(axis) || extent.isComputed() ||
             extent == std::get<int64_t>(axis);
    };
    if (const auto &shape = output.declared.shape;
        shape && !shape->empty() && options.shapes.empty() &&
        !std::ranges::equal(*shape, value.shape(), agrees))
      warn(what + " has the shape " + toString(value.shape()) +
           ", not the one that the model declares");
    declare(Slot::Output, output.name, value.value().getType());
    b.setLoc(named(output.name));
    b.write(Slot::Output, output.name, value);
  }
  for (ValueId id : updated) {
    b.setLoc(named(parameters[id]));
    b.write(Slot::Parameter, parameters[id], values[id]);
  }
}

void Translator::describeEnds() {
  SampleAxes samples = findSampleAxes(*this);
  setText(*result.module, role::samples, samples.evidence);
  for (Slot slot : {Slot::Input, Slot::Output}) {
    llvm::StringMap<ValueId> ids;
    for (ValueId id : slot == Slot::Input ? model.graph.inputs : model.graph.outputs)
      ids[model.values[id].name] = id;
    for (DeclareOp declared : declarationsOf(*result.module, slot)) {
      ValueId id = ids.lookup(declared.getName());
      const TensorRole &own = model.values[id].role;
      setPurpose(declared, own.purpose);
      setText(declared, role::evidence, own.evidence);
      if (own.inDoubt)
        declared->setAttr(role::inDoubt, b.getUnitAttr());
      if (samples.axes.contains(id))
        setSampleAxis(declared, samples.axes.at(id));
    }
  }
  auto classes = llvm::map_to_vector(model.classes, [&](const auto &name) -> Attribute {
    if (const auto *number = std::get_if<int64_t>(&name))
      return b.getI64IntegerAttr(*number);
    return b.getStringAttr(std::get<std::string>(name));
  });
  if (!classes.empty())
    (*result.module)->setAttr(role::classes, b.getArrayAttr(classes));
}

Tensors Translator::importNode(const NodeRecord &record) {
  Node node(*this, record);
  try {
    const OpRow *row = findOp(record);
    if (!row)
      throw Error(whyUnknown(record));
    for (size_t index = row->maxInputs; index < record.inputs.size(); ++index)
      expect(record.inputs[index] == noValue,
             "it takes at most " + Twine(row->maxInputs) + " inputs");
    if (record.op == "Identity" && record.marks.trains)
      return {drops(record) ? isTraining().reshape(node.input(0).shape()) : node.input(0)};
    return row->import(node);
  } catch (const Error &error) {
    if (!options.partition || !canRunOnHost(record))
      throw;
    warn(record.label() + " is left to the host: " + error.what());
    return importOnHost(node, *namedDimensions);
  }
}

void Translator::cutAfter(const NodeRecord &record) {
  for (ValueId id : record.outputs)
    if (id != noValue && llvm::is_contained(options.cuts, model.values[id].name))
      CutOp::create(b, values[id].value(), b.getStringAttr(model.values[id].name));
}

void Translator::translateNode(const NodeRecord &record) {
  values.resize(model.values.size()); // An editor may have added some.
  std::string outerSubject = std::exchange(requirements.subject, record.label());
  Location outerLocation = b.getLoc();
  b.setLoc(named(record.name));
  try {
    expect(createdOps.count <= maxOps,
           "the model passes the limit of " + Twine(maxOps) + " primitive ops");
    if (DataType packed = packedResultOf(record); packed != DataType::Undefined)
      packedTypes[record.output(0)] = packed;
    Tensors results = importNode(record);
    for (auto [index, output] : llvm::enumerate(record.outputs)) {
      if (output == noValue)
        continue;
      expect(index < results.size() && results[index],
             "its output " + Twine(index) + " does not exist or is not supported");
      bool stops = record.marks.stopsGradient && results[index].isFloat();
      values[output] = facts.simplify(stops ? results[index].stopGradient() : results[index]);
    }
  } catch (const Error &error) {
    throw LocatedError({.node = record.name}, record.label() + ": " + error.what());
  }
  b.setLoc(outerLocation);
  requirements.subject = outerSubject;
}

Tensors Translator::translateGraph(const Graph &graph, ArrayRef<Tensor> arguments) {
  expect(graph.inputs.size() == arguments.size(), "its graph takes " + Twine(graph.inputs.size()) +
                                                      " inputs, and gets " +
                                                      Twine(arguments.size()));
  for (auto [id, argument] : llvm::zip(graph.inputs, arguments))
    values[id] = argument;
  for (const NodeRecord &node : graph.nodes)
    translateNode(node);
  for (ValueId id : graph.outputs)
    expect(packedTypeOf(id) == DataType::Undefined,
           "its graph gives " + typeName(packedTypeOf(id)) + "; cast that to a wider type first");
  return llvm::map_to_vector(graph.outputs, [&](ValueId id) { return valueOf(id); });
}

Tensors Translator::translateBody(const Graph &body, ArrayRef<Tensor> arguments, Tensor iteration) {
  iterations.push_back(iteration);
  Tensors results = translateGraph(body, arguments);
  iterations.pop_back();
  return results;
}

Tensor Translator::atTop(function_ref<Tensor()> build) {
  // A region joins the entry only when it is complete, so the entry's end comes before it.
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(top);
  return build();
}

Tensor Translator::valueOf(ValueId id) {
  values.resize(model.values.size());
  if (!values[id])
    values[id] = atTop([&] {
      std::optional<PackedIntegers> packed = storedPacked(id);
      return packed ? facts.simplify(packed->numbers()) : readStored(id);
    });
  return values[id];
}

DataType Translator::packedTypeOf(ValueId id) const {
  if (id == noValue)
    return DataType::Undefined;
  if (auto found = packedTypes.find(id); found != packedTypes.end())
    return found->second;
  const ValueRecord &value = model.values[id];
  return ifPacked(value.kind == ValueRecord::Kind::Input ? value.declared.element
                                                         : value.data.type);
}

DataType Translator::packedResultOf(const NodeRecord &record) const {
  return packedResult(record, [&](size_t input) { return packedTypeOf(record.input(input)); });
}

std::optional<PackedIntegers> Translator::storedPacked(ValueId id) {
  if (id == noValue || !model.values[id].isStored() || packedBits(model.values[id].data.type) == 0)
    return std::nullopt;
  const StoredTensor &data = model.values[id].data;
  if (!packedBytes.contains(id))
    packedBytes[id] = atTop([&] { return readStored(id); });
  return PackedIntegers{packedBytes[id], Shape(data.shape.begin(), data.shape.end()), data.type};
}

Tensor Translator::isTraining() {
  if (!training)
    training = atTop([&] { return b.setting("training", b.getI1Type()); });
  return training;
}

bool Translator::drops(const NodeRecord &record) const {
  return options.dropout == DropoutMode::AsExported ? record.marks.trains.value_or(false)
                                                    : options.dropout == DropoutMode::Train;
}

Tensor Translator::freshRandomKey() {
  Type i64 = b.getI64Type();
  if (!randomKey)
    randomKey = atTop([&] {
      Tensor key = b.setting("random_key", i64);
      for (uint64_t mixer : mixers)
        key = binary(BinaryKind::Xor, key,
                     binary(BinaryKind::ShiftRight, key, 30) &
                         b.integer((int64_t{1} << 34) - 1, i64)) *
              b.integer(static_cast<int64_t>(mixer), i64);
      return key;
    });
  Tensor key = randomKey + b.integer(streamConstant(++randomStreams), i64);
  for (Tensor iteration : iterations)
    key = key + iteration * b.integer(streamConstant(++randomStreams), i64);
  return key;
}

std::string Translator::nameExtent(const NodeRecord &record) {
  std::string name = record.name;
  while (!extentNames.insert(name).second)
    name = record.name + "#" + std::to_string(extentNames.size());
  return name;
}

bool Translator::canUpdate(ValueId id) const {
  return model.values[id].role.isStatistic && !isInRegion();
}

void Translator::update(ValueId id, Tensor value) {
  values[id] = value;
  updated.insert(id);
}

void Translator::noteIndexLimit(Tensor indices, int64_t limit) {
  Operation *op = indices.value().getDefiningOp();
  for (int steps = 0;
       steps < 16 && isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp, BroadcastOp, ConvertOp>(op);
       ++steps)
    op = op->getOperand(0).getDefiningOp();
  auto read = dyn_cast_or_null<ReadOp>(op);
  if (!read || read.getSlot() != Slot::Input || limit <= 0)
    return;
  DeclareOp input = inputs[read.getName()];
  input.setIndexLimit(std::min<uint64_t>(limit, input.getIndexLimit().value_or(limit)));
}

void Translator::warn(const Twine &message) {
  constexpr size_t maxWarnings = 100;
  if (result.warnings.size() < maxWarnings)
    result.warnings.push_back(message.str());
}

} // namespace gradc::importer
