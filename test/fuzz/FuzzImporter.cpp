// Any bytes must be refused with gradc::Error, or import to a module that verifies. A small module
// is then interpreted, which shows any access that the requirements leave out of bounds.
#include "compiler/import/translate/Dimensions.h"
#include "interpreter/Interpreter.h"

#include <mlir/IR/Verifier.h>
#include <onnx/onnx_pb.h>

#include <random>

using namespace gradc;

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

/// The shared MLIR and protobuf libraries are not instrumented, so their containers cannot be.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace {

constexpr int64_t largestDimension = 6;

bool isSmall(mlir::ModuleOp module) {
  constexpr int64_t limit = 512;
  bool small = true;
  module.walk([&](mlir::Operation *op) {
    for (mlir::Value result : op->getResults())
      small &= graph::maxElements(graph::shapeOf(result)) <= limit &&
               llvm::all_of(graph::shapeOf(result), [](auto &dim) { return dim.upper() <= limit; });
    if (auto loop = mlir::dyn_cast<graph::LoopOp>(op))
      small &= loop.getTripCount()[0].upper() <= largestDimension;
    if (auto pool = mlir::dyn_cast<graph::WindowReduceOp>(op))
      small &= llvm::all_of(pool.getWindow(), [](int64_t taps) { return taps <= 8; });
  });
  return small;
}

void interpret(mlir::ModuleOp module, interpreter::Call call) {
  module.walk([&](graph::ReadOp read) {
    interpreter::Extents extents = interpreter::extentsOf(read.getType(), call.dimensions);
    call.slots[{read.getSlot(), read.getName().str()}] = {graph::elementOf(read.getType()),
                                                          extents};
  });
  try {
    interpreter::run(*module.getOps<graph::EntryOp>().begin(), call);
  } catch (const interpreter::CheckFailure &) { // NOLINT(bugprone-empty-catch)
    // The program refuses these dimensions or inputs, as it may.
  }
}

/// Changes one field of a model. Most changes to its bytes would only break the protobuf.
class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  void mutate(onnx::ModelProto &model) {
    if (below(16) == 0 && model.opset_import_size() > 0)
      one(*model.mutable_opset_import()).set_version(below(31));
    else
      mutate(*model.mutable_graph());
  }

  int64_t below(int64_t count) { return static_cast<int64_t>(random() % count); }

private:
  template <typename Item>
  Item &one(google::protobuf::RepeatedPtrField<Item> &items) {
    return items.empty() ? *items.Add() : items[static_cast<int>(below(items.size()))];
  }

  int64_t number() {
    static constexpr int64_t edges[] = {INT64_MIN, INT64_MAX,        INT32_MAX, -INT32_MAX,
                                        1 << 20,   int64_t{1} << 39, 33,        -33};
    return below(4) == 0 ? edges[below(std::size(edges))] : below(10) - 3;
  }

  void mutate(google::protobuf::RepeatedField<int64_t> &numbers) {
    if (numbers.empty() || below(5) == 0)
      numbers.Add(number());
    else if (below(5) == 0)
      numbers.RemoveLast();
    else
      numbers[static_cast<int>(below(numbers.size()))] = number();
  }

  void mutate(onnx::TensorProto &tensor) {
    mutate(*tensor.mutable_int64_data());
    if (tensor.dims_size() == 1 && tensor.data_type() == onnx::TensorProto::INT64)
      tensor.set_dims(0, tensor.int64_data_size());
  }

  void mutate(onnx::AttributeProto &attribute) {
    if (attribute.has_g())
      mutate(*attribute.mutable_g());
    else if (attribute.has_t())
      mutate(*attribute.mutable_t());
    else if (attribute.has_i())
      attribute.set_i(number());
    else if (attribute.has_f())
      attribute.set_f(static_cast<float>(number()) / static_cast<float>(number()));
    else
      mutate(*attribute.mutable_ints());
  }

  void mutate(onnx::TypeProto_Tensor &type) {
    auto &axes = *type.mutable_shape()->mutable_dim();
    if (int64_t choice = below(8); choice == 0)
      type.set_elem_type(static_cast<int32_t>(below(18)));
    else if (choice == 1 && !axes.empty())
      axes.RemoveLast();
    else if (choice < 5)
      one(axes).set_dim_param(below(2) == 0 ? "n" : "m");
    else
      (choice == 5 ? *axes.Add() : one(axes)).set_dim_value(number());
  }

  void mutate(onnx::GraphProto &graph) {
    onnx::NodeProto &node = one(*graph.mutable_node());
    int64_t choice = below(12);
    if (choice < 3 && node.attribute_size() > 0)
      mutate(one(*node.mutable_attribute()));
    else if (choice < 6 && graph.initializer_size() > 0)
      mutate(one(*graph.mutable_initializer()));
    else if (choice == 6)
      (below(2) == 0 ? *node.add_input() : one(*node.mutable_input())) =
          below(4) == 0 ? "" : one(*graph.mutable_input()).name();
    else if (choice == 7 && !lastOp.empty())
      node.set_op_type(lastOp);
    else if (choice == 8 && lastAttribute.has_name())
      *node.add_attribute() = lastAttribute;
    else
      mutate(*one(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    lastOp = node.op_type();
    if (node.attribute_size() > 0 && below(2) == 0)
      lastAttribute = one(*node.mutable_attribute());
  }

  std::mt19937 random;
  // These carry parts of one model over to the next.
  static inline std::string lastOp;
  static inline onnx::AttributeProto lastAttribute;
};

} // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  Mutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(4) != 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    mutator.mutate(model);
    if (model.SerializeToArray(data, static_cast<int>(maxSize)))
      return model.ByteSizeLong();
  }
  return LLVMFuzzerMutate(data, size, maxSize);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  llvm::ArrayRef bytes(reinterpret_cast<const std::byte *>(data), size);
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  ImportOptions options;
  ImportedModel imported;
  try {
    for (const std::string &name :
         importer::Dimensions(importer::readModel(bytes), options).unbound())
      options.dimensions.push_back({name, DimensionRange{0, largestDimension}});
    imported = importModel(bytes, options, context);
  } catch (const Error &) {
    return 0;
  }
  if (mlir::failed(mlir::verify(*imported.module)))
    std::abort();
  if (isSmall(*imported.module)) {
    interpreter::Call call;
    std::mt19937 random(size);
    for (const DimensionBinding &binding : options.dimensions)
      call.dimensions[binding.name] = static_cast<int64_t>(random() % (largestDimension + 1));
    interpret(*imported.module, call);
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
