#include "compiler/import/edits/Quantize.h"

#include "compiler/import/edits/Blocks.h"
#include "compiler/import/edits/ModelEditor.h"
#include "compiler/import/roles/Places.h"
#include "compiler/import/translate/Registry.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// A node that multiplies by a matrix, or looks up its rows.
struct Reader {
  const NodeRecord *node;
  /// What it computes in.
  DataType type;
  /// Whether its sums or its rows run along the matrix's first axis.
  bool isTransposed = false;

  bool isLookup() const { return node->op == "Gather"; }
};

struct Matrix {
  ValueId id;
  RowsOf rows;
  SmallVector<Reader, 1> readers;
  /// The results of the nodes on the way to those. The file may hold one as a tied copy.
  SmallVector<ValueId> views;
};

bool canRound(DataType type) { return isFloat(type) && type != DataType::Float64; }

std::optional<Reader> readerOf(const Use &use, DataType stored) {
  if (use.path.empty() || !canRound(stored) || llvm::any_of(use.path, [](const Port &port) {
        return port.node->inFunction || port.node->output(0) == noValue || !findOp(*port.node);
      }))
    return std::nullopt;
  Reader reader{use.user(), stored};
  for (const Port &port : ArrayRef(use.path).drop_back()) {
    const NodeRecord &view = *port.node;
    if (view.op == "Transpose") {
      const AttributeRecord *order = view.attribute("perm");
      reader.isTransposed ^= !order || order->integers != std::vector<int64_t>{0, 1};
    } else if (view.op == "Cast" && canRound(static_cast<DataType>(view.integer("to")))) {
      reader.type = static_cast<DataType>(view.integer("to"));
    } else if (view.op != "Identity") {
      return std::nullopt;
    }
  }
  const NodeRecord &node = *reader.node;
  if (isLookup(use))
    return node.input(1) != noValue ? std::optional(reader) : std::nullopt;
  if (use.path.back().index != 1 || node.input(0) == noValue ||
      !llvm::is_contained({"MatMul", "Gemm", "FusedMatMul"}, node.op) ||
      llvm::any_of(std::array{"transA", "transBatchA", "transBatchB"},
                   [&](StringRef flag) { return node.integer(flag) != 0; }))
    return std::nullopt;
  reader.isTransposed ^= node.integer("transB") == 0;
  return reader;
}

/// Nothing unless one set of blocks serves every reader, since the floats would otherwise stay too.
std::optional<Matrix> asMatrix(const Model &model, ValueId id, ArrayRef<Use> uses) {
  const ValueRecord &value = model.values[id];
  if (value.data.shape.size() != 2)
    return std::nullopt;
  Matrix matrix{id, {&value, false}};
  for (const Use &use : uses) {
    std::optional<Reader> reader = readerOf(use, value.data.type);
    if (!reader || (!matrix.readers.empty() && reader->isTransposed != matrix.rows.isTransposed))
      return std::nullopt;
    matrix.rows.isTransposed = reader->isTransposed;
    matrix.readers.push_back(*reader);
    for (const Port &port : ArrayRef(use.path).drop_back())
      matrix.views.push_back(port.node->output(0));
  }
  return matrix;
}

bool getsSmaller(const RowsOf &rows, int64_t bits) {
  int64_t blockBytes = blockSize * bits / 8 + sizeof(float);
  return rows.count() > 0 &&
         rows.blocks() * blockBytes < rows.length() * byteWidth(rows.matrix->data.type);
}

