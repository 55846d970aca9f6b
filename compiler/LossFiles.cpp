#include "compiler/LossFiles.h"

#include "compiler/import/read/Model.h"
#include "dialects/graph/Roles.h"
#include "passes/graph/LossSpec.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/StringSet.h>
#include <mlir/IR/AttrTypeSubElements.h>

using namespace mlir;
using namespace gradc::graph;
using gradc::importer::quote;

namespace gradc {
namespace {

DeclareOp findDeclaration(ModuleOp module, Slot slot, StringRef name) {
  for (DeclareOp declaration : declarationsOf(module, slot))
    if (declaration.getName() == name)
      return declaration;
  return {};
}

std::string describe(RankedTensorType type) {
  return elementName(type.getElementType()) + " " + toString(shapeOf(type));
}

/// An input of the loss file.
struct Port {
  std::string name;
  importer::DeclaredType declared;
  /// The model's output or input that feeds it. Without one, it is a new input.
  DeclareOp source;
};

/// The importer knows an input's extents only as numbers and names, so each of the model's ranged
/// extents is a name while the loss is imported.
class StandIns {
public:
  void setShape(const std::string &input, ShapeRef shape) {
    InputShape &given = options.shapes.emplace_back(InputShape{input});
    for (const Dim &extent : shape) {
      if (extent.isStatic()) {
        given.axes.emplace_back(extent.constant());
        continue;
      }
      given.axes.emplace_back(extent.str());
      if (extents.try_emplace(extent.str(), extent).second)
        options.dimensions.push_back(
            {extent.str(), DimensionRange{std::max<int64_t>(extent.lower(), 0), extent.upper()}});
    }
  }

  void restore(ModuleOp loss) const {
    auto restored = [&](ShapeRef dims) {
      return llvm::map_to_vector<4>(dims, [&](const Dim &dim) {
        return dim.substitute([&](const DimAtom &symbol) { return extents.lookup(symbol.name); });
      });
    };
    AttrTypeReplacer replacer;
    replacer.addReplacement(
        [&](DimsAttr dims) { return DimsAttr::get(dims.getContext(), restored(dims.getDims())); });
    replacer.addReplacement([&](RankedTensorType type) -> std::pair<Type, WalkResult> {
      return {tensorType(restored(shapeOf(type)), type.getElementType()), WalkResult::skip()};
    });
    replacer.recursivelyReplaceElementsIn(loss, true, false, true);
  }

  ImportOptions options{.isLoss = true};

private:
  llvm::StringMap<Dim> extents;
};

class Joiner {
public:
  /// New inputs end with `suffix`, and the file's own weights start with `prefix`.
  Joiner(ImportedModel &model, LossTerm term, std::string prefix, std::string suffix)
      : model(model), module(*model.module), entry(findEntry(module, "model")), term(term),
        prefix(std::move(prefix)), suffix(std::move(suffix)) {}

  void join() {
    StandIns standIns;
    try {
      findPorts();
      for (const Port &port : ports)
        if (port.source)
          standIns.setShape(port.name, joinedShape(port));
      for (const Port &port : ports)
        if (!port.source)
          standIns.setShape(port.name, newShape(port));
    } catch (const Error &error) {
      refuse(error.what());
    }
    ImportedModel loss = importModel(term.file.str(), standIns.options, *module.getContext());
    for (const std::string &warning : loss.warnings)
      model.warnings.push_back(term.file.str() + ": " + warning);
    llvm::append_range(model.files, loss.files);
    standIns.restore(*loss.module);
    moveParameters(*loss.module, std::make_shared<Weights>(std::move(loss.weights)));
    moveInputs(*loss.module);
    moveBody(*loss.module);
  }

private:
  [[noreturn]] void refuse(const Twine &problem) const {
    throw Error((term.file + ": " + problem).str());
  }

