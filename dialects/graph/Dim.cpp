#include "dialects/graph/Dim.h"

#include "dialects/Error.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>

#include <compare>
#include <map>
#include <numeric>

namespace gradc::graph {
namespace {

using Kind = DimAtom::Kind;
using Factors = decltype(DimTerm::factors);
using Terms = llvm::SmallVector<DimTerm, 2>;

/// Bounds the work that a hostile model can cause through shape arithmetic.
constexpr int64_t maxExpressionSize = 2048;
constexpr size_t maxDegree = 10;

[[noreturn]] void tooLarge() {
  throw Error("a size does not fit in 64 bits; use smaller dimensions or narrower ranges");
}

int64_t checkedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (llvm::AddOverflow(a, b, sum))
    tooLarge();
  return sum;
}

int64_t checkedMul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (llvm::MulOverflow(a, b, result))
    tooLarge();
  return result;
}

int64_t floorQuotient(int64_t a, int64_t b) {
  return b == -1 ? checkedMul(a, -1) : llvm::divideFloorSigned(a, b == 0 ? 1 : b);
}

std::strong_ordering compare(const Dim &a, const Dim &b);

std::strong_ordering compare(const DimAtom &a, const DimAtom &b) {
  if (&a == &b)
    return std::strong_ordering::equal;
  if (a.kind != b.kind)
    return a.kind <=> b.kind;
  if (a.kind == Kind::Symbol)
    return std::tie(a.name, a.lower, a.upper) <=> std::tie(b.name, b.lower, b.upper);
  auto order = compare(a.lhs, b.lhs);
  return order != 0 ? order : compare(a.rhs, b.rhs);
}

/// Graded lexicographic order, highest degree first, as long division needs.
std::strong_ordering compare(const Factors &a, const Factors &b) {
  if (a.size() != b.size())
    return b.size() <=> a.size();
  for (auto [x, y] : llvm::zip(a, b))
    if (auto order = compare(*x, *y); order != 0)
      return order;
  return std::strong_ordering::equal;
}

std::strong_ordering compare(const Dim &a, const Dim &b) {
  if (a.terms().size() != b.terms().size())
    return a.terms().size() <=> b.terms().size();
  for (auto [x, y] : llvm::zip(a.terms(), b.terms())) {
    if (auto order = compare(x.factors, y.factors); order != 0)
      return order;
    if (x.coefficient != y.coefficient)
      return x.coefficient <=> y.coefficient;
  }
  return a.constant() <=> b.constant();
}

struct FactorOrder {
  bool operator()(const Factors &a, const Factors &b) const { return compare(a, b) < 0; }
};

/// Rewrites each atom as its lower bound plus a non-negative rest before taking intervals, which
/// keeps the bounds of products such as (h - 2)(w - 2) exact.
std::pair<int64_t, int64_t> boundsOf(llvm::ArrayRef<DimTerm> terms, int64_t constant) {
  std::map<Factors, int64_t, FactorOrder> shifted;
  for (const DimTerm &term : terms) {
    for (unsigned kept = 0; kept < 1U << term.factors.size(); ++kept) {
      Factors rest;
      int64_t coefficient = term.coefficient;
      for (auto [i, atom] : llvm::enumerate(term.factors)) {
        if (kept >> i & 1)
          rest.push_back(atom);
        else
          coefficient = checkedMul(coefficient, atom->lower);
      }
      int64_t &sum = rest.empty() ? constant : shifted[rest];
      sum = checkedAdd(sum, coefficient);
    }
  }
  int64_t lower = constant;
  int64_t upper = constant;
  for (const auto &[rest, coefficient] : shifted) {
    int64_t span = coefficient;
    for (const auto &atom : rest)
      span = checkedMul(span, checkedAdd(atom->upper, checkedMul(atom->lower, -1)));
    int64_t &bound = span < 0 ? lower : upper;
    bound = checkedAdd(bound, span);
  }
  return {lower, upper};
}

/// The terms with the constant as a last one that has no factors.
Terms allTerms(const Dim &dim) {
  Terms terms(dim.terms());
  if (dim.constant() != 0)
    terms.push_back({dim.constant(), {}});
  return terms;
}

} // namespace

struct Dim::Polynomial {
  Terms terms;
  int64_t lower, upper;
  int64_t size;
  llvm::hash_code hash;
};

/// The only code that builds a Dim from its parts.
struct DimAlgebra {
  static int64_t size(const Dim &dim) { return dim.polynomial ? dim.polynomial->size : 1; }

