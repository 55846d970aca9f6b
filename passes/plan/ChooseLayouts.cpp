#include "dialects/graph/OpKinds.h"
#include "dialects/graph/TargetFacts.h"
#include "dialects/plan/Ops.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_CHOOSELAYOUTS
#include "passes/plan/Passes.h.inc"

namespace {

struct ChooseLayouts : impl::ChooseLayoutsBase<ChooseLayouts> {
  void runOnOperation() override {
    bool outputsInnermost = graph::targetOf(getOperation()).filterOutputsInnermost;
    DenseSet<StringAttr> filters;
    getOperation().walk([&](graph::ConvOp conv) {
      auto read = convTensors(conv).filter.getDefiningOp<graph::ReadOp>();
      if (graph::isParameterRead(read))
        filters.insert(read.getNameAttr());
    });
    for (graph::DeclareOp parameter : declarationsOf(getOperation(), graph::Slot::Parameter)) {
      if (!filters.contains(parameter.getNameAttr()))
        continue;
      Axes order = channelsLast(parameter.getType().getRank());
      if (outputsInnermost)
        std::ranges::rotate(order, order.begin() + 1);
      parameter.setStorageOrder(order);
    }
  }
};

} // namespace
} // namespace gradc::plan
