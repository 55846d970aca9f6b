#include "codegen/Descriptor.h"

#include "dialects/graph/OptionalInputs.h"
#include "dialects/graph/Roles.h"
#include "dialects/graph/Scalars.h"

#include <gradc/abi.h>
#include <llvm/ADT/StringSwitch.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

using llvm::Constant;

namespace gradc::codegen {
namespace {

constexpr llvm::StringLiteral upgradeSymbol = "upgrade";

int64_t optimizerCode(llvm::StringRef name) {
  return llvm::StringSwitch<int64_t>(name)
      .Case("adamw", GRADC_ABI_OPTIMIZER_ADAMW)
      .Case("adamw-ort", GRADC_ABI_OPTIMIZER_ADAMW_ORT)
      .Case("sgd", GRADC_ABI_OPTIMIZER_SGD)
      .Default(GRADC_ABI_OPTIMIZER_NONE);
}

class DescriptorWriter {
public:
  DescriptorWriter(llvm::Module &module, const Interface &interface)
      : module(module), interface(interface) {}

  Constant *program(mlir::ModuleOp plan, const ProgramFacts &facts) {
    auto tensors = [&](llvm::ArrayRef<graph::DeclareOp> list) {
      return table(list, [&](graph::DeclareOp op) { return tensor(op); });
    };
    auto entries = llvm::to_vector(plan.getOps<plan::EntryOp>());
    return record<gradc_program>(
        number(GRADC_ABI_VERSION), text(facts.name), text(facts.cpuFeatures),
        number(optimizerCode(facts.optimizer)), number(facts.workerBytes),
        count(interface.dimensions), dimensions(interface.dimensions), count(interface.inputs),
        tensors(interface.inputs), count(interface.outputs), tensors(interface.outputs),
        count(interface.parameters), tensors(interface.parameters), count(entries),
        table(entries, [&](plan::EntryOp op) { return entry(op); }), count(interface.messages),
        table(interface.messages, [&](const auto &message) { return text(message.first); }),
        module.getFunction(resolveShapesSymbol), count(interface.hostCalls),
        table(interface.hostCalls, [&](const auto &call) { return hostCall(call.first); }),
        facts.deviceCode ? deviceCode(*facts.deviceCode) : null(), takeUpgrade(),
        number(graph::lossPartCount(plan)), parametersByName(),
        plan->hasAttr(descriptionAttribute) ? text(graph::textOf(plan, descriptionAttribute))
                                            : null(),
        count(interface.computed), dimensions(interface.computed),
        module.getFunction(resolveOutputsSymbol),
        table(interface.features, [&](graph::DeclareOp op) { return op ? tensor(op) : null(); }),
        budget(plan->getAttrOfType<mlir::DenseI64ArrayAttr>(budgetAttribute)));
  }

private:
  Constant *budget(mlir::DenseI64ArrayAttr fields) {
    return fields
               ? record<gradc_abi_budget>(number(fields[0]), number(fields[1]), number(fields[2]))
               : null();
  }

  Constant *dimensions(llvm::ArrayRef<graph::DimAtom> symbols) {
    return table(symbols, [&](const graph::DimAtom &symbol) {
      return record<gradc_abi_dimension>(text(symbol.shownName()), number(symbol.lower),
                                         number(symbol.upper));
    });
  }

  Constant *null() {
    return llvm::ConstantPointerNull::get(llvm::PointerType::getUnqual(module.getContext()));
  }

  Constant *takeUpgrade() {
    llvm::GlobalVariable *upgrade = module.getNamedGlobal(upgradeSymbol);
    if (!upgrade)
      return null();
    upgrade->setLinkage(llvm::GlobalValue::PrivateLinkage);
    upgrade->setName("");
    return upgrade;
  }

  Constant *parametersByName() {
    auto order = llvm::to_vector(llvm::seq(std::ssize(interface.parameters)));
    auto nameAt = [&](int64_t index) {
      return graph::DeclareOp(interface.parameters[index]).getName();
    };
    llvm::sort(order, [&](int64_t a, int64_t b) { return nameAt(a) < nameAt(b); });
    return table(order, [&](int64_t index) { return number(index); });
  }

