#include "dialects/graph/OptionalInputs.h"
#include "dialects/graph/Roles.h"
#include "dialects/graph/Scalars.h"
#include "passes/graph/Contrastive.h"
#include "passes/graph/Ctc.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/LossSpec.h"
#include "passes/graph/Means.h"
#include "passes/graph/NextTokens.h"
#include "passes/graph/Passes.h"
#include "passes/graph/Scores.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_ADDLOSS
#include "passes/graph/Passes.h.inc"

namespace {

StringRef inputStem(LossKind kind) {
  if (kind == LossKind::Output || kind == LossKind::File || kind == LossKind::Contrastive)
    return "";
  return takesClasses(kind) || kind == LossKind::Ctc ? "labels" : "target";
}

class LossBuilder {
public:
  LossBuilder(EntryOp model, ArrayRef<LossTerm> terms, LossOptions options)
      : model(model), terms(terms), options(std::move(options)),
        b(model.getLoc(), model.getContext()) {
    b.setInsertionPointToEnd(model.getBody());
    b.setLoc(NameLoc::get(b.getStringAttr("loss")));
  }

  void build() {
    Tensor total;
    Tensors parts;
    Tensors counts;
    for (LossTerm term : terms)
      for (const Samples &samples : samplesOf(term)) {
        Tensor count = options.mean ? samples.count.convert(b.getF64Type()) //
                                    : b.scalar(1, b.getF64Type());
        Tensor loss = samples.losses.sum().convert(b.getF64Type());
        if (!samples.isReduced) // A batch with nothing to count has a loss of 0.
          loss = loss / select(count > 0, count, 1);
        parts.push_back(loss * (term.weight * samples.factor));
        counts.push_back(count);
        total = total ? total + parts.back() : parts.back();
      }
    for (WriteOp fromFile : writesOf(model, Slot::Result))
      fromFile.erase();
    if (sums == terms.size())
      model->getParentOp()->setAttr(role::lossIsSum, b.getUnitAttr());
    b.write(Slot::Result, "loss", total);
    b.write(Slot::Result, "loss_weight", counts.front());
    if (options.mean && parts.size() > 1)
      writeParts(parts, counts);
  }

private:
  /// With these the runtime weights each mean of a small batch as a large batch would.
  void writeParts(ArrayRef<Tensor> parts, ArrayRef<Tensor> counts) {
    model->getParentOp()->setAttr(part::count, b.getI64IntegerAttr(std::ssize(parts)));
    for (int64_t index = 0; index < std::ssize(parts); ++index) {
      b.write(Slot::Result, partName(part::loss, index), parts[index]);
      b.write(Slot::Result, partName(part::weight, index), counts[index]);
    }
  }

  Tensor outputOf(LossTerm term) {
    if (term.kind == LossKind::File) {
      for (WriteOp write : writesOf(model, Slot::Result))
        if (write.getName() == term.text)
          return b(write.getValue());
      throw Error("the loss file '" + term.file.str() + "' has not been joined to the model");
    }
    for (WriteOp write : writesOf(model, Slot::Output))
      if (write.getName() == term.output.getName())
        return b(write.getValue());
    throw Error("the model never writes the output '" + term.output.getName().str() + "'");
  }

  DeclareOp findInput(StringRef name) const {
    for (DeclareOp input : declarationsOf(model->getParentOfType<ModuleOp>(), Slot::Input))
      if (input.getName() == name)
        return input;
    return {};
  }

  /// `labels` or `target`, followed by the output's name wherever that alone would be ambiguous.
  std::string inputNameOf(LossTerm term) const {
    std::string stem = inputStem(term.kind).str();
    std::string qualified = stem + "_" + term.output.getName().str();
    if (DeclareOp taken = findInput(stem); taken && !taken.getLossOnly()) {
      emitWarning(taken.getLoc()) << "the model has an input '" << stem
                                  << "' of its own, so the loss reads '" << qualified << "'";
      return qualified;
    }
    bool shared = llvm::any_of(terms, [&](const LossTerm &other) {
      return inputStem(other.kind) == stem && other.output != term.output;
    });
    return shared ? qualified : stem;
  }

  /// It has the axes of the loss's output, less that of any classes.
  DeclareOp declareInput(LossTerm term, Type type, std::optional<int64_t> classAxis = {}) {
    if (llvm::any_of(shapeOf(type), std::mem_fn(&Dim::isComputed)))
      throw Error("the shape of the output '" + term.output.getName().str() +
                  "' depends on data, so no input can match it; compute the loss in the model, "
                  "and give --loss output:NAME");
    std::optional<int64_t> axis = sampleAxisOf(term.output);
    if (axis && classAxis && *classAxis <= *axis)
      axis = axis == classAxis ? std::nullopt : std::optional(*axis - 1);
    return declareInput(inputNameOf(term), type, axis);
  }

