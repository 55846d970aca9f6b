// Prints and parses dimension expressions.
#include "dialects/graph/Types.h"

using namespace mlir;

namespace gradc::graph {
namespace {

using Kind = DimAtom::Kind;

void printDim(AsmPrinter &printer, const Dim &dim);

void printAtom(AsmPrinter &printer, const DimAtom &atom) {
  if (atom.kind == Kind::Symbol) {
    printer << (atom.isComputed() ? "?" : "");
    printer.printKeywordOrString(StringRef(atom.name).drop_front(atom.isComputed() ? 1 : 0));
    printer << "[" << atom.lower << ", " << atom.upper << "]";
    return;
  }
  printer << functionName(atom.kind) << "(";
  printDim(printer, atom.lhs);
  printer << ", ";
  printDim(printer, atom.rhs);
  printer << ")";
}

void printDim(AsmPrinter &printer, const Dim &dim) {
  StringRef plus;
  for (const DimTerm &term : dim.terms()) {
    printer << std::exchange(plus, " + ");
    if (term.coefficient != 1)
      printer << term.coefficient << " * ";
    llvm::interleave(
        term.factors, printer, [&](const auto &atom) { printAtom(printer, *atom); }, " * ");
  }
  if (dim.isStatic() || dim.constant() != 0)
    printer << plus << dim.constant();
}

void printList(AsmPrinter &printer, ShapeRef dims) {
  llvm::interleaveComma(dims, printer, [&](const Dim &dim) { printDim(printer, dim); });
}

ParseResult parseDim(AsmParser &parser, Dim &dim);

/// Arithmetic may throw, and that must not unwind through the parser.
ParseResult compute(AsmParser &parser, Dim &dim, function_ref<Dim()> value) {
  try {
    dim = value();
    return success();
  } catch (const Error &error) {
    return parser.emitError(parser.getCurrentLocation(), error.what());
  }
}

ParseResult parseFactor(AsmParser &parser, Dim &dim) {
  int64_t lower = 0;
  int64_t upper = 0;
  if (OptionalParseResult number = parser.parseOptionalInteger(lower); number.has_value()) {
    dim = lower;
    return *number;
  }
  std::string name;
  auto *make = succeeded(parser.parseOptionalQuestion()) ? Dim::computed : Dim::symbol;
  if (parser.parseKeywordOrString(&name))
    return failure();
  if (succeeded(parser.parseOptionalLSquare()))
    return failure(parser.parseInteger(lower) || parser.parseComma() ||
                   parser.parseInteger(upper) || parser.parseRSquare() ||
                   compute(parser, dim, [&] { return make(name, lower, upper); }));

  Dim lhs;
  Dim rhs;
  if (parser.parseLParen() || parseDim(parser, lhs) || parser.parseComma() ||
      parseDim(parser, rhs) || parser.parseRParen())
    return failure();
  return compute(parser, dim, [&] {
    for (Kind kind : {Kind::FloorDiv, Kind::Mod, Kind::Min, Kind::Max})
      if (name == functionName(kind))
        return apply(kind, lhs, rhs);
    throw Error("unknown function '" + name + "'");
  });
}

ParseResult parseDim(AsmParser &parser, Dim &dim) {
  dim = 0;
  do {
    Dim term = 1;
    do {
      Dim factor;
      if (parseFactor(parser, factor) || compute(parser, term, [&] { return term * factor; }))
        return failure();
    } while (succeeded(parser.parseOptionalStar()));
    if (compute(parser, dim, [&] { return dim + term; }))
      return failure();
  } while (succeeded(parser.parseOptionalPlus()));
  return success();
}

ParseResult parseList(AsmParser &parser, AsmParser::Delimiter delimiter, Shape &dims) {
  return parser.parseCommaSeparatedList(delimiter,
                                        [&] { return parseDim(parser, dims.emplace_back()); });
}

} // namespace

void printDims(AsmPrinter &printer, ShapeRef dims) {
  printer << "[";
  printList(printer, dims);
  printer << "]";
}

void printDims(AsmPrinter &printer, Operation *, DimsAttr dims) {
  printDims(printer, dims.getDims());
}

ParseResult parseDims(AsmParser &parser, Shape &dims) {
  return parseList(parser, AsmParser::Delimiter::Square, dims);
}

ParseResult parseDims(AsmParser &parser, DimsAttr &dims) {
  Shape parsed;
  if (parseDims(parser, parsed))
    return failure();
  dims = DimsAttr::get(parser.getContext(), parsed);
  return success();
}

void DimsAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printList(printer, getDims());
  printer << ">";
}

Attribute DimsAttr::parse(AsmParser &parser, Type) {
  Shape dims;
  if (parseList(parser, AsmParser::Delimiter::LessGreater, dims))
    return {};
  return get(parser.getContext(), dims);
}

} // namespace gradc::graph
