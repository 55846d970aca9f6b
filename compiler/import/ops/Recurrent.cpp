// RNN, GRU, LSTM and LinearAttention, as loops over time.
#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// One direction of a recurrent layer.
struct Cell {
  Node &n;
  Dim hidden;
  /// [gates * hidden, hidden]
  Tensor recurrence;
  /// These two may be null.
  Tensor recurrenceBias, peepholes;
  /// Applies the direction's activation with this number.
  std::function<Tensor(size_t, Tensor)> activate;

  /// Some gates, from the last axis.
  Tensor gates(Tensor all, int64_t first, int64_t number = 1) const {
    return all.sliceAxis(all.rank() - 1, hidden * first, hidden * number);
  }

  Tensor recur(Tensor state, int64_t first, int64_t number) const {
    Tensor y = contract(state, {0, 2}, recurrence.sliceAxis(0, hidden * first, hidden * number),
                        {1, 2}, {0, 1});
    return recurrenceBias ? y + gates(recurrenceBias, first, number) : y;
  }

  Tensor gate(size_t activation, Tensor x) const {
    return activate(activation, n.has("clip") ? clamp(x, -n.real("clip"), n.real("clip")) : x);
  }
};

/// `x` is the input's part of all gates. The first of the states is the output.
using Step = Tensors (*)(const Cell &, Tensor x, ArrayRef<Tensor> states);

Tensors rnnStep(const Cell &cell, Tensor x, ArrayRef<Tensor> states) {
  return {cell.gate(0, x + cell.recur(states[0], 0, 1))};
}

Tensors gruStep(const Cell &cell, Tensor x, ArrayRef<Tensor> states) {
  Tensor h = states[0];
  bool linearFirst = cell.n.flag("linear_before_reset");
  Tensor own = cell.recur(h, 0, linearFirst ? 3 : 2);
  Tensor update = cell.gate(0, cell.gates(x, 0) + cell.gates(own, 0));
  Tensor reset = cell.gate(0, cell.gates(x, 1) + cell.gates(own, 1));
  Tensor remembered = linearFirst ? reset * cell.gates(own, 2) : cell.recur(reset * h, 2, 1);
  return {(1 - update) * cell.gate(1, cell.gates(x, 2) + remembered) + update * h};
}

Tensors lstmStep(const Cell &cell, Tensor x, ArrayRef<Tensor> states) {
  Tensor all = x + cell.recur(states[0], 0, 4);
  auto peeping = [&](int64_t index, Tensor memory) {
    Tensor sum = cell.gates(all, index);
    return cell.gate(0, cell.peepholes ? sum + cell.gates(cell.peepholes, index) * memory : sum);
  };
  Tensor input = peeping(0, states[1]);
  Tensor forget = cell.n.flag("input_forget") ? 1 - input : peeping(2, states[1]);
  Tensor memory = forget * states[1] + input * cell.gate(1, cell.gates(all, 3));
  return {peeping(1, memory) * cell.activate(2, memory), memory};
}

/// The activations of one direction, each with its share of the node's alphas and betas.
std::function<Tensor(size_t, Tensor)> activationsOf(Node &n, ArrayRef<StringRef> defaults,
                                                    size_t direction) {
  ArrayRef<StringRef> names = n.has("activations") ? n.texts("activations") : defaults;
  size_t first = n.has("activations") ? direction * defaults.size() : 0;
  expect(names.size() >= first + defaults.size(), "it lists too few activations");
  return [&n, names, first](size_t index, Tensor x) {
    ArrayRef<float> alphas = n.reals("activation_alpha");
    ArrayRef<float> betas = n.reals("activation_beta");
    for (StringRef earlier : names.take_front(first + index))
      namedActivation(earlier, n.b.scalar(0, x.element()), alphas, betas);
    return namedActivation(names[first + index], x, alphas, betas);
  };
}