  DeclareOp declareInput(const std::string &name, Type type, std::optional<int64_t> sampleAxis) {
    DeclareOp input = findInput(name);
    if (input && !input.getLossOnly())
      throw Error("the loss needs an input '" + name + "', but the model already has one");
    if (!input) {
      OpBuilder outside(model);
      input = DeclareOp::create(outside, b.getLoc(), Slot::Input, name, type);
      input.setLossOnly(true);
      setSampleAxis(input, sampleAxis);
    }
    if (input.getType() != type)
      throw Error("two losses read the input '" + name + "', but with different types or shapes");
    return input;
  }

  /// The [samples, positions] input that is 1 at what is not padding, or null.
  Tensor paddingMask(const Dim &samples) {
    for (DeclareOp input : declarationsOf(model->getParentOfType<ModuleOp>(), Slot::Input))
      if (Shape shape = shapeOf(input.getType());
          purposeOf(input) == Purpose::Mask && shape.size() == 2 && shape[0] == samples)
        return read(input);
    return {};
  }

  Dim batchSize() const { return sampleCountOf(model->getParentOfType<ModuleOp>()).value_or(1); }

  Tensor read(DeclareOp input) { return b.read(Slot::Input, input.getName(), input.getType()); }

  /// A vector of weights for one axis of `like`, broadcast along the others.
  Tensor weightsAlong(ArrayRef<double> weights, Tensor like, int64_t axis, StringRef option) {
    Dim extent = like.rank() > 0 ? like.extent(axis) : 1;
    if (extent != std::ssize(weights))
      throw Error(llvm::formatv("--loss-option {0} has {1} values, but the output has {2} classes",
                                option, weights.size(), extent.str()));
    auto type = tensorType(extent, b.getF64Type());
    return b.constant(DenseElementsAttr::get(type, weights)).convert(like.element());
  }

  SmallVector<Samples> samplesOf(LossTerm term) {
    Tensor output = outputOf(term);
    if (takesClasses(term.kind))
      return {classification(term, output)};
    if (term.kind == LossKind::Ctc)
      return {alignments(term, output)};
    Tensor x = widened(output);
    if (term.kind == LossKind::Contrastive)
      return {pairs(term, x)};
    Tensor count = b.dim(product(x.shape()));
    if (term.kind == LossKind::Output || term.kind == LossKind::File) {
      if (x.rank() > 0)
        return {Samples{x, count}};
      if (!options.mean)
        return {Samples{x, count, true}};
      sums += isSumOverSamples(x, batchSize()) ? 1 : 0;
      return findMeans(x, b.dim(batchSize()));
    }
    Tensor target = widened(read(declareInput(term, output.value().getType())));
    if (term.kind == LossKind::BinaryCrossEntropy)
      return {Samples{binaryCrossEntropy(term, output, target), count}};
    Tensor error = withStandardGradient(term, x - target);
    return {Samples{term.kind == LossKind::L1 ? abs(error) : error * error, count}};
  }

  /// An error keeps the units of the data. If --standardize scales the output, the gradient is that
  /// of the error in deviations, so each target counts alike.
  Tensor withStandardGradient(LossTerm term, Tensor error) {
    std::string name = ("standardize/" + term.output.getName() + "/std").str();
    for (DeclareOp parameter :
         declarationsOf(model->getParentOfType<ModuleOp>(), Slot::Parameter)) {
      if (parameter.getName() != name)
        continue;
      Tensor deviation =
          b.read(Slot::Parameter, name, parameter.getType()).convert(error.element());
      Tensor scaled = error / deviation;
      if (term.kind == LossKind::MeanSquare)
        scaled = scaled / deviation;
      return error.stopGradient() + (scaled - scaled.stopGradient());
    }
    return error;
  }

  Tensor binaryCrossEntropy(LossTerm term, Tensor output, Tensor target) {
    Scores scores(output);
    if (scores.areProbabilities()) {
      if (!scores.areAtMostOne())
        throw Error("the output '" + term.output.getName().str() +
                    "' adds up results of Sigmoid or Softmax, so it holds no logits, and it may "
                    "pass 1; export the model with its logits as the output, or give the loss as "
                    "an ONNX file");
      term.output->setAttr(probabilityAttribute, b.getUnitAttr());
    }
    ArrayRef<double> weights = options.positiveWeights;
    Tensor positive = target;
    if (weights.size() == 1)
      positive = target * weights.front();
    else if (!weights.empty())
      positive = target * weightsAlong(weights, target, target.rank() - 1, "pos-weight");
    auto [ofYes, ofNo] = scores.surprises();
    return positive * ofYes.convert(target.element()) +
           (1 - target) * ofNo.convert(target.element());
  }

