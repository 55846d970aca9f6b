#include "tools/folder/Fingerprint.h"

#include "runtime/platform/Files.h"

#include <fstream>
#include <sched.h>
#include <unistd.h>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;
using rt::concat;

int64_t usableProcessors() {
  cpu_set_t processors;
  return sched_getaffinity(0, sizeof(processors), &processors) == 0 ? CPU_COUNT(&processors) : 0;
}

/// The model and any loss files.
std::vector<std::string> namedModels(const std::string &model, const CompileOptions &options) {
  constexpr std::string_view extension = ".onnx";
  std::vector<std::string> paths{model};
  for (const std::string &loss : options.training.losses)
    if (const size_t at = loss.rfind(extension); at != std::string::npos)
      paths.push_back(loss.substr(0, at + extension.size()));
  std::erase_if(paths, [](const std::string &path) { return !fs::exists(path); });
  return paths;
}

/// Structures are taken apart by bindings, so that a new option does not build until it is here.
struct OptionHasher {
  void addAll(const auto &...values) { (add(values), ...); }

  void add(const std::string &text) { hash.add(text); }
  void add(const std::vector<std::byte> &bytes) { hash.add(concat(bytes.size())).add(bytes); }
  template <typename T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void add(T value) {
    hash.add(std::as_bytes(std::span(&value, 1)));
  }
  template <typename T>
  void add(const std::vector<T> &values) {
    add(values.size());
    for (const T &value : values)
      add(value);
  }
  template <typename T>
  void add(const std::optional<T> &value) {
    add(value.has_value());
    if (value)
      add(*value);
  }
  template <typename A, typename B>
  void add(const std::pair<A, B> &pair) {
    addAll(pair.first, pair.second);
  }
  template <typename... Types>
  void add(const std::variant<Types...> &value) {
    std::visit([&](const auto &held) { addAll(value.index(), held); }, value);
  }

  void add(const DimensionRange &range) {
    const auto &[min, max] = range;
    addAll(min, max);
  }
  void add(const DimensionBinding &binding) {
    const auto &[name, value] = binding;
    addAll(name, value);
  }
  void add(const InputShape &shape) {
    const auto &[input, axes] = shape;
    addAll(input, axes);
  }
  void add(const ConstantInput &constant) {
    const auto &[name, typeCode, typeBits, shape, data] = constant;
    addAll(name, typeCode, typeBits, shape, data);
  }
  void add(const HeadOptions &head) {
    const auto &[pooling, classes] = head;
    addAll(pooling, classes);
  }
  void add(const LoraOptions &lora) {
    const auto &[patterns, rank, alpha] = lora;
    addAll(patterns, rank, alpha);
  }
  void add(const ImportOptions &options) {
    const auto &[dimensions, shapes, batch, sampleAxes, roles, constants, ties, untie, train,
                 freeze, noDecay, inputGradients, maxIterations, partition, cuts, batchNorm,
                 dropout, unbiasedRunningVariance, isLoss, classes, head, combiningOutputs,
                 standardizeInputs, standardizeOutput, standardizedOutputs, emptyInputs,
                 derivePositions, lora, quantizedBits] = options;
    addAll(dimensions, shapes, batch, sampleAxes, roles, constants, ties, untie, train, freeze,
           noDecay, inputGradients, maxIterations, partition, cuts, batchNorm, dropout,
           unbiasedRunningVariance, isLoss, classes, head, combiningOutputs, standardizeInputs,
           standardizeOutput, standardizedOutputs, emptyInputs, derivePositions, lora,
           quantizedBits);
  }
  void add(const TargetOptions &options) {
    const auto &[cpu, triple, cuda, cudaArchitecture] = options;
    addAll(cpu, triple, cuda, cudaArchitecture);
  }
  void add(const TrainingOptions &options) {
    const auto &[losses, lossOptions, optimizer, forwardOnly, sparseEmbeddings, workspace, memory,
                 threads] = options;
    addAll(losses, lossOptions, optimizer, forwardOnly, sparseEmbeddings, workspace, memory);
    if (workspace || memory)
      add(threads != 0 ? threads : usableProcessors());
  }
  void add(const CompileOptions &options) {
    const auto &[name, importing, training, target, bfloat16, disabledPasses] = options;
    addAll(name, importing, training, target, bfloat16, disabledPasses);
  }

  rt::Hash &hash;
};

} // namespace

void addContents(rt::Hash &hash, const std::string &path) {
  const rt::Source source(path);
  source.stream(source.bytes(), [&](rt::Bytes piece) { hash.add(piece); });
  hash.add(concat(source.bytes().size()));
}

void addStamp(rt::Hash &hash, const fs::path &path) {
  hash.add(concat(fs::file_size(path), " ", fs::last_write_time(path).time_since_epoch().count()));
}

rt::Hash hashToolchain() {
  rt::Hash hash;
  addStamp(hash, "/proc/self/exe");
  // Machines that share a home folder may differ in their processors.
  std::ifstream processor("/proc/cpuinfo");
  for (std::string line; std::getline(processor, line) && !line.empty();)
    for (const char *field : {"model", "flags", "cache size", "Features", "CPU part"})
      hash.add(line.starts_with(field) ? line : "");
  hash.add(concat(sysconf(_SC_NPROCESSORS_ONLN)));
  return hash;
}

rt::Hash hashRequest(const std::string &model, const CompileOptions &options) {
  rt::Hash hash = hashToolchain();
  // External data is found from where a file is, and from where its link leads.
  for (const std::string &path : namedModels(model, options))
    hash.add(fs::absolute(path).lexically_normal().string()).add(fs::canonical(path).string());
  OptionHasher{hash}.add(options);
  return hash;
}

} // namespace gradc::tools
