#include "kernels/cuda/print.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <set>
#include <vector>

#include "kernels/loop/emitter.h"

namespace dy2st::kernels::cuda {
namespace {

using graph::DType;
using loop::Id;
using loop::kNone;
using loop::Node;
using loop::Opcode;
using std::string;
using std::to_string;

// These stand for statements of their own.
constexpr const char *kSuspend = "suspend", *kPass = "pass";

// A Call node holds the address of its name. There are only a few hundred.
int64_t address_of(const string& name) {
  static std::mutex mutex;
  static auto* const names = new std::set<string>();
  const std::lock_guard lock(mutex);
  return std::bit_cast<int64_t>(&*names->insert(name).first);
}

const string& callee(const Node& call) { return *std::bit_cast<const string*>(call.imm); }
bool calls(const Node& node, const char* name) {
  return node.op == Opcode::Call && callee(node) == name;
}

string type_name(DType dtype) { return string(graph::name(dtype)); }

string integer(int64_t number) {
  return number == INT64_MIN ? "(-" + to_string(INT64_MAX) + "ll - 1)" : to_string(number) + "ll";
}

class Printer {
 public:
  explicit Printer(const loop::Function& function) : function_(function), nodes_(function.nodes) {}

  Printed run(std::string_view name) && {
    find_last_uses();
    is_resumable_ = std::ranges::any_of(nodes_, [](const Node& n) { return calls(n, kSuspend); });
    for (Id id = 0; id < std::ssize(nodes_); ++id) print_node(id);
    string text = tables_ + "INLINE i64 " + string(name) +
                  "(const i64* __restrict__ w, i64* state = nullptr, i64 code = 0) {\n";
    if (passed_words_ > 0) text += "  i64 passed[" + to_string(passed_words_) + "];\n";
    return {text + head_ + jumps_ + body_ + "}\n", state_words_};
  }

 private:
  // A value from outside a loop is needed until that loop's end. So are a For's counter and limit.
  void find_last_uses() {
    last_uses_.assign(nodes_.size(), kNone);
    std::vector<Id> open, ends(nodes_.size());
    for (Id id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].opens_body()) open.push_back(id);
      if (nodes_[id].op != Opcode::End) continue;
      ends[open.back()] = id;
      open.pop_back();
    }
    for (Id id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      if (node.opens_body()) open.push_back(id);
      if (node.op == Opcode::End) open.pop_back();
      if (node.op == Opcode::For) last_uses_[id] = ends[id];
      for (const Id operand : node.in) {
        if (operand == kNone) continue;
        const auto loop = std::ranges::find_if(
            open, [&](Id opener) { return opener > operand && nodes_[opener].op != Opcode::If; });
        last_uses_[operand] = std::max(last_uses_[operand], loop != open.end() ? ends[*loop] : id);
      }
    }
  }

  bool is_named(Id id) const {
    const Opcode op = nodes_[id].op;
    return role(op) != loop::Role::Leaf || op == Opcode::Variable;
  }

  string value(Id id) const {
    const Node& node = nodes_[id];
    if (is_named(id)) return "v" + to_string(id);
    if (node.op == Opcode::Parameter) return "w[" + to_string(node.imm) + "]";
    if (node.op == Opcode::Table) return "i64(table" + to_string(id) + ")";
    if (node.type.dtype == DType::Int64) return "i64(" + integer(node.imm) + ")";
    return "as_" + type_name(node.type.dtype) + "(" + integer(node.imm) + ")";
  }

  string element(const Node& access) const {
    string address = value(access.in[0]);
    if (access.in[1] != kNone)
      address += " + " + value(access.in[1]) + " * " + to_string(access.scale);
    if (access.imm != 0) address += " + " + integer(access.imm);
    return "*at<" + element_type(access.narrow.value_or(access.type.dtype)) + ">(" + address + ")";
  }

  // Signed integers would not wrap.
  string as_unsigned(Id id) const {
    return (nodes_[id].type.dtype == DType::Int64 ? "u64(" : "u32(") + value(id) + ")";
  }

  string comparison(const Node& node) const {
    constexpr const char* kSigns[] = {" == ", " != ", " < ", " <= "};
    if (static_cast<loop::Relation>(node.imm) == loop::Relation::Below) {
      return as_unsigned(node.in[0]) + " < " + as_unsigned(node.in[1]);
    }
    return value(node.in[0]) + kSigns[node.imm] + value(node.in[1]);
  }

