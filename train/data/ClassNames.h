// A column of a table that names the class of each sample.
#pragma once

#include "train/data/Table.h"

namespace gradc::data {

/// Whether most cells are words. A few among numbers are mistakes, and not classes.
bool holdsNames(const Table &table, size_t column);

/// The names in byte order. Fails where two may be spellings of one.
std::vector<std::string> learnClasses(const Table &table, size_t column);

/// The place of each cell's name among `classes`.
std::vector<double> numberClasses(const Table &table, size_t column,
                                  std::span<const std::string> classes);

/// A row whose class has no other, where classes usually have many.
std::optional<size_t> rowOfLoneClass(std::span<const double> numbers, size_t classCount);

} // namespace gradc::data
