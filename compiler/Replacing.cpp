#include "compiler/Replacing.h"

#include "dialects/Error.h"
#include "support/Digest.h"
#include "support/Safetensors.h"
#include "support/Triple.h"

#include <llvm/Support/MemoryBuffer.h>

namespace fs = std::filesystem;
namespace json = llvm::json;

namespace gradc {
namespace {

/// Nobody edits machine code, so beside its manifest that is the compiler's even when damaged.
constexpr std::array editableExtensions{".h", ".safetensors", ".export"};

/// Empty for what cannot be read.
std::string digestOf(const fs::path &path) try {
  const rt::Source source(path);
  rt::Digest digest;
  source.stream(source.bytes(), [&](rt::Bytes piece) { digest.add(piece); });
  return std::to_string(digest.value());
} catch (const rt::Failure &) {
  return "";
}

std::optional<json::Object> readManifest(const fs::path &path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored))
    return std::nullopt;
  auto text = llvm::MemoryBuffer::getFile(path.string());
  // Another program's file may be nested deeply enough to overflow the parser's stack.
  if (!text || !(*text)->getBuffer().contains("\"gradc-compiled\""))
    return std::nullopt;
  std::optional<json::Value> value = llvm::expectedToOptional(json::parse((*text)->getBuffer()));
  json::Object *manifest = value ? value->getAsObject() : nullptr;
  if (!manifest || manifest->getString("format") != "gradc-compiled")
    return std::nullopt;
  return std::move(*manifest);
}

/// The weights of a compiler that recorded no digests have no metadata but that of adapters.
bool areInitialWeights(const fs::path &path) try {
  const rt::Metadata metadata = rt::Safetensors(rt::Source(path)).metadata;
  return metadata.empty() ||
         (metadata.contains("property/float/lora.alpha") && !metadata.contains("checksum"));
} catch (const rt::Failure &) {
  return false;
}

bool isListedIn(const json::Object &manifest, const fs::path &path) {
  const std::string extension = path.extension();
  if (extension == ".so")
    return rt::hasSharedLibrary(manifest.getString("triple").value_or("linux"));
  if (!llvm::is_contained(editableExtensions, extension))
    return true;
  if (const json::Object *digests = manifest.getObject("digests"))
    return digests->getString(path.filename().string()) == digestOf(path);
  return extension != ".safetensors" || areInitialWeights(path);
}

} // namespace

json::Object digestsOf(const fs::path &folder, const std::string &name) {
  json::Object digests;
  for (const char *extension : editableExtensions)
    digests[name + extension] = digestOf(folder / (name + extension));
  return digests;
}

bool holdsSharedLibrary(const fs::path &folder, const std::string &name) {
  const std::optional<json::Object> manifest = readManifest(folder / (name + ".json"));
  return manifest && isListedIn(*manifest, folder / (name + ".so"));
}

void requireReplaceable(const fs::path &folder, const fs::path &staging, const std::string &name,
                        llvm::ArrayRef<fs::path> sources) {
  const std::optional<json::Object> manifest = readManifest(folder / (name + ".json"));
  std::error_code ignored;
  for (const fs::directory_entry &staged : fs::directory_iterator(staging)) {
    const fs::path path = folder / staged.path().filename();
    if (!fs::exists(fs::symlink_status(path, ignored)) || fs::is_directory(path, ignored))
      continue;
    const auto refuse = [&](const std::string &reason) {
      throw Error("compiling would replace '" + path.string() + "', which " + reason +
                  ": move that file, or choose another folder with -o or another name with --name");
    };
    if (llvm::any_of(sources,
                     [&](const fs::path &source) { return fs::equivalent(source, path, ignored); }))
      refuse("the model is read from");
    if (!(manifest && isListedIn(*manifest, path)) && digestOf(path) != digestOf(staged.path()))
      refuse(manifest ? "has changed since the compiler wrote it" : "the compiler did not write");
  }
}

} // namespace gradc
