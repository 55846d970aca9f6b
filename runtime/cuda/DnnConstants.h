// The enumerators of cuDNN 9's graph API that convolutions need. See Libraries.h.
#pragma once

#include "runtime/cuda/Libraries.h"

namespace gradc::rt::cuda::cudnn {

#define GRADC_DNN_CONSTANTS(X)                                                                     \
  X(AllocationFailed, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, 4004)                  \
  X(NotSupported, CUDNN_STATUS_NOT_SUPPORTED, 3000)                                                \
  X(Float32, CUDNN_DATA_FLOAT, 0)                                                                  \
  X(Float16, CUDNN_DATA_HALF, 2)                                                                   \
  X(Bfloat16, CUDNN_DATA_BFLOAT16, 9)                                                              \
  X(CrossCorrelation, CUDNN_CROSS_CORRELATION, 1)                                                  \
  X(FastHeuristic, CUDNN_HEUR_MODE_A, 3)                                                           \
  X(FallbackHeuristic, CUDNN_HEUR_MODE_FALLBACK, 2)                                                \
  X(UsesTensorCores, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0)                                          \
  X(NarrowsInputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)                                    \
  X(NarrowsSums, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2)                              \
  X(Nondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4)                                    \
  X(NoteCount, CUDNN_NUMERICAL_NOTE_TYPE_COUNT, 10)                                                \
  X(OfHandles, CUDNN_TYPE_HANDLE, 0)                                                               \
  X(OfDataTypes, CUDNN_TYPE_DATA_TYPE, 1)                                                          \
  X(OfIntegers, CUDNN_TYPE_INT64, 3)                                                               \
  X(OfFloats, CUDNN_TYPE_FLOAT, 4)                                                                 \
  X(OfPointers, CUDNN_TYPE_VOID_PTR, 6)                                                            \
  X(OfConvolutionModes, CUDNN_TYPE_CONVOLUTION_MODE, 7)                                            \
  X(OfHeuristics, CUDNN_TYPE_HEUR_MODE, 8)                                                         \
  X(OfNotes, CUDNN_TYPE_NUMERICAL_NOTE, 11)                                                        \
  X(OfDescriptors, CUDNN_TYPE_BACKEND_DESCRIPTOR, 15)                                              \
  X(Geometry, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, 1)                                             \
  X(GeometryComputeType, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 100)                                    \
  X(GeometryMode, CUDNN_ATTR_CONVOLUTION_CONV_MODE, 101)                                           \
  X(GeometryDilations, CUDNN_ATTR_CONVOLUTION_DILATIONS, 102)                                      \
  X(GeometryStrides, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 103)                                   \
  X(GeometryPadsAfter, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 104)                                  \
  X(GeometryPadsBefore, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 105)                                  \
  X(GeometryAxes, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 106)                                        \
  X(Engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2)                                                    \
  X(EngineNotes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303)                                           \
  X(Configuration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3)                                          \
  X(ConfigurationEngine, CUDNN_ATTR_ENGINECFG_ENGINE, 300)                                         \
  X(Ranking, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                                               \
  X(RankingHeuristic, CUDNN_ATTR_ENGINEHEUR_MODE, 200)                                             \
  X(RankingGraph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)                                      \
  X(RankingResults, CUDNN_ATTR_ENGINEHEUR_RESULTS, 202)                                            \
  X(Plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                                              \
  X(PlanHandle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400)                                             \
  X(PlanConfiguration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)                               \
  X(PlanWorkspaceBytes, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)                             \
  X(OutputForm, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)                        \
  X(OutputFormAlpha, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700)                          \
  X(OutputFormBeta, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701)                            \
  X(OutputFormGeometry, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702)                   \
  X(OutputFormFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703)                             \
  X(OutputFormInput, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704)                              \
  X(OutputFormOutput, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705)                             \
  X(InputForm, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, 12)                   \
  X(InputFormAlpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 706)                          \
  X(InputFormBeta, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 707)                            \
  X(InputFormGeometry, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, 708)                   \
  X(InputFormFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, 709)                             \
  X(InputFormInput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, 710)                             \
  X(InputFormOutput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, 711)                            \
  X(FilterForm, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11)                \
  X(FilterFormAlpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712)                       \
  X(FilterFormBeta, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713)                         \
  X(FilterFormGeometry, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714)                \
  X(FilterFormFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715)                         \
  X(FilterFormInput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716)                           \
  X(FilterFormOutput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717)                         \
  X(Graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                                            \
  X(GraphHandle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800)                                            \
  X(GraphOperations, CUDNN_ATTR_OPERATIONGRAPH_OPS, 801)                                           \
  X(Addresses, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                                          \
  X(AddressesTensors, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                                    \
  X(AddressesData, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001)                                    \
  X(AddressesWorkspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)                                   \
  X(Tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17)                                                   \
  X(TensorAlignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900)                                        \
  X(TensorType, CUDNN_ATTR_TENSOR_DATA_TYPE, 901)                                                  \
  X(TensorShape, CUDNN_ATTR_TENSOR_DIMENSIONS, 902)                                                \
  X(TensorStrides, CUDNN_ATTR_TENSOR_STRIDES, 903)                                                 \
  X(TensorNumber, CUDNN_ATTR_TENSOR_UNIQUE_ID, 906)

enum : int { GRADC_DNN_CONSTANTS(GRADC_ENUMERATOR) };

} // namespace gradc::rt::cuda::cudnn