  // Like eager on a GPU, a float that is out of an integer's range gives the nearest one.
  string conversion(const Node& node) const {
    const DType from = nodes_[node.in[0]].type.dtype, to = node.type.dtype;
    if (!is_float(from) || is_float(to)) return type_name(to) + "(" + value(node.in[0]) + ")";
    return string(from == DType::Float32 ? "__float2" : "__double2") +
           (to == DType::Int32 ? "int" : "ll") + "_rz(" + value(node.in[0]) + ")";
  }

  string expression(const Node& node) const {
    constexpr const char* kRoundings[] = {"rint", "floor", "ceil", "trunc"};
    const DType dtype = node.type.dtype;
    const string type = type_name(dtype), suffix = dtype == DType::Float32 ? "f(" : "(";
    const auto operand = [&](int i) { return node.in[i] == kNone ? string() : value(node.in[i]); };
    const string a = operand(0), b = operand(1), c = operand(2);
    const auto wrapping = [&](const char* sign) {
      return is_float(dtype)
                 ? a + sign + b
                 : type + "(" + as_unsigned(node.in[0]) + sign + as_unsigned(node.in[1]) + ")";
    };
    const auto on_bits = [&](const char* sign, const char* before = "") {
      return "as_" + type + "(" + before + "bits(" + a + ")" + sign + "bits(" + b + "))";
    };
    switch (node.op) {
      case Opcode::Add: return wrapping(" + ");
      case Opcode::Sub: return wrapping(" - ");
      case Opcode::Mul: return wrapping(" * ");
      case Opcode::MulHigh: return "__mul64hi(" + a + ", " + b + ")";
      case Opcode::Div: return a + " / " + b;
      case Opcode::Fma:
        return "fma" + suffix + ((node.imm & 1) != 0 ? "-" : "") + a + ", " + b +
               ((node.imm & 2) != 0 ? ", -" : ", ") + c + ")";
      case Opcode::Lesser: return a + " < " + b + " ? " + a + " : " + b;
      case Opcode::Greater: return a + " > " + b + " ? " + a + " : " + b;
      case Opcode::Sqrt: return "sqrt" + suffix + a + ")";
      case Opcode::Round: return kRoundings[node.imm] + suffix + a + ")";
      case Opcode::RoundToHalf: return "from_half(to_half(" + a + "))";
      case Opcode::And: return on_bits(" & ");
      case Opcode::AndNot: return on_bits(" & ", "~");
      case Opcode::Or: return on_bits(" | ");
      case Opcode::Xor: return on_bits(" ^ ");
      case Opcode::ShiftLeft: return wrapping(" << ");
      case Opcode::ShiftRight: return wrapping(" >> ");
      case Opcode::ShiftSigned: return a + " >> " + b;
      case Opcode::Compare: return comparison(node);
      case Opcode::Select: return a + " ? " + b + " : " + c;
      case Opcode::Convert: return conversion(node);
      case Opcode::Bitcast: return "as_" + type + "(bits(" + a + "))";
      case Opcode::Load: return element(node);
      case Opcode::Get: return std::string(a);
      default: throw graph::InternalError("a CUDA kernel has an instruction for vectors");
    }
  }

  void line(const string& text) { body_ += string(2 * depth_, ' ') + text + "\n"; }
  void open(const string& text) { line(text + " {"), ++depth_; }
  void close() { --depth_, line("}"); }

  // No jump may pass a declaration.
  string declared(Id id, const string& type) {
    if (!is_resumable_) return type + " " + value(id);
    head_ += "  " + type_name(nodes_[id].type.dtype) + " " + value(id) + ";\n";
    return value(id);
  }

  void print_suspension(Id id) {
    const string code = value(nodes_[id].in[0]), label = "resume" + to_string(id);
    string saves, restores;
    size_t count = 0;
    for (Id earlier = 0; earlier < id; ++earlier) {
      if (last_uses_[earlier] < id || !is_named(earlier)) continue;
      const string place = "state[" + to_string(count++) + "]";
      saves += " " + place + " = bits(" + value(earlier) + ");";
      restores += " " + value(earlier) + " = as_" + type_name(nodes_[earlier].type.dtype) + "(" +
                  place + ");";
    }
    state_words_ = std::max(state_words_, count);
    jumps_ += "  if (code == " + code + ") goto " + label + ";\n";
    line("if (threadIdx.x == 0) {" + saves + " }");
    line("return " + code + ";");
    line(label + ":" + restores);
    line("barrier();");
  }