Results recurrent(Node &n, Step step, int64_t gates, size_t stateCount,
                  ArrayRef<StringRef> activations) {
  Builder &b = n.b;
  bool batchFirst = n.flag("layout");
  auto timeFirst = [&](Tensor x) { return batchFirst ? x.moveAxis(1, 0) : x; };
  StringRef way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = way == "bidirectional" ? 2 : 1;
  Dim hidden = n.has("hidden_size") ? n.positive("hidden_size") : n.input(2, 3, 3).extent(2);
  Dim width = hidden * gates;
  Tensor x = timeFirst(n.floatInput(0, 3, 3));
  Dim steps = x.extent(0);
  Dim batch = x.extent(1);

  Tensor active;
  if (n.hasInput(4)) {
    Tensor lengths = n.fit(n.indexInput(4), {batch}, n.describeInput(4));
    n.checkRange(lengths, 0, steps, n.describeInput(4));
    active = unsqueeze(b.iota({steps, batch}, 0) < lengths, 2);
    x = select(active, x, 0);
  }

  SmallVector<Tensors, 3> outputs(1 + stateCount);
  for (int64_t direction = 0; direction < directions; ++direction) {
    auto own = [&](size_t input, ShapeRef shape) {
      return pick(n.shapedInput(input, joined({directions}, shape)), 0, direction);
    };
    Cell cell{n,
              hidden,
              own(2, {width, hidden}),
              {},
              n.hasInput(7) ? own(7, {hidden * 3}) : Tensor(),
              activationsOf(n, activations, direction)};
    // The input's part of every step is one large product, outside the loop.
    Tensors scanned = {contract(x, {0, 1, 3}, own(1, {width, x.extent(2)}), {2, 3}, {0, 1, 2})};
    if (n.hasInput(3)) {
      Tensor biases = own(3, {width * 2});
      Tensor bias = cell.gates(biases, 0, gates);
      Tensor second = cell.gates(biases, gates, gates);
      if (n.record.marks.hasOneBias)
        second = second.stopGradient();
      if (n.flag("linear_before_reset"))
        cell.recurrenceBias = second;
      else
        bias = bias + second;
      scanned[0] = scanned[0] + bias;
    }
    if (active)
      scanned.push_back(active);
    Tensors initial;
    for (size_t input = 5; input < 5 + stateCount; ++input)
      initial.push_back(n.hasInput(input)
                            ? pick(n.fit(timeFirst(n.input(input)), {directions, batch, hidden},
                                         n.describeInput(input)),
                                   0, direction)
                            : b.splat({batch, hidden}, 0, x.element()));

    auto body = [&](ArrayRef<Tensor> states, ArrayRef<Tensor> slices) {
      Tensors next = step(cell, slices[0], states);
      next.push_back(Tensor(next[0]));
      if (active)
        for (auto [i, value] : llvm::enumerate(next))
          value = select(slices[1], value, i < stateCount ? Operand(states[i]) : Operand(0));
      return next;
    };
    Tensors results = b.loop(steps, initial, scanned, body, way == "reverse" || direction == 1);
    for (size_t i = 0; i <= stateCount; ++i)
      outputs[(i + 1) % outputs.size()].push_back(results[i]);
  }

  Tensors results = {stack(outputs[0], 1).moveAxis(2, batchFirst ? 0 : 2)};
  for (const Tensors &states : llvm::drop_begin(outputs))
    results.push_back(stack(states, batchFirst ? 1 : 0));
  return results;
}

Results linearAttention(Node &n) {
  Type real = widened(n.floatInput(0, 3, 3)).element();
  Dim batch = n.input(0).extent(0);
  Dim steps = n.input(0).extent(1);
  int64_t keyHeads = n.positive("kv_num_heads");
  int64_t heads = n.integer("v_num_heads", 0) == 0 ? keyHeads : n.positive("v_num_heads");
  // As [steps, batch, heads, width].
  auto unpack = [&](size_t input, const Dim &count) {
    Dim packed = n.input(input, 3, 3).extent(2);
    Dim width = n.divide(packed, count, n.describeInput(input));
    return n.shapedInput(input, {batch, steps, packed})
        .convert(real)
        .reshape({batch, steps, count, width})
        .moveAxis(1, 0);
  };
  Tensor query = unpack(0, n.positive("q_num_heads"));
  Tensor value = unpack(2, heads);
  Tensor key = repeatEach(unpack(1, keyHeads), 2, n.divide(heads, keyHeads, "the value heads"));
  query = repeatEach(query, 2, n.divide(heads, keyHeads, "the value heads"));
  Shape stateShape = {batch, heads, key.extent(3), value.extent(3)};
  Dim readers = n.divide(query.extent(2), heads, "the query heads");
  query = n.fit(query, withExtent(query.shape(), 3, stateShape[2]), n.describeInput(0))
              .reshape({steps, batch, heads, readers, stateShape[2]});

  StringRef rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  bool decays = rule.starts_with("gated");
  bool corrects = rule.ends_with("delta");
  Tensors scanned = {query, key, value};
  if (decays)
    scanned.push_back(n.stretch(exp(unpack(4, heads)), key.shape()));
  if (corrects)
    scanned.push_back(n.stretch(unpack(5, n.input(5).extent(2)), {steps, batch, heads, 1}));
  Tensor initial =
      n.hasInput(3) ? n.shapedInput(3, stateShape).convert(real) : n.b.splat(stateShape, 0, real);
  Tensors results =
      n.b.loop(steps, initial, scanned, [&](ArrayRef<Tensor> carried, ArrayRef<Tensor> now) {
        Tensor state = decays ? carried[0] * unsqueeze(now[3], 3) : carried[0];
        Tensor written = corrects ? now.back() * (now[2] - contract(state, {0, 1, 3, 2}, now[1],
                                                                    {0, 1, 3}, {0, 1, 2}))
                                  : now[2];
        state = state + unsqueeze(now[1], 3) * unsqueeze(written, 2);
        Tensors next = {state, contract(now[0], {0, 1, 2, 4}, state, {0, 1, 4, 3}, {0, 1, 2, 3})};
        if (n.wantsOutput(2))
          next.push_back(state);
        return next;
      });

  Tensor y = results[1].moveAxis(0, 1).reshape({batch, steps, readers * heads * stateShape[3]});
  y = n.real("scale", 0) == 0 ? y / sqrt(count(stateShape[2], y)) : y * n.real("scale");
  Type stateType = n.input(n.hasInput(3) ? 3 : 0).element();
  return {y.convert(n.input(0).element()), results[0].convert(stateType),
          n.wantsOutput(2) ? results[2].moveAxis(0, 1).convert(stateType) : Tensor()};
}

} // namespace

OpRows recurrentOps() {
  return {
      {"GRU", 7, 6, [](Node &n) { return recurrent(n, gruStep, 3, 1, {"Sigmoid", "Tanh"}); }},
      {"LSTM", 7, 8,
       [](Node &n) { return recurrent(n, lstmStep, 4, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
      {"LinearAttention", 27, 6, linearAttention},
      {"RNN", 7, 6, [](Node &n) { return recurrent(n, rnnStep, 1, 1, {"Tanh"}); }},
  };
}

} // namespace gradc::importer
