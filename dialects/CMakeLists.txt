gradc_precompiled_header(mlir HEADERS
  <filesystem> <map> <numeric> <set>
  <llvm/ADT/TypeSwitch.h> <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h>
  <mlir/Bytecode/BytecodeOpInterface.h> <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h> <mlir/IR/ImplicitLocOpBuilder.h> <mlir/IR/PatternMatch.h>
  <mlir/Interfaces/SideEffectInterfaces.h> <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>)
add_subdirectory(graph)
# Not the plan's ops: in the plan's passes, those would hide the graph's ops of the same names.
gradc_precompiled_header(graph EXTENDS mlir USES gradc_graph HEADERS graph/Builder.h)
add_subdirectory(plan)
