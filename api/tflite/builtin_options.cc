#include "api/tflite/builtin_options.h"

#include <algorithm>
#include <functional>

#include "api/tflite/tensors.h"
#include "tensorflow/lite/c/builtin_op_data.h"

namespace heddle::tflite {
namespace {

using flatbuffers::voffset_t;

/// A field that a file leaves out when it is 1.
template <typename T>
struct OneByDefault {
  T& value;
};
template <typename T>
OneByDefault<T> one(T& value) {
  return {value};
}

/// An array in the structure, of which `count` elements are used.
template <typename T, typename Count>
struct List {
  std::span<T> room;
  Count& count;
  T fill;
};
template <typename T, size_t N, typename Count>
List<T, Count> list(T (&room)[N], Count& count, std::type_identity_t<T> fill = 0) {
  return {room, count, fill};
}

/// An array outside the structure.
template <typename T, typename Count>
struct View {
  const T*& data;
  Count& count;
};
template <typename T, typename Count>
View<T, Count> view(const T*& data, Count& count) {
  return {data, count};
}

/// A 64-bit field that the structure cuts short.
struct Seed {
  int& value;
};
/// A field that the structure lacks.
struct Skip {};

/// These enumerations begin with an "unknown" that the file's do not have.
template <typename T>
constexpr int kFirst =
    std::is_same_v<T, TfLitePadding> || std::is_same_v<T, TfLiteMirrorPaddingMode> ||
    std::is_same_v<T, TfLiteRngAlgorithm>;

template <typename T>
using Stored =
    std::conditional_t<std::is_same_v<T, TfLiteReduceWindowFunction>, int32_t,
                       std::conditional_t<std::is_enum_v<T> || std::is_same_v<T, bool>, int8_t, T>>;

/// Gives `to` the members of the operator's structure, in the order of its table's fields.
template <typename Visitor>
void visit(schema::BuiltinOperator code, void* data, int rank, Visitor& to) {
  using enum schema::BuiltinOperator;
  int pairs = 2 * rank;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HEDDLE_OPTIONS(Structure, Table, ...)                      \
  {                                                                \
    auto& p = *static_cast<TfLite##Structure##Params*>(data);      \
    return to.template table<schema::Table##Options>(__VA_ARGS__); \
  }
  // clang-format off
  switch (code) {
    case ADD: HEDDLE_OPTIONS(Add, Add, p.activation, one(p.pot_scale_int16))
    case ARG_MAX: HEDDLE_OPTIONS(ArgMax, ArgMax, p.output_type)
    case ARG_MIN: HEDDLE_OPTIONS(ArgMin, ArgMin, p.output_type)
    case AVERAGE_POOL_2D: case L2_POOL_2D: case MAX_POOL_2D:
      HEDDLE_OPTIONS(Pool, Pool2D, p.padding, p.stride_width, p.stride_height, p.filter_width,
                     p.filter_height, p.activation)
    case BATCH_MATMUL:
      HEDDLE_OPTIONS(BatchMatMul, BatchMatMul, p.adj_x, p.adj_y, p.asymmetric_quantize_inputs)
    case BIDIRECTIONAL_SEQUENCE_LSTM:
      HEDDLE_OPTIONS(BidirectionalSequenceLSTM, BidirectionalSequenceLSTM, p.activation,
                     p.cell_clip, p.proj_clip, p.merge_outputs, one(p.time_major),
                     p.asymmetric_quantize_inputs)
    case BIDIRECTIONAL_SEQUENCE_RNN:
      HEDDLE_OPTIONS(BidirectionalSequenceRNN, BidirectionalSequenceRNN, p.time_major, p.activation,
                     p.merge_outputs, p.asymmetric_quantize_inputs)
    case BUCKETIZE: HEDDLE_OPTIONS(Bucketize, Bucketize, view(p.boundaries, p.num_boundaries))
    case CALL_ONCE: HEDDLE_OPTIONS(CallOnce, CallOnce, p.init_subgraph_index)
    case CAST: HEDDLE_OPTIONS(Cast, Cast, p.in_data_type, p.out_data_type)
    case CONCATENATION: HEDDLE_OPTIONS(Concatenation, Concatenation, p.axis, p.activation)
    case CONV_2D:
      HEDDLE_OPTIONS(Conv, Conv2D, p.padding, p.stride_width, p.stride_height, p.activation,
                     one(p.dilation_width_factor), one(p.dilation_height_factor))
    case CONV_3D: case CONV_3D_TRANSPOSE:
      HEDDLE_OPTIONS(Conv3D, Conv3D, p.padding, p.stride_depth, p.stride_width, p.stride_height,
                     p.activation, one(p.dilation_depth_factor), one(p.dilation_width_factor),
                     one(p.dilation_height_factor))
    case CUMSUM: HEDDLE_OPTIONS(Cumsum, Cumsum, p.exclusive, p.reverse)
    case DEPTHWISE_CONV_2D:
      HEDDLE_OPTIONS(DepthwiseConv, DepthwiseConv2D, p.padding, p.stride_width, p.stride_height,
                     p.depth_multiplier, p.activation, one(p.dilation_width_factor),
                     one(p.dilation_height_factor))
    case DEPTH_TO_SPACE: HEDDLE_OPTIONS(DepthToSpace, DepthToSpace, p.block_size)
    case DIV: HEDDLE_OPTIONS(Div, Div, p.activation)
    case EMBEDDING_LOOKUP_SPARSE:
      HEDDLE_OPTIONS(EmbeddingLookupSparse, EmbeddingLookupSparse, p.combiner)
    case FAKE_QUANT: HEDDLE_OPTIONS(FakeQuant, FakeQuant, p.min, p.max, p.num_bits, p.narrow_range)
    case FULLY_CONNECTED:
      HEDDLE_OPTIONS(FullyConnected, FullyConnected, p.activation, p.weights_format,
                     p.keep_num_dims, p.asymmetric_quantize_inputs)
    case GATHER: HEDDLE_OPTIONS(Gather, Gather, p.axis, p.batch_dims)
    case GELU: HEDDLE_OPTIONS(Gelu, Gelu, p.approximate)
    case HASHTABLE: HEDDLE_OPTIONS(Hashtable, Hashtable, p.table_id, p.key_dtype, p.value_dtype)
    case IF: HEDDLE_OPTIONS(If, If, p.then_subgraph_index, p.else_subgraph_index)
    case L2_NORMALIZATION: HEDDLE_OPTIONS(L2Norm, L2Norm, p.activation)
    case LEAKY_RELU: HEDDLE_OPTIONS(LeakyRelu, LeakyRelu, p.alpha)
    case LOCAL_RESPONSE_NORMALIZATION:
      HEDDLE_OPTIONS(LocalResponseNorm, LocalResponseNormalization, p.radius, p.bias, p.alpha,
                     p.beta)
    case LSH_PROJECTION: HEDDLE_OPTIONS(LSHProjection, LSHProjection, p.type)
    case LSTM:
      HEDDLE_OPTIONS(LSTM, LSTM, p.activation, p.cell_clip, p.proj_clip, p.kernel_type,
                     p.asymmetric_quantize_inputs)
    case MEAN: case REDUCE_ALL: case REDUCE_ANY: case REDUCE_MAX: case REDUCE_MIN: case REDUCE_PROD:
    case SUM: HEDDLE_OPTIONS(Reducer, Reducer, p.keep_dims)
    case MIRROR_PAD: HEDDLE_OPTIONS(MirrorPadding, MirrorPad, p.mode)
    case MUL: HEDDLE_OPTIONS(Mul, Mul, p.activation)
    case MULTINOMIAL: case RANDOM_STANDARD_NORMAL: case RANDOM_UNIFORM:
      HEDDLE_OPTIONS(Random, Random, Seed{p.seed}, Seed{p.seed2})
    case ONE_HOT: HEDDLE_OPTIONS(OneHot, OneHot, p.axis)
    case PACK: HEDDLE_OPTIONS(Pack, Pack, p.values_count, p.axis)
    case REDUCE_WINDOW: HEDDLE_OPTIONS(ReduceWindow, ReduceWindow, p.reduce_function)
    case RESHAPE: HEDDLE_OPTIONS(Reshape, Reshape, list(p.shape, p.num_dimensions))
    case RESIZE_BILINEAR:
      HEDDLE_OPTIONS(ResizeBilinear, ResizeBilinear, Skip(), Skip(), p.align_corners,
                     p.half_pixel_centers)
    case RESIZE_NEAREST_NEIGHBOR:
      HEDDLE_OPTIONS(ResizeNearestNeighbor, ResizeNearestNeighbor, p.align_corners,
                     p.half_pixel_centers)
    case REVERSE_SEQUENCE: HEDDLE_OPTIONS(ReverseSequence, ReverseSequence, p.seq_dim, p.batch_dim)
    case RNN: HEDDLE_OPTIONS(RNN, RNN, p.activation, p.asymmetric_quantize_inputs)
    case SHAPE: HEDDLE_OPTIONS(Shape, Shape, p.out_type)
    case SKIP_GRAM:
      HEDDLE_OPTIONS(SkipGram, SkipGram, p.ngram_size, p.max_skip_size, p.include_all_ngrams)
    case SOFTMAX: HEDDLE_OPTIONS(Softmax, Softmax, p.beta)
    case SPACE_TO_DEPTH: HEDDLE_OPTIONS(SpaceToDepth, SpaceToDepth, p.block_size)
    case SPARSE_TO_DENSE: HEDDLE_OPTIONS(SparseToDense, SparseToDense, p.validate_indices)
    case SPLIT: HEDDLE_OPTIONS(Split, Split, p.num_splits)
    case SPLIT_V: HEDDLE_OPTIONS(SplitV, SplitV, p.num_splits)
    case SQUEEZE: HEDDLE_OPTIONS(Squeeze, Squeeze, list(p.squeeze_dims, p.num_squeeze_dims))
    case STABLEHLO_CASE:
      HEDDLE_OPTIONS(StablehloCase, StablehloCase, list(p.branch_subgraph_indices, p.num_branches))
    case STABLEHLO_COMPOSITE:
      HEDDLE_OPTIONS(StablehloComposite, StableHLOComposite, p.name, p.subgraph_index,
                     view(p.attributes, p.attributes_size), Skip(), p.version)
    case STABLEHLO_GATHER:
      HEDDLE_OPTIONS(StablehloGather, StablehloGather, list(p.offset_dims, p.num_offset_dims),
                     list(p.collapsed_slice_dims, p.num_collapsed_slice_dims),
                     list(p.start_index_map, p.num_start_index_map), p.index_vector_dim,
                     list(p.slice_sizes, p.num_slice_sizes), p.indices_are_sorted)
    case STABLEHLO_PAD:
      HEDDLE_OPTIONS(StablehloPad, StablehloPad, list(p.edge_padding_low, rank),
                     list(p.edge_padding_high, rank), list(p.interior_padding, rank))
    case STABLEHLO_REDUCE_WINDOW:
      HEDDLE_OPTIONS(StablehloReduceWindow, StablehloReduceWindow, list(p.window_dimensions, rank),
                     list(p.window_strides, rank, 1), list(p.base_dilations, rank, 1),
                     list(p.window_dilations, rank, 1), list(p.padding, pairs),
                     p.body_subgraph_index)
    case STABLEHLO_RNG_BIT_GENERATOR:
      HEDDLE_OPTIONS(StablehloRngBitGenerator, StablehloRngBitGenerator, p.algorithm)
    case STABLEHLO_SCATTER:
      HEDDLE_OPTIONS(StablehloScatter, StablehloScatter, p.indices_are_sorted,
                     list(p.update_window_dims, p.num_update_window_dims),
                     list(p.inserted_window_dims, p.num_inserted_window_dims),
                     list(p.scatter_dims_to_operand_dims, p.num_scatter_dims_to_operand_dims),
                     p.index_vector_dim, p.unique_indices, p.update_computation_subgraph_index)
    case STRIDED_SLICE:
      HEDDLE_OPTIONS(StridedSlice, StridedSlice, p.begin_mask, p.end_mask, p.ellipsis_mask,
                     p.new_axis_mask, p.shrink_axis_mask, p.offset)
    case SUB: HEDDLE_OPTIONS(Sub, Sub, p.activation, one(p.pot_scale_int16))
    case SVDF: HEDDLE_OPTIONS(SVDF, SVDF, p.rank, p.activation, p.asymmetric_quantize_inputs)
    case TRANSPOSE_CONV:
      HEDDLE_OPTIONS(TransposeConv, TransposeConv, p.padding, p.stride_width, p.stride_height,
                     p.activation)
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      HEDDLE_OPTIONS(UnidirectionalSequenceLSTM, UnidirectionalSequenceLSTM, p.activation,
                     p.cell_clip, p.proj_clip, p.time_major, p.asymmetric_quantize_inputs,
                     p.diagonal_recurrent_tensors)
    case UNIDIRECTIONAL_SEQUENCE_RNN:
      HEDDLE_OPTIONS(SequenceRNN, SequenceRNN, p.time_major, p.activation,
                     p.asymmetric_quantize_inputs)
    case UNIQUE: HEDDLE_OPTIONS(Unique, Unique, one(p.index_out_type))
    case UNPACK: HEDDLE_OPTIONS(Unpack, Unpack, p.num, p.axis)
    case VAR_HANDLE: HEDDLE_OPTIONS(VarHandle, VarHandle, p.container, p.shared_name)
    case WHILE: HEDDLE_OPTIONS(While, While, p.cond_subgraph_index, p.body_subgraph_index)
    default: return;
  }
    // clang-format on
#undef HEDDLE_OPTIONS
}

class Reader {
 public:
  explicit Reader(const Operator& op) : op_(op) {}