  static Dim sum(Terms terms) {
    llvm::stable_sort(terms, [](const DimTerm &a, const DimTerm &b) {
      return compare(a.factors, b.factors) < 0;
    });
    Dim result;
    Terms merged;
    for (DimTerm &term : terms) {
      if (term.factors.empty())
        result.offset = checkedAdd(result.offset, term.coefficient);
      else if (!merged.empty() && compare(merged.back().factors, term.factors) == 0)
        merged.back().coefficient = checkedAdd(merged.back().coefficient, term.coefficient);
      else
        merged.push_back(std::move(term));
    }
    llvm::erase_if(merged, [](const DimTerm &term) { return term.coefficient == 0; });
    if (merged.empty())
      return result;

    int64_t total = 0;
    llvm::hash_code hash(0);
    for (const DimTerm &term : merged) {
      hash = llvm::hash_combine(hash, term.coefficient);
      for (const auto &atom : term.factors) {
        total += size(atom->lhs) + size(atom->rhs);
        hash = llvm::hash_combine(hash, atom->kind, atom->name, atom->lhs, atom->rhs);
      }
      if (total > maxExpressionSize || term.factors.size() > maxDegree)
        throw Error("a shape expression is too complex; fix some dimensions with --dim NAME=N");
    }
    auto [lower, upper] = boundsOf(merged, result.offset);
    result.polynomial = std::make_shared<Dim::Polynomial>(
        Dim::Polynomial{std::move(merged), lower, upper, total, hash});
    return result;
  }

  static Dim atom(DimAtom atom) {
    if (atom.lower == atom.upper)
      return atom.lower;
    return sum({{1, {std::make_shared<const DimAtom>(std::move(atom))}}});
  }
};

Dim Dim::symbol(llvm::StringRef name, int64_t min, int64_t max) {
  if (min > max)
    throw Error("the range of dimension '" + name.str() + "' is empty");
  if (name.starts_with(DimAtom::computedMark))
    throw Error("the name of a dimension starts with a control character; rename it with --shape");
  return DimAlgebra::atom({Kind::Symbol, name.str(), 0, 0, min, max});
}

Dim Dim::computed(llvm::StringRef name, int64_t min, int64_t max) {
  return DimAlgebra::atom(
      {Kind::Symbol, DimAtom::computedMark + name.str(), 0, 0, min, std::max(min, max)});
}

bool Dim::isComputed() const {
  bool found = false;
  forEachSymbol([&](const DimAtom &symbol) { found |= symbol.isComputed(); });
  return found;
}

std::optional<int64_t> Dim::asStatic() const {
  return isStatic() ? std::optional(offset) : std::nullopt;
}

const DimAtom *Dim::asSymbol() const {
  if (offset != 0 || terms().size() != 1)
    return nullptr;
  const DimTerm &term = terms().front();
  bool plain = term.coefficient == 1 && term.factors.size() == 1;
  return plain && term.factors[0]->kind == Kind::Symbol ? term.factors[0].get() : nullptr;
}

int64_t Dim::lower() const { return polynomial ? polynomial->lower : offset; }
int64_t Dim::upper() const { return polynomial ? polynomial->upper : offset; }

llvm::ArrayRef<DimTerm> Dim::terms() const {
  return polynomial ? llvm::ArrayRef(polynomial->terms) : llvm::ArrayRef<DimTerm>();
}

Dim Dim::substitute(llvm::function_ref<Dim(const DimAtom &)> valueOf) const {
  Dim result = offset;
  for (const DimTerm &term : terms()) {
    Dim value = term.coefficient;
    for (const auto &atom : term.factors) {
      if (atom->kind == Kind::Symbol) {
        value *= valueOf(*atom);
        continue;
      }
      Dim rhs = atom->rhs.substitute(valueOf);
      bool divides = atom->kind == Kind::FloorDiv || atom->kind == Kind::Mod;
      value *= apply(atom->kind, atom->lhs.substitute(valueOf), divides && rhs == 0 ? Dim(1) : rhs);
    }
    result += value;
  }
  return result;
}

int64_t Dim::evaluate(llvm::function_ref<int64_t(const DimAtom &)> valueOf) const {
  return substitute([&](const DimAtom &symbol) { return Dim(valueOf(symbol)); }).constant();
}

int64_t Dim::atMaximum() const {
  return evaluate([](const DimAtom &symbol) { return symbol.upper; });
}