std::vector<Matrix> chooseMatrices(Model &model, ParameterPlan &plan, int64_t bits) {
  std::vector<Matrix> chosen;
  std::vector<std::string> left;
  for (const auto &[id, uses] : findUses(model)) {
    const ValueRecord &value = model.values[id];
    // What another flag added, such as an adapter, must keep its name and type even if frozen.
    if (plan.initializers.at(id).trainable || value.role.kind != Role::Parameter ||
        !value.addedBy.empty() || !isFloat(value.data.type) || value.data.shape.size() < 2 ||
        !useIn(uses, [](Place place) { return place == Place::Weight; }))
      continue;
    // What may be a buffer, such as a table of sines, is often needed exactly.
    std::optional<Matrix> matrix = value.role.inDoubt ? std::nullopt : asMatrix(model, id, uses);
    if (matrix && getsSmaller(matrix->rows, bits))
      chosen.push_back(std::move(*matrix));
    else
      left.push_back(value.name);
  }
  if (chosen.empty() && left.empty())
    throw Error("--quantize: the model has no frozen floating-point matrix or table, and weights "
                "that train stay as they are; freeze some with --lora, --train or --freeze");
  if (left.empty())
    return chosen;
  std::string which = quote(left.front());
  if (left.size() > 1)
    which += " and " + std::to_string(left.size() - 1) + " more";
  std::string rule = "it takes only the matrices of linear layers and lookups, where nothing else "
                     "reads them and blocks are smaller";
  if (chosen.empty())
    throw Error("--quantize can store none of the frozen weights (" + which + "): " + rule +
                "; leave out the flag");
  plan.warnings.push_back("--quantize leaves " + which + " in floating point: " + rule);
  return chosen;
}

class Rewriter {
public:
  Rewriter(Model &model, ParameterPlan &plan, int64_t bits)
      : editor(model, "--quantize"), plan(plan), bits(bits) {
    forEachGraph(model.graph, [&](Graph &graph) {
      for (const NodeRecord &node : graph.nodes)
        graphs[&node] = &graph;
    });
  }

  void rewrite(const Matrix &matrix, Blocks blocks) {
    // A table alone has the shape that a lookup takes. A tied one is reshaped for that.
    if (llvm::all_of(matrix.readers, std::mem_fn(&Reader::isLookup)))
      blocks.codes.shape = tableShape(matrix.rows);
    const ValueRecord &weight = *matrix.rows.matrix;
    ValueId codes = hold(weight.name + "_Q" + std::to_string(bits), blocks.codes,
                         {.evidence = "quantized by --quantize",
                          .layout = Layout::Computed,
                          .author = weight.role.author});
    ValueId scales = hold(
        weight.name + "_scales", blocks.scales,
        {.kind = Role::Constant, .evidence = "the scales of a quantized weight", .isHeld = true});
    for (const Reader &reader : matrix.readers) {
      const NodeRecord &node = *reader.node;
      editor.graph = graphs.at(&node);
      editor.interpose(node.output(0), [&] {
        ValueId result = reader.isLookup() ? lookUp(reader, matrix.rows, codes, scales)
                                           : multiply(reader, matrix.rows, codes, scales);
        editor.lastNode().marks.stopsGradient = node.marks.stopsGradient;
        return result;
      });
    }
  }

  /// Drops the float weights, and the nodes that read them.
  void finish(ArrayRef<Matrix> matrices) {
    Model &model = editor.model;
    editor.commit();
    Wiring wiring(model);
    for (const Matrix &matrix : matrices) {
      // A view of it may be an output of a graph.
      if (!wiring.readersOf(matrix.id).empty())
        continue;
      plan.initializers.erase(matrix.id);
      model.values[matrix.id].kind = ValueRecord::Kind::Computed;
      model.values[matrix.id].isReplaced = true;
      for (ValueId view : matrix.views)
        model.values[view].isReplaced = true;
    }
    forEachGraph(model.graph, [&](Graph &graph) {
      std::erase_if(graph.initializers, [&](ValueId id) { return model.values[id].isReplaced; });
    });
  }

private:
  SmallVector<int64_t, 4> tableShape(const RowsOf &rows) const {
    return {rows.count(), rows.blocks() * blockSize * bits / 8};
  }

  ValueId hold(const std::string &name, const StoredTensor &data, const TensorRole &role) {
    ValueId id = editor.addInitializer(name, data, role);
    plan.initializers[id] = {.isHeld = true, .reason = role.evidence};
    return id;
  }

  ValueId add(const Reader &reader, StringLiteral op, ArrayRef<ValueId> inputs,
              std::vector<AttributeRecord> attributes = {}) {
    ValueId result =
        editor.addNode(reader.node->name + "_" + op.str(), op, inputs, std::move(attributes));
    editor.lastNode().name = reader.node->name;
    editor.lastNode().modulePath = reader.node->modulePath;
    return result;
  }