  /// As in LiteRT, an operator with no table gets zeros.
  template <typename Options, typename... Members>
  void table(Members&&... members) {
    table_ = reinterpret_cast<const flatbuffers::Table*>(op_.findOptions<Options>());
    voffset_t field = 0;
    if (table_) (read(flatbuffers::FieldIndexToOffset(field++), members), ...);
  }

 private:
  template <typename T>
  void read(voffset_t at, T& member, int fallback = 0) {
    member = static_cast<T>(table_->GetField<Stored<T>>(at, fallback) + kFirst<T>);
  }
  void read(voffset_t at, TfLiteType& member, int isIndex = 0) {
    const auto fallback = isIndex ? schema::TensorType::INT32 : schema::TensorType::FLOAT32;
    const auto type = elementTypeOf(
        static_cast<schema::TensorType>(table_->GetField(at, static_cast<int8_t>(fallback))));
    member = type ? tfliteTypeOf(*type) : kTfLiteNoType;
  }
  template <typename T>
  void read(voffset_t at, OneByDefault<T>& member) {
    read(at, member.value, 1);
  }
  template <typename T, typename Count>
  void read(voffset_t at, List<T, Count>& member) {
    const auto values = toVector<T>(table_->GetPointer<const flatbuffers::Vector<T>*>(at));
    std::ranges::fill(member.room, member.fill);
    member.count = std::min(values.size(), member.room.size());
    std::copy_n(values.begin(), member.count, member.room.begin());
  }
  template <typename T, typename Count>
  void read(voffset_t at, View<T, Count>& member) {
    const auto* values = table_->GetPointer<const flatbuffers::Vector<T>*>(at);
    member.data = values ? values->data() : nullptr;
    member.count = values ? values->size() : 0;
  }
  void read(voffset_t at, const char*& member) {
    const auto* text = table_->GetPointer<const flatbuffers::String*>(at);
    member = text ? text->c_str() : nullptr;
  }
  void read(voffset_t at, Seed& seed) {
    seed.value = static_cast<int>(table_->GetField<int64_t>(at, 0));
  }
  void read(voffset_t, Skip&) {}