  void findPorts() {
    importer::Model file = importer::readModel(term.file.str());
    for (importer::ValueId id : file.graph.inputs) {
      Port &port = ports.emplace_back(Port{file.values[id].name, file.values[id].declared});
      port.source = findDeclaration(module, Slot::Output, port.name);
      if (DeclareOp input = findDeclaration(module, Slot::Input, port.name);
          !port.source && input && !input.getLossOnly())
        port.source = input;
    }
    if (term.output && !ports.empty() &&
        llvm::none_of(ports, [&](const Port &port) { return port.source == term.output; }))
      ports.front().source = term.output;
    for (Port &port : ports) {
      if (port.source && port.source.getSlot() == Slot::Output) {
        lead = shapeOf(port.source.getType());
        leadAxis = sampleAxisOf(port.source);
        return;
      }
    }
    auto outputs = llvm::map_to_vector(declarationsOf(module, Slot::Output),
                                       [](DeclareOp op) { return quote(op.getName()); });
    throw Error("none of its inputs is named as an output of the model (" +
                llvm::join(outputs, ", ") + "); rename one, or give --loss " + term.file.str() +
                "@OUTPUT to feed its first input");
  }

  Shape joinedShape(const Port &port) {
    DeclareOp source = port.source;
    Shape shape = shapeOf(source.getType());
    if (!port.declared.shape)
      return shape;
    auto fits = [&](const auto &axis, const Dim &extent) {
      if (const auto *name = std::get_if<std::string>(&axis))
        return name->empty() || named.try_emplace(*name, extent).first->second == extent;
      return extent == std::get<int64_t>(axis);
    };
    if (!std::ranges::equal(*port.declared.shape, shape, fits))
      throw Error("the model's " + quote(source.getName()) + " has the shape " + toString(shape) +
                  ", which the input " + quote(port.name) +
                  " cannot take; export the loss with that shape, and with dynamic axes for those "
                  "that vary");
    return shape;
  }

  /// An axis whose name means nothing to the joined inputs follows the first joined output.
  Shape newShape(const Port &port) const {
    if (!port.declared.shape)
      return lead;
    Shape shape;
    for (auto [position, axis] : llvm::enumerate(*port.declared.shape)) {
      if (const auto *extent = std::get_if<int64_t>(&axis))
        shape.push_back(*extent);
      else if (auto found = named.find(std::get<std::string>(axis)); found != named.end())
        shape.push_back(found->second);
      else if (position < lead.size() && port.declared.shape->size() <= lead.size())
        shape.push_back(lead[position]);
      else if (position == 0 && !lead.empty())
        shape.push_back(lead.front());
      else
        throw Error(llvm::formatv("axis {0} of the input '{1}' has no extent; give it a number, or "
                                  "the name of an axis of an input that the model feeds",
                                  position, port.name));
    }
    return shape;
  }

  std::optional<int64_t> sampleAxisIn(ShapeRef shape) const {
    if (!leadAxis || !llvm::is_contained(shape, lead[*leadAxis]))
      return std::nullopt;
    bool isAlike = *leadAxis < std::ssize(shape) && shape[*leadAxis] == lead[*leadAxis];
    return isAlike ? *leadAxis : llvm::find(shape, lead[*leadAxis]) - shape.begin();
  }

  static void rename(ModuleOp loss, Slot slot, function_ref<std::string(StringRef)> newName) {
    auto renameIfInSlot = [&](auto op) {
      if (op.getSlot() == slot)
        op.setName(newName(op.getName()));
    };
    loss.walk([&](ReadOp op) { renameIfInSlot(op); });
    loss.walk([&](WriteOp op) { renameIfInSlot(op); });
    loss.walk([&](DeclareOp op) { renameIfInSlot(op); });
  }