  Constant *deviceCode(const DeviceCode &code) {
    return record<gradc_abi_device_code>(
        text(code.ptx), number(code.computeCapability), count(code.kernels),
        table(code.kernels, [&](const std::string &name) { return text(name); }),
        count(interface.constantBytes), module.getNamedGlobal(constantsSymbol),
        table(code.sharedBytes, [&](int64_t bytes) { return number(bytes); }),
        number(code.convolves), code.upgradePtx.empty() ? null() : text(code.upgradePtx),
        number(code.upgradeCapability));
  }
  Constant *global(Constant *value) {
    auto *variable = new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                              llvm::GlobalValue::PrivateLinkage, value);
    variable->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
    return variable;
  }

  Constant *number(int64_t value) {
    return llvm::ConstantInt::getSigned(llvm::Type::getInt64Ty(module.getContext()), value);
  }

  Constant *count(const auto &list) { return number(static_cast<int64_t>(list.size())); }

  Constant *text(llvm::StringRef value) {
    return global(llvm::ConstantDataArray::getString(module.getContext(), value));
  }

  /// An array of numbers or of pointers.
  Constant *table(const auto &list, auto element) {
    llvm::SmallVector<Constant *> elements;
    for (const auto &item : list)
      elements.push_back(element(item));
    return global(llvm::ConstantStruct::getAnon(module.getContext(), elements));
  }

  /// Takes the fields after `size`, in order. LLVM lays them out as the target's C does.
  template <typename Struct, typename... Fields>
  Constant *record(Fields *...fields) {
    static_assert(sizeof(Struct) == (1 + sizeof...(Fields)) * sizeof(int64_t));
    std::array<Constant *, 1 + sizeof...(Fields)> all{number(0), fields...};
    const llvm::DataLayout &layout = module.getDataLayout();
    // Without the padding at the end, where a later version may put a field.
    all[0] = number(
        static_cast<int64_t>(layout.getStructLayout(llvm::ConstantStruct::getTypeForElements(all))
                                 ->getElementOffset(sizeof...(Fields)) +
                             layout.getTypeAllocSize(all.back()->getType())));
    return global(llvm::ConstantStruct::getAnon(all));
  }

  Constant *tensor(llvm::StringRef name, mlir::Type type, graph::AxesRef order, int64_t flags = 0,
                   uint64_t maxRows = 0, Constant *lineage = nullptr, llvm::StringRef author = "",
                   int64_t digest = 0) {
    graph::Shape shape = graph::shapeOf(type);
    mlir::Type element = graph::elementOf(type);
    auto source = [&](const graph::Dim &extent) {
      if (extent.isComputed())
        return number(GRADC_ABI_AXIS_COMPUTED);
      if (const graph::DimAtom *symbol = extent.asSymbol())
        return number(interface.dimensionNumber(symbol->name));
      return number(extent.isStatic() ? GRADC_ABI_AXIS_FIXED : GRADC_ABI_AXIS_DERIVED);
    };
    return record<gradc_abi_tensor>(
        text(name), number(typeCode(element)), number(8 * graph::byteWidth(element)), number(flags),
        count(shape),
        table(shape, [&](const graph::Dim &extent) { return number(extent.upper()); }),
        table(shape, source), table(order, [&](int64_t axis) { return number(axis); }),
        number(static_cast<int64_t>(maxRows)), lineage ? lineage : null(),
        author.empty() ? null() : text(author), number(digest));
  }

  Constant *tensor(graph::DeclareOp op) {
    int64_t flags = (op.getDifferentiable() ? GRADC_ABI_HAS_GRADIENT : 0) |
                    (op.getLossOnly() ? GRADC_ABI_LOSS_ONLY : 0) |
                    (graph::isOptional(op) ? GRADC_ABI_OPTIONAL : 0) |
                    (op.getStatistic() ? GRADC_ABI_STATISTIC : 0) |
                    (op.getGenerated() ? GRADC_ABI_GENERATED : 0) |
                    (op->hasAttr(plan::mappedMark) ? GRADC_ABI_MAPPED : 0) |
                    (op.getMaxRows() ? GRADC_ABI_ROW_SPARSE : 0);
    llvm::SmallVector<llvm::StringRef> behind = graph::textsOf(op, graph::savings::behindFeatures);
    flags |= (llvm::is_contained(behind, "train") ? GRADC_ABI_BEHIND_TRAINING_FEATURES : 0) |
             (llvm::is_contained(behind, "evaluate") ? GRADC_ABI_BEHIND_EVALUATION_FEATURES : 0);
    auto digest = op->getAttrOfType<mlir::IntegerAttr>(initialDigestAttribute);
    return tensor(op.getName(), op.getType(), plan::storageOrderOf(op), flags,
                  op.getMaxRows().value_or(0), lineageOf(op),
                  graph::textOf(op, graph::role::author), digest ? digest.getInt() : 0);
  }

