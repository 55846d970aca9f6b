#include "tools/folder/Depfile.h"
#include "tools/gradc/Answer.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Toolchain.h"
#include "tools/report/Summary.h"
#include "train/files/Destinations.h"

#include <algorithm>
#include <cstring>
#include <iostream>

namespace gradc::cli {
namespace {

Flag jsonFlag() { return {"json", "", "Print the folder, the warnings and any error as JSON"}; }

struct Depfile {
  std::string path;
  /// What the flags read, beside the files that the compiler does.
  std::vector<std::string> sources;
};

void compileInto(const std::string &folder, const std::string &model, const CompileOptions &options,
                 const std::optional<Depfile> &depfile, Answer &answer) {
  const std::string stem = std::filesystem::path(folder) / options.name;
  if (depfile) {
    Destinations destinations;
    destinations.read({model});
    destinations.read(depfile->sources);
    destinations.readCompiled(stem);
    destinations.add(depfile->path, FileKind::Depfile);
  }
  const Notes warn{std::bind_front(&Answer::warn, &answer)};
  CompileReport report = compile(model, folder, options);
  std::ranges::for_each(report.warnings, warn.deliver);
  if (!answer.isJson)
    noteKernels(report);
  if (depfile) {
    std::ranges::copy(depfile->sources, std::back_inserter(report.sources));
    writeDepfile(depfile->path, stem + ".o", report.sources, warn);
  }
  if (!answer.isJson)
    note(describeParameters(CompiledFolder(folder, options.name)));
  answer.finish(folder);
}

void printFolder(const std::optional<std::string> &folder, const Answer &answer) {
  if (folder && !answer.isJson)
    print(*folder);
  answer.finish(folder);
}

void runCompile(const Arguments &arguments) {
  // In the order of Stage.
  const auto stage = arguments.choice("emit", {"graph", "kernels", "plan", "llvm", "asm", "ptx"});
  const auto key = arguments.text("cache-key");
  const std::string folder = stage || key ? "" : arguments.required("o");
  for (const auto &[first, second] : {std::pair("--emit", "depfile"),
                                      {"--emit", "json"},
                                      {"--emit", "cache-key"},
                                      {"-o", "cache-key"},
                                      {"--depfile", "cache-key"}})
    if (arguments.has(first + std::strspn(first, "-")) && arguments.has(second))
      throw UsageError("give ", first, " or --", second, ", not both");
  const auto depfile = arguments.last(
      "depfile", [&](const std::string &path) { return Depfile{path, arguments.all("const")}; });
  const CompileOptions options = compileOptions(arguments);
  requireCompiler();

  Answer answer(arguments.has("json"));
  if (stage) {
    emit(arguments.operand, options, static_cast<Stage>(*stage), std::cout);
  } else if (key) {
    const Compilation compilation(arguments.operand, options, CacheKey{*key});
    for (const std::string &warning : compilation.report.warnings)
      answer.warn(warning);
    printFolder(compilation.path(), answer);
  } else {
    compileInto(folder, arguments.operand, options, depfile, answer);
  }
}

void runCached(const Arguments &arguments) {
  requireCompiler(); // A folder holds only for the compiler that made it.
  Answer answer(arguments.has("json"));
  printFolder(findCached({arguments.operand}, arguments.text("name").value_or("model"),
                         {std::bind_front(&Answer::warn, &answer)}),
              answer);
}

} // namespace

Command compileCommand() {
  const FlagGroup own{
      "",
      {{"o", "DIR", "The folder to write"},
       {"name", "NAME", "The stem of the files and the prefix of the symbol (default: model)"},
       {"depfile", "FILE", "Write a rule for Make or Ninja with every file that was read"},
       {"cache-key", "KEY",
        "In place of -o: compile into the cache, where 'gradc cached' finds it"},
       jsonFlag(),
       {"emit", "STAGE", "Print graph, kernels, plan, llvm, asm or ptx, and write nothing"}}};
  return {"compile",
          "MODEL.onnx -o DIR",
          "Compile a model into an object file, a header and its initial weights",
          "gradc compile net.onnx -o net --loss cross-entropy --dim batch=1..64",
          {own, importFlags(), lossFlags(), targetFlags()},
          runCompile,
          true};
}

Command cachedCommand() {
  return {"cached",
          "KEY",
          "Print the folder that 'compile --cache-key' made, if it is still there",
          "gradc cached net-v3",
          {{"", {{"name", "NAME", "As it was compiled (default: model)"}, jsonFlag()}}},
          runCached,
          true};
}

} // namespace gradc::cli
