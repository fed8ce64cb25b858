/* What TfLiteNode::builtin_data points to, for each built-in operator that has options. Every
 * layout here is part of the ABI. */
#ifndef HEDDLE_TENSORFLOW_LITE_C_BUILTIN_OP_DATA_H_
#define HEDDLE_TENSORFLOW_LITE_C_BUILTIN_OP_DATA_H_

#include "tensorflow/lite/c/common.h"

#define TFLITE_RESHAPE_PARAMS_MAX_DIMENSION_COUNT 8
#define TFLITE_STABLEHLO_SCATTER_PARAMS_MAX_DIMENSION_COUNT 8
#define TFLITE_STABLEHLO_GATHER_PARAMS_MAX_DIMENSION_COUNT 8
#define TFLITE_STABLEHLO_REDUCE_WINDOW_PARAMS_MAX_DIMENSION_COUNT 8
#define TFLITE_STABLEHLO_PAD_PARAMS_MAX_DIMENSION_COUNT 8
#define TFLITE_STABLEHLO_CASE_PARAMS_MAX_BRANCHES_COUNT 20

/* clang-format off */
typedef enum { kTfLitePaddingUnknown, kTfLitePaddingSame, kTfLitePaddingValid } TfLitePadding;
typedef enum {
  kTfLiteMirrorPaddingUnknown, kTfLiteMirrorPaddingReflect, kTfLiteMirrorPaddingSymmetric
} TfLiteMirrorPaddingMode;
typedef enum {
  kTfLiteActNone, kTfLiteActRelu, kTfLiteActReluN1To1, kTfLiteActRelu6, kTfLiteActTanh,
  kTfLiteActSignBit, kTfLiteActSigmoid
} TfLiteFusedActivation;
typedef enum {
  kTfLiteFullyConnectedWeightsFormatDefault, kTfLiteFullyConnectedWeightsFormatShuffled4x16Int8
} TfLiteFullyConnectedWeightsFormat;
typedef enum {
  kTfLiteLshProjectionUnknown, kTfLiteLshProjectionSparse, kTfLiteLshProjectionDense
} TfLiteLSHProjectionType;
typedef enum { kTfLiteLSTMFullKernel, kTfLiteLSTMBasicKernel } TfLiteLSTMKernelType;
typedef enum {
  kTfLiteCombinerTypeSum, kTfLiteCombinerTypeMean, kTfLiteCombinerTypeSqrtn
} TfLiteCombinerType;
typedef enum {
  kTfLiteRngAlgorithmUnknown, kTfLiteRngAlgorithmDefault, kTfLiteRngAlgorithmPhilox,
  kTfLiteRngAlgorithmThreefry
} TfLiteRngAlgorithm;
typedef enum TfLiteReduceWindowFunction {
  TfLiteReduceWindowFunctionUnsupported, TfLiteReduceWindowFunctionAdd,
  TfLiteReduceWindowFunctionMul, TfLiteReduceWindowFunctionMin, TfLiteReduceWindowFunctionMax,
  TfLiteReduceWindowFunctionAll, TfLiteReduceWindowFunctionAny
} TfLiteReduceWindowFunction;
typedef struct { char dummy; } EmptyStructPlaceholder;
typedef struct { int width, height, width_offset, height_offset; } TfLitePaddingValues;

/* Windows */
typedef struct {
  TfLitePadding padding; int stride_width, stride_height; TfLiteFusedActivation activation;
  int dilation_width_factor, dilation_height_factor; TfLiteType quantized_bias_type;
} TfLiteConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height, stride_depth; int dilation_width_factor,
  dilation_height_factor, dilation_depth_factor; TfLiteFusedActivation activation;
} TfLiteConv3DParams, TfLiteConv3DTransposeParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height; int depth_multiplier;
  TfLiteFusedActivation activation; int dilation_width_factor, dilation_height_factor;
} TfLiteDepthwiseConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height; TfLiteFusedActivation activation;
  TfLiteType quantized_bias_type;
} TfLiteTransposeConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height; int filter_width, filter_height;
  TfLiteFusedActivation activation; struct { TfLitePaddingValues padding; } computed;
} TfLitePoolParams;
typedef struct { bool align_corners, half_pixel_centers; } TfLiteResizeBilinearParams;
typedef struct { bool align_corners, half_pixel_centers; } TfLiteResizeNearestNeighborParams;