  void moveParameters(ModuleOp loss, const std::shared_ptr<Weights> &weights) {
    for (DeclareOp parameter : declarationsOf(loss, Slot::Parameter)) {
      std::string name = prefix + parameter.getName().str();
      if (findDeclaration(module, Slot::Parameter, name))
        refuse("its weight would be called " + quote(name) +
               ", and the model has one of that name");
      model.weights.add(name, {weights->bytes(parameter.getName()), weights});
    }
    rename(loss, Slot::Parameter, [&](StringRef name) { return prefix + name.str(); });
    for (DeclareOp parameter : declarationsOf(loss, Slot::Parameter))
      parameter->moveBefore(entry);
  }

  void requireSameType(DeclareOp input, DeclareOp source) const {
    if (input.getType() != source.getType())
      refuse("its input " + quote(input.getName()) + " is " + describe(input.getType()) + ", but " +
             quote(source.getName()) + ", which feeds it, is " + describe(source.getType()));
  }

  void moveInputs(ModuleOp loss) {
    llvm::StringMap<std::string> names;
    for (Port &port : ports) {
      DeclareOp input = findDeclaration(loss, Slot::Input, port.name);
      names[port.name] = port.source ? port.source.getName().str() : port.name + suffix;
      if (!port.source) // Losses share a new input of one name.
        port.source = findDeclaration(module, Slot::Input, names[port.name]);
      if (!port.source) {
        input.setName(names[port.name]);
        input.setLossOnly(true);
        setSampleAxis(input, sampleAxisIn(shapeOf(input.getType())));
        input->moveBefore(entry);
        continue;
      }
      requireSameType(input, port.source);
      if (port.source.getSlot() == Slot::Output)
        feed(loss, port);
    }
    rename(loss, Slot::Input, [&](StringRef name) { return names.lookup(name); });
  }

  void feed(ModuleOp loss, Port &port) {
    for (WriteOp write : writesOf(entry, Slot::Output))
      if (write.getName() == port.source.getName())
        loss.walk([&](ReadOp read) {
          if (read.getSlot() != Slot::Input || read.getName() != port.name)
            return;
          read.replaceAllUsesWith(write.getValue());
          read.erase();
        });
  }

  void moveBody(ModuleOp loss) {
    EntryOp body = findEntry(loss, "model");
    DeclareOp result = declarationsOf(loss, Slot::Output).front();
    bool isFloat = isa<FloatType>(elementOf(result.getType()));
    for (WriteOp write : writesOf(body, Slot::Output)) {
      if (write.getName() == result.getName()) {
        write.setSlot(Slot::Result);
        write.setName(term.text);
      } else {
        write.erase();
      }
    }
    for (RequireOp requirement : llvm::make_early_inc_range(loss.getOps<RequireOp>()))
      requirement->moveBefore(entry);
    entry.getBody()->getOperations().splice(entry.getBody()->end(),
                                            body.getBody()->getOperations());
    if (!isFloat)
      refuse("its first output is the loss, but " + quote(result.getName()) + " is " +
             describe(result.getType()));
  }

  ImportedModel &model;
  ModuleOp module;
  EntryOp entry;
  LossTerm term;
  std::string prefix, suffix;
  std::vector<Port> ports;
  /// The extents that the file's names for axes stand for.
  llvm::StringMap<Dim> named;
  /// The shape of the first output that the file reads.
  Shape lead;
  std::optional<int64_t> leadAxis;
};

} // namespace

void joinLossFiles(ImportedModel &model, ArrayRef<std::string> losses) {
  llvm::StringSet<> joined;
  for (const std::string &text : losses) {
    if (lossFileIn(text).empty() || !joined.insert(text).second)
      continue;
    LossTerm term = parseLossTerm(text, declarationsOf(*model.module, Slot::Output));
    std::string number = joined.size() == 1 ? "" : std::to_string(joined.size());
    std::string suffix = term.output && losses.size() > 1 ? "_" + term.output.getName().str() : "";
    Joiner(model, term, "loss" + number + "/", suffix).join();
  }
}

} // namespace gradc