  const Operator& op_;
  const flatbuffers::Table* table_ = nullptr;
};

class Writer {
 public:
  explicit Writer(flatbuffers::FlatBufferBuilder& builder) : builder_(builder) {}

  template <typename Options, typename... Members>
  void table(Members&&... members) {
    voffset_t field = 0;
    (write(flatbuffers::FieldIndexToOffset(field++), members), ...);
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (const auto& add : fields_) add();
    written = {schema::BuiltinOptionsTraits<Options>::enum_value,
               schema::BuiltinOptions2Traits<Options>::enum_value, builder_.EndTable(start)};
  }

  WrittenOptions written;

 private:
  template <typename T>
  void scalar(voffset_t at, T value, T fallback = 0) {
    fields_.emplace_back([=, this] { builder_.AddElement<T>(at, value, fallback); });
  }
  void offset(voffset_t at, flatbuffers::Offset<void> value) {
    fields_.emplace_back([=, this] { builder_.AddOffset(at, value); });
  }

  template <typename T>
  void write(voffset_t at, T& member, int fallback = 0) {
    scalar<Stored<T>>(at, static_cast<Stored<T>>(member) - kFirst<T>, fallback);
  }
  void write(voffset_t at, TfLiteType& member, int = 0) {
    scalar<int8_t>(at, static_cast<int8_t>(schemaTypeOf(member)), -1);
  }
  template <typename T>
  void write(voffset_t at, OneByDefault<T>& member) {
    write(at, member.value, 1);
  }
  template <typename T, typename Count>
  void write(voffset_t at, List<T, Count>& member) {
    const size_t count = std::min<size_t>(member.count, member.room.size());
    offset(at, builder_.CreateVector(member.room.data(), count).Union());
  }
  template <typename T, typename Count>
  void write(voffset_t at, View<T, Count>& member) {
    if (member.data) offset(at, builder_.CreateVector(member.data, member.count).Union());
  }
  void write(voffset_t at, const char*& member) {
    if (member) offset(at, builder_.CreateString(member).Union());
  }
  void write(voffset_t at, Seed& seed) { scalar<int64_t>(at, seed.value); }
  void write(voffset_t, Skip&) {}

  flatbuffers::FlatBufferBuilder& builder_;
  /// A table can start only after its vectors and strings.
  std::vector<std::function<void()>> fields_;
};

}  // namespace

BuiltinData readOptions(const Operator& op) {
  BuiltinData data{};
  Reader reader(op);
  visit(op.builtin(), data.data(), 0, reader);
  return data;
}

WrittenOptions writeOptions(flatbuffers::FlatBufferBuilder& builder, int code, const void* data,
                            int rank) {
  Writer writer(builder);
  if (data)
    visit(static_cast<schema::BuiltinOperator>(code), const_cast<void*>(data), rank, writer);
  return writer.written;
}

schema::TensorType schemaTypeOf(TfLiteType type) {
  for (const schema::TensorType candidate : schema::EnumValuesTensorType()) {
    const std::optional<ElementType> element = elementTypeOf(candidate);
    if (element && tfliteTypeOf(*element) == type) return candidate;
  }
  return schema::TensorType::FLOAT32;
}

}  // namespace heddle::tflite