  int64_t classAxisOf(LossTerm term, Tensor logits, std::optional<int64_t> softmaxAxis) const {
    int64_t rank = logits.rank();
    bool isCausal = term.kind == LossKind::CausalLm;
    // Axis 0 counts samples unless the user says otherwise.
    int64_t usual = softmaxAxis > 0 ? softmaxAxis.value_or(0) : (rank >= 4 ? 1 : -1);
    int64_t axis = isCausal ? -1 : options.classAxis.value_or(usual);
    if (axis < -rank || axis >= rank)
      throw Error(llvm::formatv("the output '{0}' of shape {1} has no axis {2} for the classes",
                                term.output.getName(), toString(logits.shape()), axis));
    axis += axis < 0 ? rank : 0;
    if (softmaxAxis && *softmaxAxis != axis)
      throw Error(llvm::formatv(
          "the output '{0}' is a softmax along axis {1}, but the loss has its classes along axis "
          "{2}; {3}export the model without that softmax",
          term.output.getName(), *softmaxAxis, axis,
          isCausal ? ""
                   : "give --loss-option class-axis=" + std::to_string(*softmaxAxis) + ", or "));
    return axis;
  }

  /// The labels are the model's own tokens, unless a call gives others.
  Tensor nextTokens(DeclareOp input, Tensor labels) {
    auto module = model->getParentOfType<ModuleOp>();
    DeclareOp tokens = findTokens(module, labels.shape());
    if (!tokens)
      return nextLabels(module, labels, options.ignoreIndex);
    Tensor own = read(tokens).convert(labels.element());
    if (canTellPadding(module, labels.rank()))
      labels = givenOr(input, labels, own);
    Tensor shifted = nextLabels(module, labels, options.ignoreIndex);
    if (purposeOf(tokens) != Purpose::DecoderTokens)
      return shifted;
    // An encoder-decoder's labels are already a place ahead of its tokens, unless they are those.
    Tensor ignored = equal(labels, b.integer(options.ignoreIndex, labels.element()));
    Tensor areTokens = (ignored | equal(labels, own)).reduce(Combiner::Min, allAxes(labels.rank()));
    return select(areTokens, shifted, labels);
  }

  Samples classification(LossTerm term, Tensor output) {
    Scores scores(output);
    bool isCausal = term.kind == LossKind::CausalLm;
    if (isCausal && output.rank() < 2)
      throw Error(llvm::formatv("--loss causal-lm needs logits of shape [..., positions, tokens], "
                                "but the output '{0}' is {1}",
                                term.output.getName(), toString(output.shape())));
    int64_t axis = classAxisOf(term, output, scores.softmaxAxis());
    Tensor logits = scores.logits();
    term.output->setAttr(classAxisAttribute, b.getI64IntegerAttr(axis));
    Shape shape = logits.shape();
    const Dim &classes = shape[axis];
    if (classes == 1)
      throw Error("the output '" + term.output.getName().str() +
                  "' has one class, so its cross-entropy is always 0; use --loss bce-with-logits");
    Shape rows = extentsAt(shape, otherAxes(axis, logits.rank()));
    DeclareOp input = declareInput(term, tensorType(rows, b.getI64Type()), axis);
    input.setIndexLimit(classes.lower());
    Tensor labels = isCausal ? nextTokens(input, read(input)) : read(input);
    Tensor counted = notEqual(labels, b.integer(options.ignoreIndex, b.getI64Type()));
    b.check(~counted | isClass(labels, classes), labels,
            llvm::formatv("the output '{0}' has {1} classes, so the input '{2}' takes labels from "
                          "0 to {3}, or {4} to ignore a sample, but it holds the label {{}",
                          term.output.getName(), classes.str(), input.getName(),
                          (classes - 1).str(), options.ignoreIndex));

    Tensor weights = options.classWeights.empty()
                         ? b.splat(classes, 1, logits.element())
                         : weightsAlong(options.classWeights, logits, axis, "class-weights");
    Tensor weight = weights.gather(rows, labels, -1);
    Tensor losses = crossEntropy(logits, labels, axis) * weight;
    if (options.smoothing > 0) {
      Tensor logs = softmax(logits, axis, /*logarithm=*/true) * weights.broadcast(shape, axis);
      losses = losses * (1 - options.smoothing) - logs.mean(axis) * options.smoothing;
    }
    return {select(counted, losses, 0), select(counted, weight, 0).convert(b.getF64Type()).sum()};
  }