/* Arithmetic */
typedef struct { TfLiteFusedActivation activation; bool pot_scale_int16; } TfLiteAddParams;
typedef struct { TfLiteFusedActivation activation; bool pot_scale_int16; } TfLiteSubParams;
typedef struct { TfLiteFusedActivation activation; } TfLiteMulParams;
typedef struct { TfLiteFusedActivation activation; } TfLiteDivParams;
typedef struct { TfLiteFusedActivation activation; } TfLiteL2NormParams;
typedef struct {
  TfLiteFusedActivation activation; TfLiteFullyConnectedWeightsFormat weights_format;
  bool keep_num_dims; bool asymmetric_quantize_inputs; TfLiteType quantized_bias_type;
} TfLiteFullyConnectedParams;
typedef struct { bool adj_x, adj_y; bool asymmetric_quantize_inputs; } TfLiteBatchMatMulParams;
typedef struct { float beta; } TfLiteSoftmaxParams;
typedef struct { float alpha; } TfLiteLeakyReluParams;
typedef struct { bool approximate; } TfLiteGeluParams;
typedef struct { int radius; float bias, alpha, beta; } TfLiteLocalResponseNormParams;
typedef struct { bool keep_dims; } TfLiteReducerParams;
typedef struct { bool exclusive, reverse; } TfLiteCumsumParams;
typedef struct { TfLiteType output_type; } TfLiteArgMaxParams;
typedef struct { TfLiteType output_type; } TfLiteArgMinParams;
typedef struct { TfLiteType in_data_type, out_data_type; } TfLiteCastParams;
typedef struct { float min, max; int num_bits; bool narrow_range; } TfLiteFakeQuantParams;
typedef struct { int seed, seed2; } TfLiteRandomParams;

/* Recurrent cells */
typedef struct {
  TfLiteFusedActivation activation; bool asymmetric_quantize_inputs;
} TfLiteRNNParams;
typedef struct {
  bool time_major; TfLiteFusedActivation activation; bool asymmetric_quantize_inputs;
} TfLiteSequenceRNNParams;
typedef struct {
  bool time_major; TfLiteFusedActivation activation; bool merge_outputs;
  bool asymmetric_quantize_inputs;
} TfLiteBidirectionalSequenceRNNParams;
typedef struct {
  int rank; TfLiteFusedActivation activation; bool asymmetric_quantize_inputs;
} TfLiteSVDFParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip; TfLiteLSTMKernelType kernel_type;
  bool asymmetric_quantize_inputs;
} TfLiteLSTMParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip; bool time_major;
  bool asymmetric_quantize_inputs; bool diagonal_recurrent_tensors;
} TfLiteUnidirectionalSequenceLSTMParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip; bool merge_outputs, time_major;
  bool asymmetric_quantize_inputs;
} TfLiteBidirectionalSequenceLSTMParams;

