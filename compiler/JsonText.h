#pragma once

#include <llvm/Support/JSON.h>

namespace gradc {

/// A model's names may be any bytes, and JSON takes only UTF-8.
inline std::string jsonText(llvm::StringRef bytes) {
  return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
}

} // namespace gradc
