#include "compiler/import/edits/IntegerLayers.h"

using namespace mlir;

namespace gradc::importer {
namespace {

class Exposer {
public:
  Exposer(ModelEditor &editor, const Wiring &wiring, const NodeRecord &node)
      : editor(editor), wiring(wiring), node(node),
        stem(editor.model.values[node.output(0)].name + "/") {}

  /// Its integers are cast, and multiplied by the product of the two scales.
  FloatEnds ofMatMulInteger() {
    const NodeRecord *cast = onlyReader(node, "Cast");
    const NodeRecord *scaling = cast ? onlyReader(*cast, "Mul") : nullptr;
    const NodeRecord *scales =
        scaling ? wiring.producer(scaling->input(scaling->input(0) == cast->output(0)), "Mul")
                : nullptr;
    const NodeRecord *quantizer = wiring.producer(node.input(0));
    ValueId scale = !quantizer                                 ? noValue
                    : quantizer->op == "DynamicQuantizeLinear" ? quantizer->output(1)
                    : quantizer->op == "QuantizeLinear"        ? quantizer->input(1)
                                                               : noValue;
    if (!scales || scale == noValue || !llvm::is_contained(scales->inputs, scale))
      refuse("it must follow a quantisation, and lead only to a Cast and a Mul by the product of "
             "the scales, as quantize_dynamic writes it");
    return {quantizer, scaling->output(0), static_cast<DataType>(cast->integer("to"))};
  }

  FloatEnds ofMatMulIntegerToFloat() {
    const ValueRecord &scale = editor.model.values[required(3)];
    return {dequantizedInput(2, 4), node.output(0),
            scale.isStored() ? scale.data.type : DataType::Float32};
  }

  FloatEnds ofQLinearMatMul() {
    ValueId sums = editor.addNode(stem + "MatMulInteger", "MatMulInteger",
                                  {node.input(0), node.input(3), required(2), required(5)});
    ValueId scales = editor.addNode(stem + "scales", "Mul", {floatScale(1), floatScale(4)});
    return roundedLater(editor.addNode(stem + "Mul", "Mul", {asFloat(sums), scales}), 6);
  }

  FloatEnds ofQGemm() {
    constexpr size_t resultScale = 7;
    if (node.input(resultScale) == noValue)
      return {dequantizedInput(1, 2), node.output(0), DataType::Float32};
    NodeRecord &unrounded = editor.addCopy(node);
    unrounded.inputs.truncate(resultScale);
    return roundedLater(unrounded.output(0), resultScale);
  }

private:
  [[noreturn]] void refuse(const std::string &reason) const {
    throw Error("--lora: " + node.label() + " can have no adapter: " + reason +
                ". Leave it out of the patterns, or adapt the model before it is quantised");
  }

  ValueId required(size_t input) const {
    if (node.input(input) == noValue)
      refuse("its input " + std::to_string(input) + " is missing");
    return node.input(input);
  }

  const NodeRecord *onlyReader(const NodeRecord &of, StringRef op) const {
    const NodeRecord *reader = wiring.onlyReader(of.output(0), op);
    return reader && reader->output(0) != noValue ? reader : nullptr;
  }

  ValueId asFloat(ValueId x) {
    return editor.addNode(stem + "Cast", "Cast", x,
                          {integerAttribute("to", static_cast<int>(DataType::Float32))});
  }

  /// The sums would overflow half precision.
  ValueId floatScale(size_t input) {
    ValueId scale = required(input);
    return editor.model.values[scale].data.type == DataType::Float32 ? scale : asFloat(scale);
  }

  FloatEnds::Input dequantizedInput(size_t scale, size_t zero) {
    if (const NodeRecord *quantizer = wiring.producer(node.input(0), "DynamicQuantizeLinear");
        quantizer && quantizer->output(1) == node.input(scale))
      return quantizer;
    const ValueRecord &stored = editor.model.values[required(scale)];
    if (!stored.isStored() || stored.data.elements() != 1)
      refuse("its input needs one stored scale, or that of a DynamicQuantizeLinear");
    return editor.addNode(stem + "DequantizeLinear", "DequantizeLinear",
                          {node.input(0), floatScale(scale), node.input(zero)});
  }

  /// Replaces the node's result with `floats`, quantised by the input `scale` and the next.
  FloatEnds roundedLater(ValueId floats, size_t scale) {
    FloatEnds::Input input = dequantizedInput(1, 2);
    editor.interpose(node.output(0), [&] {
      return editor.addNode(stem + "QuantizeLinear", "QuantizeLinear",
                            {floats, floatScale(scale), required(scale + 1)});
    });
    return {input, floats, DataType::Float32};
  }

  ModelEditor &editor;
  const Wiring &wiring;
  const NodeRecord &node;
  std::string stem;
};

} // namespace

std::optional<size_t> integerWeightInput(const NodeRecord &node) {
  if (node.op == "QLinearMatMul" || node.op == "QGemm")
    return 3;
  if (llvm::is_contained({"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"},
                         node.op))
    return 1;
  return std::nullopt;
}

FloatEnds exposeFloats(ModelEditor &editor, const Wiring &wiring, const MatrixLayer &layer) {
  const NodeRecord &node = *layer.node;
  editor.graph = layer.graph;
  Exposer exposer(editor, wiring, node);
  if (node.op == "MatMulInteger")
    return exposer.ofMatMulInteger();
  if (node.op == "MatMulIntegerToFloat")
    return exposer.ofMatMulIntegerToFloat();
  if (node.op == "QLinearMatMul")
    return exposer.ofQLinearMatMul();
  if (node.op == "QGemm")
    return exposer.ofQGemm();
  return {&node, node.output(0), layer.type};
}

} // namespace gradc::importer