  ValueId addBlockOp(const Reader &reader, StringLiteral op, ArrayRef<ValueId> inputs,
                     std::vector<AttributeRecord> attributes) {
    llvm::append_values(attributes, integerAttribute("bits", bits),
                        integerAttribute("block_size", blockSize));
    ValueId result = add(reader, op, inputs, std::move(attributes));
    editor.lastNode().domain = microsoft;
    editor.lastNode().opset = 1;
    return result;
  }

  /// The new nodes compute in float32, since ONNX Runtime's CPU kernels take no bfloat16 and small
  /// scales lose their precision in float16.
  ValueId castIfHalf(const Reader &reader, ValueId x, DataType to) {
    return reader.type == DataType::Float32
               ? x
               : add(reader, "Cast", x, {integerAttribute("to", static_cast<int>(to))});
  }

  ValueId scaled(const Reader &reader, ValueId x, StringRef attribute) {
    const AttributeRecord *factor = reader.node->attribute(attribute);
    if (!factor || factor->reals == std::vector<float>{1})
      return x;
    if (factor->reals.size() != 1)
      throw Error(reader.node->label() + ": the attribute " + quote(attribute) +
                  " must be a number");
    StoredTensor number = realTensor(reader.type, {}, [&](int64_t) { return factor->reals[0]; });
    return add(reader, "Mul",
               {x, editor.addConstant(reader.node->name + "_" + attribute.str(), number)});
  }

  ValueId multiply(const Reader &reader, const RowsOf &rows, ValueId codes, ValueId scales) {
    const NodeRecord &node = *reader.node;
    ValueId y =
        addBlockOp(reader, "MatMulNBits",
                   {castIfHalf(reader, node.input(0), DataType::Float32), codes, scales},
                   {integerAttribute("K", rows.length()), integerAttribute("N", rows.count())});
    y = scaled(reader, castIfHalf(reader, y, reader.type), "alpha");
    const AttributeRecord *beta = node.attribute("beta");
    if (node.input(2) == noValue || (beta && beta->reals == std::vector<float>{0}))
      return y;
    return add(reader, "Add", {y, scaled(reader, node.input(2), "beta")});
  }

  ValueId lookUp(const Reader &reader, const RowsOf &rows, ValueId codes, ValueId scales) {
    auto integers = [&](const char *what, ArrayRef<int64_t> values) {
      return editor.addIntegers(reader.node->name + "_" + what, values);
    };
    if (editor.model.values[codes].data.shape.size() != 2)
      codes = add(reader, "Reshape", {codes, integers("shape", tableShape(rows))});
    ValueId y =
        addBlockOp(reader, "GatherBlockQuantized", {codes, reader.node->input(1), scales},
                   {integerAttribute("gather_axis", 0), integerAttribute("quantize_axis", 1)});
    // A lookup gives whole bytes, so its rows keep the zeros that fill their last block.
    if (rows.length() % blockSize != 0 && editor.opset() >= 10)
      y = add(reader, "Slice",
              {y, integers("starts", 0), integers("ends", rows.length()), integers("axes", -1)});
    else if (rows.length() % blockSize != 0)
      y = add(reader, "Slice", y,
              {integersAttribute("starts", {0}), integersAttribute("ends", {rows.length()}),
               integersAttribute("axes", {-1})});
    return castIfHalf(reader, y, reader.type);
  }

  ModelEditor editor;
  ParameterPlan &plan;
  int64_t bits;
  std::map<const NodeRecord *, Graph *> graphs;
};

} // namespace

void quantize(Model &model, ParameterPlan &plan, int64_t bits) {
  if (bits == 0)
    return;
  if (bits != 4 && bits != 8)
    throw Error("--quantize takes int8 or int4");
  std::vector<Matrix> matrices = chooseMatrices(model, plan, bits);
  std::vector<Blocks> blocks =
      roundToBlocks(llvm::map_to_vector(matrices, std::mem_fn(&Matrix::rows)), bits);
  Rewriter rewriter(model, plan, bits);
  for (auto [matrix, own] : llvm::zip_equal(matrices, blocks))
    rewriter.rewrite(matrix, own);
  rewriter.finish(matrices);
}

} // namespace gradc::importer
