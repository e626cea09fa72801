// The IR: a functional graph of tensors that have a shape and a dtype, but no memory layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "graph/size.h"

namespace dy2st::graph {

// A broken invariant of ours, never the user's mistake.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

// Kernels compute in the first five. The narrow ones that follow exist only in memory: the builder
// widens them for arithmetic, and narrows each result. A complex value is a Complex node, which
// holds its two parts: the builder works on those, so no complex node is ever live.
// clang-format off
enum class DType : uint8_t {
  Bool, Int32, Int64, Float32, Float64,
  Int8, Int16, UInt8, UInt16, UInt32, UInt64, Float16, BFloat16,
  Complex64, Complex128,
};
// clang-format on

enum class Category : uint8_t { Bool, Unsigned, Signed, Float, Complex };

struct DTypeInfo {
  std::string_view name;
  Category category;
  uint8_t size;
  DType wide;  // What holds it in a register, or for a complex dtype, each of its parts.
};
inline constexpr DTypeInfo kDTypes[] = {
    {"bool", Category::Bool, 1, DType::Bool},      {"i32", Category::Signed, 4, DType::Int32},
    {"i64", Category::Signed, 8, DType::Int64},    {"f32", Category::Float, 4, DType::Float32},
    {"f64", Category::Float, 8, DType::Float64},   {"i8", Category::Signed, 1, DType::Int32},
    {"i16", Category::Signed, 2, DType::Int32},    {"u8", Category::Unsigned, 1, DType::Int32},
    {"u16", Category::Unsigned, 2, DType::Int32},  {"u32", Category::Unsigned, 4, DType::Int64},
    {"u64", Category::Unsigned, 8, DType::Int64},  // The same bits.
    {"f16", Category::Float, 2, DType::Float32},   {"bf16", Category::Float, 2, DType::Float32},
    {"c64", Category::Complex, 8, DType::Float32}, {"c128", Category::Complex, 16, DType::Float64},
};
constexpr size_t kDTypeCount = std::size(kDTypes);

constexpr const DTypeInfo& info(DType t) { return kDTypes[static_cast<size_t>(t)]; }
constexpr std::string_view name(DType t) { return info(t).name; }
constexpr size_t item_size(DType t) { return info(t).size; }
constexpr DType widened(DType t) { return info(t).wide; }
constexpr bool is_float(DType t) { return info(t).category == Category::Float; }
constexpr bool is_complex(DType t) { return info(t).category == Category::Complex; }
constexpr bool is_unsigned(DType t) { return info(t).category == Category::Unsigned; }
constexpr bool is_integer(DType t) {
  return is_unsigned(t) || info(t).category == Category::Signed;
}
constexpr bool is_narrow(DType t) { return widened(t) != t && !is_complex(t); }

using Shape = std::vector<Size>;
Size element_count(std::span<const Size> shape);
Shape row_major_strides(std::span<const Size> shape);

// One element. Floats of any width are held as a double, and the rest as an int64. A complex one
// is held as a float, and its imaginary part is 0.
struct Scalar {
  DType dtype;
  int64_t bits;

  // Both convert as Cast does.
  static Scalar of_int(DType dtype, int64_t value);
  static Scalar of_float(DType dtype, double value);
  int64_t as_int() const;
  double as_float() const;
};

// An affine map from a view's indices to its source's:
//   source[s] = offset[s] + sum over v of step(s, v) * view[v].
// It expresses permuting, broadcasting, slicing, selecting, flipping, diagonals, sliding windows
// and splitting an axis. Only merging axes needs Reshape.
struct IndexMap {
  IndexMap(size_t source_rank, size_t view_rank);  // All zero.

  Size& step(size_t source_axis, size_t view_axis) {
    return steps[source_axis * view_rank + view_axis];
  }
  Size step(size_t source_axis, size_t view_axis) const {
    return steps[source_axis * view_rank + view_axis];
  }

  bool operator==(const IndexMap& other) const;  // By canonical form: it assumes nothing.

  size_t view_rank;
  std::vector<Size> offset;
  std::vector<Size> steps;
};

// softmax(scale * q @ k^T + bias) @ v, for q [..., L, E], k [..., S, E], v [..., S, F] and
// bias [..., L, S]. `causal` hides key j from query i when j > i. A row whose scores are all -inf
// gives zeros.
struct AttentionOptions {
  double scale;
  bool causal;
};

// For input [N, C, spatial...] and weight [O, C / groups, kernel...]. Padding is on both sides.
struct ConvOptions {
  Shape stride, padding, dilation;
  Size groups;
};

// What a Scatter does with the element that it finds.
enum class Combine : uint8_t { Replace, Add, Mul, Min, Max };

// clang-format off
enum class Kind : uint8_t {
  Leaf, Pointwise, Compare, Movement, Reduce, Scan, Product, Effect, Host, Control, Mark,
};
// clang-format on

enum class Op : uint8_t {
#define DY_OP(name, ...) name,
#include "graph/ops.def"
#undef DY_OP
};

struct OpInfo {
  std::string_view name;
  int arity;
  Kind kind;
  uint32_t accepts;  // Bit `int(dtype)` is set for each dtype that the operands may have.
};
const OpInfo& info(Op op);

enum class NodeId : uint32_t {};
enum class ListId : uint32_t {};  // An interned list: equal lists have equal ids.
constexpr size_t index(NodeId id) { return static_cast<size_t>(id); }

struct Node {
  Op op;
  DType dtype;
  ListId shape, inputs, attrs;