void Dim::forEachSymbol(llvm::function_ref<void(const DimAtom &)> visit) const {
  for (const DimTerm &term : terms()) {
    for (const auto &atom : term.factors) {
      if (atom->kind == Kind::Symbol)
        visit(*atom);
      atom->lhs.forEachSymbol(visit);
      atom->rhs.forEachSymbol(visit);
    }
  }
}

llvm::StringRef functionName(DimAtom::Kind kind) {
  static constexpr const char *names[] = {"", "floordiv", "mod", "min", "max"};
  return names[static_cast<int>(kind)];
}

std::string Dim::str() const {
  std::string text;
  for (const DimTerm &term : allTerms(*this)) {
    llvm::SmallVector<std::string> parts;
    uint64_t magnitude = llvm::AbsoluteValue(term.coefficient);
    if (magnitude != 1 || term.factors.empty())
      parts.push_back(std::to_string(magnitude));
    for (const auto &atom : term.factors)
      parts.push_back(atom->kind == Kind::Symbol
                          ? atom->shownName()
                          : functionName(atom->kind).str() + "(" + atom->lhs.str() + ", " +
                                atom->rhs.str() + ")");
    if (term.coefficient < 0)
      text += text.empty() ? "-" : " - ";
    else if (!text.empty())
      text += " + ";
    text += llvm::join(parts, "*");
  }
  return text.empty() ? "0" : text;
}

bool operator==(const Dim &a, const Dim &b) {
  if (a.offset != b.offset || a.isStatic() != b.isStatic())
    return false;
  return a.polynomial == b.polynomial ||
         (a.polynomial->hash == b.polynomial->hash && compare(a, b) == 0);
}

llvm::hash_code hash_value(const Dim &dim) {
  return dim.polynomial ? llvm::hash_combine(dim.offset, dim.polynomial->hash)
                        : llvm::hash_value(dim.offset);
}

Dim operator+(const Dim &a, const Dim &b) {
  if (a.isStatic() && b.isStatic())
    return checkedAdd(a.constant(), b.constant());
  if (a == 0 || b == 0)
    return a == 0 ? b : a;
  Terms terms = allTerms(a);
  terms.append(allTerms(b));
  return DimAlgebra::sum(std::move(terms));
}

Dim operator-(const Dim &a) { return a * -1; }
Dim operator-(const Dim &a, const Dim &b) { return a == b ? Dim(0) : a + -b; }

Dim operator*(const Dim &a, const Dim &b) {
  if (a.isStatic() && b.isStatic())
    return checkedMul(a.constant(), b.constant());
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  Terms terms;
  for (const DimTerm &x : allTerms(a)) {
    for (const DimTerm &y : allTerms(b)) {
      Factors factors = x.factors;
      factors.append(y.factors);
      llvm::stable_sort(factors, [](const auto &p, const auto &q) { return compare(*p, *q) < 0; });
      terms.push_back({checkedMul(x.coefficient, y.coefficient), std::move(factors)});
    }
  }
  return DimAlgebra::sum(std::move(terms));
}

std::optional<Dim> exactDiv(const Dim &a, const Dim &b) {
  if (b == 0)
    return std::nullopt;
  if (b == -1)
    return -a;
  const DimTerm divisor = allTerms(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    DimTerm lead = allTerms(rest).front();
    int64_t multiple = floorQuotient(lead.coefficient, divisor.coefficient);
    if (checkedMul(multiple, divisor.coefficient) != lead.coefficient)
      return std::nullopt;
    lead.coefficient = multiple;
    for (const auto &atom : divisor.factors) {
      auto *match = llvm::find_if(lead.factors, [&](auto &f) { return compare(*f, *atom) == 0; });
      if (match == lead.factors.end())
        return std::nullopt;
      lead.factors.erase(match);
    }
    Dim step = DimAlgebra::sum({lead});
    quotient += step;
    rest = rest - step * b;
  }
  return quotient;
}