/* Movement */
typedef struct { int axis; TfLiteFusedActivation activation; } TfLiteConcatenationParams;
typedef struct {
  int32_t shape[TFLITE_RESHAPE_PARAMS_MAX_DIMENSION_COUNT]; int num_dimensions;
} TfLiteReshapeParams;
typedef struct { int32_t squeeze_dims[8]; int num_squeeze_dims; } TfLiteSqueezeParams;
typedef struct { int axis, batch_dims; } TfLiteGatherParams;
typedef struct {
  int begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask; bool offset;
} TfLiteStridedSliceParams;
typedef struct { int num_splits; } TfLiteSplitParams;
typedef struct { int num_splits; } TfLiteSplitVParams;
typedef struct { int block_size; } TfLiteSpaceToDepthParams;
typedef struct { int block_size; } TfLiteDepthToSpaceParams;
typedef struct { TfLiteMirrorPaddingMode mode; } TfLiteMirrorPaddingParams;
typedef struct { int values_count, axis; } TfLitePackParams;
typedef struct { int num, axis; } TfLiteUnpackParams;
typedef struct { int axis; } TfLiteOneHotParams;
typedef struct { int seq_dim, batch_dim; } TfLiteReverseSequenceParams;
typedef struct { TfLiteType out_type; } TfLiteShapeParams;
typedef struct { bool validate_indices; } TfLiteSparseToDenseParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteSpaceToBatchNDParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteBatchToSpaceNDParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLitePadParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLitePadV2Params;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteTransposeParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteRankParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteMatrixDiagParams;
typedef struct { EmptyStructPlaceholder placeholder; } TfLiteMatrixSetDiagParams;

/* Look-ups */
typedef struct { TfLiteType index_out_type; } TfLiteUniqueParams;
typedef struct { int num_boundaries; const float* boundaries; } TfLiteBucketizeParams;
typedef struct { TfLiteCombinerType combiner; } TfLiteEmbeddingLookupSparseParams;
typedef struct { TfLiteLSHProjectionType type; } TfLiteLSHProjectionParams;
typedef struct { int ngram_size, max_skip_size; bool include_all_ngrams; } TfLiteSkipGramParams;
typedef struct { int table_id; TfLiteType key_dtype, value_dtype; } TfLiteHashtableParams;

/* Control flow and state */
typedef struct { int then_subgraph_index, else_subgraph_index; } TfLiteIfParams;
typedef struct { int cond_subgraph_index, body_subgraph_index; } TfLiteWhileParams;
typedef struct { int init_subgraph_index; } TfLiteCallOnceParams;
typedef struct { const char* container; const char* shared_name; } TfLiteVarHandleParams;

/* StableHLO */
typedef struct { int64_t dimension; } TfLiteStablehloConcatenateParams;
typedef struct {
  bool indices_are_sorted; int64_t update_window_dims[8]; int num_update_window_dims;
  int64_t inserted_window_dims[8]; int num_inserted_window_dims;
  int64_t scatter_dims_to_operand_dims[8]; int num_scatter_dims_to_operand_dims;
  int64_t index_vector_dim; bool unique_indices; int update_computation_subgraph_index;
} TfLiteStablehloScatterParams;
typedef struct {
  int64_t offset_dims[8]; int num_offset_dims; int64_t collapsed_slice_dims[8];
  int num_collapsed_slice_dims; int64_t start_index_map[8]; int num_start_index_map;
  int64_t index_vector_dim; int64_t slice_sizes[8]; int num_slice_sizes; bool indices_are_sorted;
} TfLiteStablehloGatherParams;
typedef struct {
  int64_t window_dimensions[8], window_strides[8], base_dilations[8], window_dilations[8];
  int64_t padding[16]; int body_subgraph_index;
} TfLiteStablehloReduceWindowParams;
typedef struct { TfLiteReduceWindowFunction reduce_function; } TfLiteReduceWindowParams;
typedef struct {
  int64_t edge_padding_low[8], edge_padding_high[8], interior_padding[8];
} TfLiteStablehloPadParams;
typedef struct { TfLiteRngAlgorithm algorithm; } TfLiteStablehloRngBitGeneratorParams;
typedef struct {
  const char* name; int32_t subgraph_index, version; const uint8_t* attributes;
  size_t attributes_size;
} TfLiteStablehloCompositeParams;
typedef struct {
  int32_t branch_subgraph_indices[TFLITE_STABLEHLO_CASE_PARAMS_MAX_BRANCHES_COUNT];
  uint32_t num_branches;
} TfLiteStablehloCaseParams;
/* clang-format on */

#endif
