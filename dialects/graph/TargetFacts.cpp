#include "dialects/graph/TargetFacts.h"

#include <llvm/ADT/StringExtras.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace gradc::graph {
namespace {

constexpr StringLiteral attributeName = "graph.target";

struct Capability {
  StringLiteral name;
  bool TargetFacts::*member;

  std::optional<bool> parse(Attribute value) const {
    auto flag = dyn_cast_or_null<BoolAttr>(value);
    return flag ? std::optional(flag.getValue()) : std::nullopt;
  }
};

struct Size {
  static constexpr int64_t most = int64_t{1} << 40;

  StringLiteral name;
  int64_t TargetFacts::*member;
  int64_t least = 1;

  std::optional<int64_t> parse(Attribute value) const {
    auto number = dyn_cast_or_null<IntegerAttr>(value);
    bool fits = number && number.getType().isSignlessInteger(64) && number.getInt() >= least &&
                number.getInt() <= most;
    return fits ? std::optional(number.getInt()) : std::nullopt;
  }
};

constexpr Capability capabilities[] = {
    {"has_workers", &TargetFacts::hasWorkers},
    {"host_reads_memory", &TargetFacts::hostReadsMemory},
    {"fast_scatters", &TargetFacts::fastScatters},
    {"bandwidth_bound", &TargetFacts::bandwidthBound},
    {"slow_denormals", &TargetFacts::slowDenormals},
    {"products_have_epilogues", &TargetFacts::productsHaveEpilogues},
    {"products_convert_on_read", &TargetFacts::productsConvertOnRead},
    {"products_add_in_place", &TargetFacts::productsAddInPlace},
    {"filter_outputs_innermost", &TargetFacts::filterOutputsInnermost},
    {"takes_products", &TargetFacts::takesProducts},
    {"takes_convolutions", &TargetFacts::takesConvolutions},
    {"takes_attention", &TargetFacts::takesAttention},
    {"takes_segment_sums", &TargetFacts::takesSegmentSums},
    {"attends_in_bfloat16", &TargetFacts::attendsInBfloat16}};

constexpr Size sizes[] = {{"widest_head", &TargetFacts::widestHead, 0},
                          {"cache_line_bytes", &TargetFacts::cacheLineBytes},
                          {"cache_bytes", &TargetFacts::cacheBytes},
                          {"piece_bytes", &TargetFacts::pieceBytes},
                          {"logit_piece_bytes", &TargetFacts::logitPieceBytes},
                          {"uncached_row_length", &TargetFacts::uncachedRowLength, 0},
                          {"row_alignment_bytes", &TargetFacts::rowAlignmentBytes},
                          {"resident_blocks", &TargetFacts::residentBlocks, 0}};

/// Null if there is none of this name.
template <typename Fact, size_t count>
const Fact *find(const Fact (&facts)[count], StringRef name) {
  const Fact *found = llvm::find_if(facts, [&](const Fact &fact) { return fact.name == name; });
  return found == std::end(facts) ? nullptr : found;
}

LogicalResult verifyFact(Location location, StringRef name, Attribute value) {
  auto refuse = [&] { return emitError(location) << attributeName << ": '" << name << "' "; };
  if (const Capability *capability = find(capabilities, name))
    return capability->parse(value) ? success() : refuse() << "must be true or false";
  if (const Size *size = find(sizes, name))
    return size->parse(value)
               ? success()
               : refuse() << "must be an i64 from " << size->least << " to " << Size::most;
  SmallVector<StringRef> names;
  llvm::append_range(names, llvm::map_range(capabilities, std::mem_fn(&Capability::name)));
  llvm::append_range(names, llvm::map_range(sizes, std::mem_fn(&Size::name)));
  return refuse() << "is not one of " << llvm::join(names, ", ");
}

} // namespace

TargetFacts targetOf(Operation *op) {
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  TargetFacts facts;
  auto given = module->getAttrOfType<DictionaryAttr>(attributeName);
  if (!given)
    return facts;
  auto read = [&](const auto &fact) {
    facts.*fact.member = fact.parse(given.get(fact.name)).value_or(facts.*fact.member);
  };
  llvm::for_each(capabilities, read);
  llvm::for_each(sizes, read);
  return facts;
}

void setTarget(ModuleOp module, const TargetFacts &facts) {
  Builder b(module);
  NamedAttrList all;
  for (const Capability &capability : capabilities)
    all.append(capability.name, b.getBoolAttr(facts.*capability.member));
  for (const Size &size : sizes)
    all.append(size.name, b.getI64IntegerAttr(facts.*size.member));
  module->setAttr(attributeName, all.getDictionary(b.getContext()));
}

LogicalResult verifyTarget(ModuleOp module) {
  if (!module->hasAttr(attributeName))
    return success();
  auto given = module->getAttrOfType<DictionaryAttr>(attributeName);
  if (!given)
    return emitError(module.getLoc()) << attributeName << " must be a dictionary of facts";
  return success(llvm::all_of(given, [&](NamedAttribute fact) {
    return succeeded(verifyFact(module.getLoc(), fact.getName(), fact.getValue()));
  }));
}

} // namespace gradc::graph
