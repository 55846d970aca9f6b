gradc_precompiled_header(kernel EXTENDS graph USES gradc_plan HEADERS
  ../dialects/plan/Ops.h
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/Linalg/IR/Linalg.h>
  <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/MemRef/IR/MemRef.h> <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Vector/IR/VectorOps.h>)

gradc_library(gradc_codegen PCH kernel
  SOURCES
    Addresses.cpp Code.cpp CodeMemory.cpp Descriptor.cpp Entries.cpp Header.cpp Interface.cpp
    KernelPasses.cpp Lowering.cpp MachineCode.cpp PartialResults.cpp Polynomials.cpp SortOrder.cpp
    Vectorizer.cpp Work.cpp
    cpu/ContractionKernel.cpp cpu/Dequantizer.cpp cpu/Generate.cpp cpu/Kernel.cpp
    cpu/LoopKernel.cpp cpu/LoopSchedule.cpp
    cpu/Loops.cpp cpu/MatrixTile.cpp cpu/Packing.cpp cpu/Partition.cpp cpu/RegisterTile.cpp
    cpu/SortKernel.cpp cpu/Substitutes.cpp cpu/Target.cpp cpu/Tiling.cpp
    cuda/ElementwiseKernel.cpp cuda/Generate.cpp cuda/Kernels.cpp cuda/LibraryCalls.cpp
    cuda/Mapping.cpp cuda/Partition.cpp cuda/Pauses.cpp cuda/Ptx.cpp cuda/ReductionKernel.cpp
    cuda/ScanKernel.cpp cuda/SegmentsKernel.cpp cuda/SortKernel.cpp cuda/Team.cpp cuda/ThreadCode.cpp
    cuda/attention/Block.cpp cuda/attention/Forward.cpp cuda/attention/Gradients.cpp
    cuda/attention/Stages.cpp cuda/attention/Tiling.cpp cuda/attention/WarpProducts.cpp
  USES gradc_plan gradc_abi)