namespace {

/// Writes `a` as whole * divisor + rest, moving all that it can into the whole part.
std::pair<Dim, Dim> splitMultiples(const Dim &a, int64_t divisor) {
  Terms whole = {{floorQuotient(a.constant(), divisor), {}}};
  Terms rest = {{llvm::mod(a.constant(), divisor), {}}};
  for (const DimTerm &term : a.terms()) {
    if (term.coefficient % divisor == 0)
      whole.push_back({term.coefficient / divisor, term.factors});
    else
      rest.push_back(term);
  }
  return {DimAlgebra::sum(whole), DimAlgebra::sum(rest)};
}

Dim floorDivByPositive(const Dim &a, int64_t divisor) {
  auto [whole, rest] = splitMultiples(a, divisor);
  if (rest.isStatic())
    return whole;

  int64_t common = divisor;
  for (const DimTerm &term : rest.terms())
    common = std::gcd(common, term.coefficient % divisor);
  if (common > 1)
    return whole + floorDiv(splitMultiples(rest, common).first, divisor / common);

  // Nested divisions collapse, so a stack of strided layers keeps a short expression.
  for (const DimTerm &term : rest.terms()) {
    const DimAtom &inner = *term.factors.front();
    if (term.coefficient == 1 && term.factors.size() == 1 && inner.kind == Kind::FloorDiv &&
        inner.rhs.isStatic()) {
      Dim others = rest - DimAlgebra::sum({term});
      return whole + floorDiv(inner.lhs + others * inner.rhs, inner.rhs * divisor);
    }
  }
  return whole +
         DimAlgebra::atom({Kind::FloorDiv, "", rest, divisor, floorQuotient(rest.lower(), divisor),
                           floorQuotient(rest.upper(), divisor)});
}

void requireKnownSign(const Dim &divisor) {
  if (divisor == 0)
    throw Error("shape arithmetic divides by zero");
  if (divisor.lower() < 0 && divisor.upper() > 0)
    throw Error("shape arithmetic divides by " + divisor.str() +
                ", whose sign is unknown; narrow the ranges with --dim");
}

} // namespace

Dim floorDiv(const Dim &a, const Dim &b) {
  requireKnownSign(b);
  if (b.lower() < 0)
    return floorDiv(-a, -b);
  if (b.isStatic())
    return floorDivByPositive(a, b.constant());
  if (std::optional<Dim> quotient = exactDiv(a, b))
    return *quotient;
  auto [lower, upper] =
      std::minmax({floorQuotient(a.lower(), b.lower()), floorQuotient(a.lower(), b.upper()),
                   floorQuotient(a.upper(), b.lower()), floorQuotient(a.upper(), b.upper())});
  return DimAlgebra::atom({Kind::FloorDiv, "", a, b, lower, upper});
}

Dim ceilDiv(const Dim &a, const Dim &b) {
  return b.lower() > 0 ? floorDiv(a + b - 1, b) : -floorDiv(-a, b);
}

Dim mod(const Dim &a, const Dim &b) {
  requireKnownSign(b);
  if (b.lower() < 0)
    return -mod(-a, -b);
  Dim rest = b.isStatic() ? splitMultiples(a, b.constant()).second : a;
  if (exactDiv(rest, b))
    return 0;
  if (Dim quotient = floorDiv(rest, b); quotient.isStatic() && b.lower() > 0)
    return rest - quotient * b;
  return DimAlgebra::atom({Kind::Mod, "", rest, b, 0, b.upper() - 1});
}

namespace {

Dim extremum(Kind kind, const Dim &a, const Dim &b) {
  bool smaller = kind == Kind::Min;
  // The bounds alone decide first: the difference from a sentinel such as INT64_MIN overflows.
  if (a.upper() <= b.lower() || b.upper() <= a.lower())
    return (a.upper() <= b.lower()) == smaller ? a : b;
  if (provablyAtMost(a, b) || provablyAtMost(b, a))
    return provablyAtMost(a, b) == smaller ? a : b;
  auto pick = [&](int64_t x, int64_t y) { return smaller ? std::min(x, y) : std::max(x, y); };
  bool ordered = compare(a, b) > 0;
  return DimAlgebra::atom({kind, "", ordered ? a : b, ordered ? b : a, pick(a.lower(), b.lower()),
                           pick(a.upper(), b.upper())});
}

} // namespace

Dim min(const Dim &a, const Dim &b) { return extremum(Kind::Min, a, b); }
Dim max(const Dim &a, const Dim &b) { return extremum(Kind::Max, a, b); }

Dim apply(Kind kind, const Dim &a, const Dim &b) {
  if (kind == Kind::FloorDiv)
    return floorDiv(a, b);
  return kind == Kind::Mod ? mod(a, b) : extremum(kind, a, b);
}

Dim product(ShapeRef dims) {
  Dim result = 1;
  for (const Dim &dim : dims)
    result *= dim;
  return result;
}

int64_t maxElements(ShapeRef shape) {
  int64_t count = 1;
  for (const Dim &dim : shape)
    count = checkedMul(count, std::max<int64_t>(dim.upper(), 0));
  return count;
}

std::string toString(ShapeRef shape) {
  return "[" + llvm::join(llvm::map_range(shape, [](const Dim &dim) { return dim.str(); }), ", ") +
         "]";
}

} // namespace gradc::graph
