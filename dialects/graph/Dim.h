#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace gradc::graph {

struct DimAtom;

/// A multiple of a product of atoms.
struct DimTerm {
  int64_t coefficient;
  llvm::SmallVector<std::shared_ptr<const DimAtom>, 2> factors;
};

/// An integer expression over named dimensions, with bounds: an extent, a stride or an offset.
///
/// It is kept as a polynomial in a canonical order, so `==` sees through rearrangement. Dims that
/// compare unequal may still have the same value at run time. Arithmetic throws gradc::Error where
/// a value could leave 64 bits or an expression grows absurdly large.
class Dim {
public:
  Dim(int64_t value = 0) : offset(value) {} // NOLINT(google-explicit-constructor)

  /// A named dimension. It is a plain number if the range holds only one.
  static Dim symbol(llvm::StringRef name, int64_t min, int64_t max);
  /// The same for one that no input has: a graph.bind gives it its value during a call.
  static Dim computed(llvm::StringRef name, int64_t min, int64_t max);

  bool isStatic() const { return !polynomial; }
  std::optional<int64_t> asStatic() const;
  /// Whether it depends on a computed dimension.
  bool isComputed() const;
  /// The atom that this is, if it is just one named dimension.
  const DimAtom *asSymbol() const;

  /// Bounds that hold for every value in range. They may be loose.
  int64_t lower() const;
  int64_t upper() const;

  int64_t constant() const { return offset; }
  llvm::ArrayRef<DimTerm> terms() const;

  /// Replaces each named dimension and simplifies.
  Dim substitute(llvm::function_ref<Dim(const DimAtom &)> valueOf) const;
  int64_t evaluate(llvm::function_ref<int64_t(const DimAtom &)> valueOf) const;
  /// The value when every named dimension is at its maximum.
  int64_t atMaximum() const;
  void forEachSymbol(llvm::function_ref<void(const DimAtom &)> visit) const;

  /// For messages, such as `2*batch + 1`.
  std::string str() const;

  friend bool operator==(const Dim &a, const Dim &b);
  friend llvm::hash_code hash_value(const Dim &dim); // NOLINT(readability-identifier-naming)

private:
  friend struct DimAlgebra;
  struct Polynomial;

  int64_t offset;
  std::shared_ptr<const Polynomial> polynomial;
};

/// A factor that polynomial arithmetic cannot look into.
struct DimAtom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max };
  Kind kind;
  std::string name;
  Dim lhs, rhs;
  int64_t lower, upper;

  /// The names of computed dimensions start with this, and no other does. It is shown as `?`.
  static constexpr char computedMark = '\1';
  bool isComputed() const { return name.starts_with(computedMark); }
  std::string shownName() const { return isComputed() ? "?" + name.substr(1) : name; }
};

/// How an atom other than a symbol is spelled.
llvm::StringRef functionName(DimAtom::Kind kind);

Dim operator+(const Dim &a, const Dim &b);
Dim operator-(const Dim &a, const Dim &b);
Dim operator-(const Dim &a);
Dim operator*(const Dim &a, const Dim &b);
inline Dim &operator+=(Dim &a, const Dim &b) { return a = a + b; }
inline Dim &operator*=(Dim &a, const Dim &b) { return a = a * b; }

/// Division rounds down, and the remainder takes the divisor's sign. A divisor that is 0 only at
/// run time counts as 1.
Dim floorDiv(const Dim &a, const Dim &b);
Dim ceilDiv(const Dim &a, const Dim &b);
Dim mod(const Dim &a, const Dim &b);
Dim min(const Dim &a, const Dim &b);
Dim max(const Dim &a, const Dim &b);
/// The one of those four that `kind` names.
Dim apply(DimAtom::Kind kind, const Dim &a, const Dim &b);

/// The quotient, if `b` divides `a` as a polynomial.
std::optional<Dim> exactDiv(const Dim &a, const Dim &b);

inline bool provablyLess(const Dim &a, const Dim &b) { return (b - a).lower() > 0; }
inline bool provablyAtMost(const Dim &a, const Dim &b) { return (b - a).lower() >= 0; }
inline bool provablyDifferent(const Dim &a, const Dim &b) {
  return provablyLess(a, b) || provablyLess(b, a);
}

using Shape = llvm::SmallVector<Dim, 4>;
using ShapeRef = llvm::ArrayRef<Dim>;

Dim product(ShapeRef dims);
/// An upper bound of the product of extents, tighter than that of the expanded polynomial.
int64_t maxElements(ShapeRef shape);
/// For messages, such as `[batch, 3]`.
std::string toString(ShapeRef shape);

} // namespace gradc::graph