  void print_call(Id id) {
    const Node& node = nodes_[id];
    if (calls(node, kSuspend)) return print_suspension(id);
    if (calls(node, kPass)) {
      passed_words_ = std::max(passed_words_, nodes_[node.in[0]].imm + 1);
      return line("passed[" + value(node.in[0]) + "] = " + value(node.in[1]) + ";");
    }
    string text = callee(node);
    if (!text.ends_with(')')) {
      for (size_t i = 0; i < node.in.size() && node.in[i] != kNone; ++i) {
        text += (i == 0 ? "(" : ", ") + value(node.in[i]);
      }
      text += node.in[0] == kNone ? "()" : ")";
    }
    // A Four has no type in the IR.
    const bool is_four = text.starts_with("fetch<") || text.starts_with("pack<");
    const string type = is_four ? "auto" : type_name(node.type.dtype);
    line((last_uses_[id] == kNone ? "" : declared(id, type) + " = ") + text + ";");
  }

  void print_node(Id id) {
    const Node& node = nodes_[id];
    const string type = type_name(node.type.dtype), self = value(id);
    switch (node.op) {
      case Opcode::Parameter:
      case Opcode::Constant: return;
      case Opcode::Table:
        tables_ += "__device__ const i64 table" + to_string(id) + "[] = {";
        for (const int64_t word : function_.list(node)) tables_ += integer(word) + ", ";
        tables_ += "};\n";
        return;
      case Opcode::Variable: return line(declared(id, type) + " = 0;");
      case Opcode::Set: return line(value(node.in[0]) + " = " + value(node.in[1]) + ";");
      case Opcode::Store:
        return line(element(node) + " = " + element_type(node.narrow.value_or(node.type.dtype)) +
                    "(" + value(node.in[3]) + ");");
      case Opcode::Keep: return;
      case Opcode::Call: return print_call(id);
      case Opcode::For:
        return open("for (" + declared(id, type) + " = " + value(node.in[0]) + "; " + self + " < " +
                    value(node.in[1]) + "; " + self + " += " + to_string(node.imm) + ")");
      case Opcode::Loop: return open("for (;;)");
      case Opcode::Break: return line("if (!" + value(node.in[0]) + ") break;");
      case Opcode::If: return open("if (" + value(node.in[0]) + ")");
      case Opcode::Else: return close(), open("else");
      case Opcode::End: return close();
      case Opcode::Return:
        return line("return " + (node.in[0] == kNone ? "0" : value(node.in[0])) + ";");
      default: line(declared(id, type) + " = " + expression(node) + ";");
    }
  }

  const loop::Function& function_;
  const std::vector<Node>& nodes_;
  std::vector<Id> last_uses_;
  bool is_resumable_ = false;
  string tables_, head_, jumps_, body_;
  int depth_ = 1;
  int64_t passed_words_ = 0;
  size_t state_words_ = 0;
};

}  // namespace

loop::Value word(loop::Builder& builder, size_t position) {
  return builder.int64(0).emitter().share(
      {.op = Opcode::Parameter, .imm = static_cast<int64_t>(position)});
}

loop::Value call(loop::Builder& builder, const string& name, DType dtype,
                 std::initializer_list<loop::Value> arguments) {
  Node node{.op = Opcode::Call, .type = widened(dtype), .imm = address_of(name)};
  std::ranges::transform(arguments, node.in.begin(), &loop::Value::id);
  return builder.int64(0).emitter().append(node).named(dtype);
}

void call_with_words(loop::Builder& builder, const string& name,
                     std::span<const loop::Value> words) {
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    call(builder, kPass, DType::Int64, {builder.int64(i), words[i]});
  }
  call(builder, name + "(passed)", DType::Int64);
}

void suspend(loop::Builder& builder, int64_t code) {
  call(builder, kSuspend, DType::Int64, {builder.int64(code)});
}

string element_type(DType dtype) { return dtype == DType::Bool ? "b8" : type_name(dtype); }

Printed print(const loop::Function& function, std::string_view name) {
  return Printer(function).run(name);
}

}  // namespace dy2st::kernels::cuda
