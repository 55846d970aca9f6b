// The program that makes a model's shared library. SystemLinker.cpp looks for an installed one. The
// wheel's compiler is linked with tools/packaging/OwnLinker.cpp in its place.
#pragma once

#include <string>

namespace gradc {

struct Linker {
  std::string path;
  /// The first word of its command line.
  std::string name;
};

/// Throws gradc::Error if there is none.
Linker findLinker();

} // namespace gradc