  /// The model's own input of that name, or else one that a call may leave out if the frames can be
  /// told without it.
  Tensor frameCounts(Tensor logits) {
    Shape samples = {logits.extent(0)};
    Tensor frames = b.dim(logits.extent(1));
    Tensor mask = paddingMask(samples[0]);
    Tensor derived = mask ? framesUnder(mask, logits.extent(1)) : frames.broadcastTo(samples);
    // One of the model's may count the frames before they are subsampled.
    DeclareOp taken = findInput("input_lengths");
    DeclareOp input = declareInput(taken && !taken.getLossOnly() ? "frame_counts" : "input_lengths",
                                   tensorType(samples, b.getI64Type()), 0);
    setPurpose(input, Purpose::Lengths);
    Tensor counts = derived && input.getName() == "input_lengths"
                        ? givenOr(input, read(input), derived)
                        : read(input);
    b.check((counts >= 0) & (counts <= frames), counts,
            "the input '" + input.getName() +
                "' counts each sample's frames, of which the output has " + logits.extent(1).str() +
                ", but it holds {}");
    return counts;
  }

  Samples alignments(LossTerm term, Tensor output) {
    if (output.rank() != 3)
      throw Error(llvm::formatv("--loss ctc needs logits for samples, frames and classes, but the "
                                "output '{0}' is {1}",
                                term.output.getName(), toString(output.shape())));
    Scores scores(output);
    int64_t classAxis = classAxisOf(term, output, scores.softmaxAxis());
    Axes order = otherAxes(classAxis, 3);
    if (sampleAxisOf(term.output) == order[1])
      std::swap(order[0], order[1]);
    order.push_back(classAxis);
    Tensor logits = scores.logits().transpose(order);
    Dim classes = logits.extent(2);
    Shape shape = {logits.extent(0), Dim::symbol("label_length", 1, options.mostLabels)};
    DeclareOp input = declareInput(inputNameOf(term), tensorType(shape, b.getI64Type()), 0);
    input.setIndexLimit(classes.lower());
    Tensor labels = read(input);
    Tensor counted = notEqual(labels, b.integer(options.ignoreIndex, b.getI64Type()));
    b.check(~counted | (isClass(labels, classes) & (labels > 0)), labels,
            llvm::formatv(
                "class 0 of the output '{0}' is the blank, so the input '{1}' takes labels "
                "from 1 to {2}, and {3} as padding, but it holds the label {{}",
                term.output.getName(), input.getName(), (classes - 1).str(), options.ignoreIndex));
    auto [losses, isImpossible, labelCounts] = ctc(logits, frameCounts(logits), labels, counted);
    if (options.mean)
      losses = losses / maximum(labelCounts, 1).convert(losses.element());
    return {options.zeroInfinity ? losses : select(isImpossible, HUGE_VAL, losses),
            b.dim(shape[0])};
  }

  Samples pairs(LossTerm term, Tensor output) {
    if ((output.rank() != 2 && output.rank() != 3) || sampleAxisOf(term.output) != 0)
      throw Error(llvm::formatv("--loss contrastive needs [samples, features] or [samples, "
                                "positions, features], but the output '{0}' is {1}",
                                term.output.getName(), toString(output.shape())));
    if (output.rank() == 3) {
      Tensor mask = paddingMask(output.extent(0));
      output = pooled(output, mask && mask.extent(1) == output.extent(1) ? mask : Tensor(),
                      options.pooling);
    }
    model->getParentOp()->setAttr(role::takesPairs, b.getUnitAttr());
    Tensor losses = contrastive(output, options);
    return {losses, b.dim(losses.extent(0))};
  }

  EntryOp model;
  ArrayRef<LossTerm> terms;
  LossOptions options;
  Builder b;
  /// How many terms the model has itself summed over the samples.
  size_t sums = 0;
};

struct AddLoss : impl::AddLossBase<AddLoss> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(reportErrors(getOperation(), [&] { addLoss(); })))
      signalPassFailure();
  }

  void addLoss() {
    EntryOp model = findEntry(getOperation(), "model");
    if (!model)
      throw Error("there is no entry @model to add a loss to");
    SmallVector<DeclareOp> outputs = declarationsOf(getOperation(), Slot::Output);
    SmallVector<LossTerm> terms;
    for (const std::string &text : losses)
      terms.push_back(parseLossTerm(text, outputs));
    LossOptions options = parseLossOptions(*lossOptions, terms);
    if (!terms.empty())
      LossBuilder(model, terms, std::move(options)).build();
  }
};

} // namespace
} // namespace gradc::graph