  bool operator==(const Node&) const = default;
};

// What a Pointwise or Compare op means, but for Cast and Where. A unary op ignores `y`.
Scalar evaluate(Op op, Scalar x, Scalar y);
Scalar convert(Scalar x, DType dtype);  // What Cast means.

// A result of the graph, written row-major to its own buffer or over one of the inputs.
struct Output {
  NodeId node;
  int overwrites = -1;  // The position of an input of the same dtype and element count.
  // It has no buffer: the plan hands it to its host instead. So its shape may hold inner symbols.
  bool is_handed = false;
};

// Nodes are in topological order, and equal nodes are one node. Spans stay valid as it grows.
// flow.h says how nodes are grouped into branches and loops. The graph shares in owning the
// Symbols that were current when it was made.
class Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  // Appends a node as given. Use builder.h, which infers shapes, checks and folds.
  NodeId add(Op op, DType dtype, std::span<const Size> shape, std::span<const NodeId> inputs,
             std::span<const int64_t> attrs = {});

  // From here on, no node from `first` to the latest is taken to be equal to a new one.
  void forget_since(NodeId first);

  size_t size() const { return nodes_.size(); }
  Op op(NodeId id) const { return nodes_[index(id)].op; }
  DType dtype(NodeId id) const { return nodes_[index(id)].dtype; }
  std::span<const Size> shape(NodeId id) const;
  std::span<const NodeId> inputs(NodeId id) const;
  std::span<const int64_t> attrs(NodeId id) const;

  Scalar constant(NodeId id) const;     // Of a Constant, or the fill of a Pad.
  IndexMap index_map(NodeId id) const;  // Of a View or an Update.
  AttentionOptions attention_options(NodeId id) const;
  ConvOptions conv_options(NodeId id) const;
  Shape low_pads(NodeId id) const;
  Size size_value(NodeId id) const;  // Of a SizeValue, or the symbol that a Bind defines.

  // Every size in the node's shape and attributes, but for the symbol that a Bind defines.
  void for_each_size(NodeId id, const std::function<void(Size)>& visit) const;

  const std::shared_ptr<Symbols>& symbols() const;           // May be null.
  std::optional<NodeId> bind_of(SymbolId symbol) const;      // Nothing for one defined elsewhere.
  std::optional<NodeId> reusable_bind(NodeId scalar) const;  // One that is not forgotten.

  // The If or Loop that the node is directly in. A Carry is in its own loop, and the markers of a
  // scope are outside it. A leaf without inner symbols is in none, wherever it lies.
  std::optional<NodeId> scope(NodeId id) const;
  NodeId end_of(NodeId marker) const;  // The EndIf of an If, or the While of a Loop.
  NodeId next_of(NodeId carry) const;  // The Carry itself, if its While names no next.

  std::vector<NodeId> parameters;  // The Input nodes, by position. Each is dense and row-major.
  std::vector<Output> outputs;     // With the Check nodes, all that has to be computed.
  // What each Exit node gives in place of `outputs`. Each is handed over or overwrites an input.
  std::vector<std::vector<Output>> exits;
  // For how many orders of derivative the formulas that are being built give rules of their own.
  int rule_orders = 0;

 private:
  struct Tables;
  std::vector<Node> nodes_;
  std::unique_ptr<Tables> tables_;
};

// Throws InternalError unless every node agrees with its row of the op table and its shape rule.
void verify(const Graph& graph);

// Calls `visit` with what the node itself depends on, as live_nodes has it. With `has_gradients`,
// that includes all the inputs of a Route or a Rule.
void for_each_dependency(const Graph& graph, NodeId id, bool has_gradients,
                         const std::function<void(NodeId)>& visit);

// For each node, whether it is an effect, a Call, an Exit or an output, or one depends on it. A
// node depends on its inputs, the Binds of its symbols and both markers of its scope, and a Carry
// on its next. A While does not keep its Carries alive, so some that it names may be dead. Nor
// does a Route or a Rule keep more than its value.
std::vector<bool> live_nodes(const Graph& graph);

// Such as "f32[9,384]".
std::string print_type(DType dtype, std::span<const Size> shape);

// The live nodes, one on each line, with no addresses.
std::string print(const Graph& graph);

}  // namespace dy2st::graph