  Constant *lineageOf(graph::DeclareOp op) {
    bool mayBeAbsent = op->hasAttr(graph::lineage::mayBeAbsent);
    llvm::StringRef initial = graph::textOf(op, graph::lineage::initial);
    llvm::SmallVector<llvm::StringRef> copies = graph::textsOf(op, graph::lineage::copies);
    llvm::SmallVector<llvm::StringRef> former = graph::textsOf(op, graph::lineage::formerNames);
    if (!mayBeAbsent && copies.empty())
      return null();
    auto name = [&](llvm::StringRef it) { return text(it); };
    return record<gradc_abi_lineage>(number(mayBeAbsent), count(former), table(former, name),
                                     number(std::ssize(initial) / int64_t{sizeof(double)}),
                                     text(initial), count(copies), table(copies, name));
  }

  Constant *hostCall(plan::HostOp op) {
    llvm::SmallVector<Constant *> tensors(tensorCountOf(op), null());
    for (auto [place, type] :
         llvm::zip_equal(op.getPlaces(), op.getTypes().getAsValueRange<mlir::TypeAttr>()))
      tensors[place] = tensor("", type, graph::allAxes(std::ssize(graph::shapeOf(type))));
    return record<gradc_abi_host_call>(
        text(op.getDomain()), text(op.getOpType()), text(op.getNode()),
        text(op.getNodeAttributes()), number(op.getBackward()),
        number(op.getInputCountAttr().getInt()), number(op.getOutputCountAttr().getInt()),
        table(tensors, std::identity()));
  }

  Constant *entry(plan::EntryOp op) {
    auto partitions = llvm::to_vector(op.getOps<plan::PartitionOp>());
    return record<gradc_abi_entry>(
        text(op.getSymName()), number(op.getSavedBytesAttr().getInt()),
        number(op.getScratchBytesAttr().getInt()), count(partitions),
        table(partitions,
              [&](plan::PartitionOp one) { return module.getFunction(partitionSymbol(one)); }),
        table(partitions, [&](plan::PartitionOp partition) {
          return record<gradc_abi_partition_facts>(
              number(interface.flagsOf(partition)), text(partition.getCut().value_or("")),
              number(static_cast<int64_t>(partition.getSavedBytes().value_or(0))));
        }));
  }

  llvm::Module &module;
  const Interface &interface;
};

} // namespace

int64_t typeCode(mlir::Type element) {
  if (element.isInteger(1))
    return GRADC_ABI_BOOL;
  if (element.isInteger())
    return element.isUnsignedInteger() ? GRADC_ABI_UINT : GRADC_ABI_INT;
  return element.isBF16() ? GRADC_ABI_BFLOAT : GRADC_ABI_FLOAT;
}

std::string partitionSymbol(plan::PartitionOp partition) {
  int64_t number = 0;
  for (mlir::Operation *op = partition;
       mlir::isa_and_nonnull<plan::PartitionOp>(op = op->getPrevNode());)
    ++number;
  return (partition.getParentOp().getSymName() + "." + llvm::Twine(number)).str();
}

void addDescriptor(llvm::Module &target, mlir::ModuleOp plan, const Interface &interface,
                   const ProgramFacts &facts, bool isUpgrade) {
  for (llvm::Function &function : target)
    if (!function.isDeclaration())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  Constant *program = DescriptorWriter(target, interface).program(plan, facts);
  if (isUpgrade) {
    auto *variable = llvm::cast<llvm::GlobalVariable>(program);
    variable->setName(upgradeSymbol);
    variable->setLinkage(llvm::GlobalValue::ExternalLinkage);
    return;
  }
  auto *getter =
      llvm::Function::Create(llvm::FunctionType::get(program->getType(), false),
                             llvm::GlobalValue::ExternalLinkage, facts.name + "_program", target);
  llvm::ReturnInst::Create(target.getContext(), program,
                           llvm::BasicBlock::Create(target.getContext(), "", getter));
}

} // namespace gradc::codegen
