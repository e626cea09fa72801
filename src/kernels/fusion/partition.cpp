// One pass from the last node to the first. On reaching a node, every kernel that reads it is
// known, with the elements that it reads, so the cost of computing it in each is known too. Units
// are made in the reverse of the order they run in, so a new one may feed any other.
#include "kernels/fusion/partition.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "graph/product_kinds.h"
#include "kernels/fusion/draft.h"
#include "kernels/fusion/lower.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Kind;

constexpr double kTolerableWork = 1.25;   // Times the node's elements.
constexpr int kCheapCost = 6;             // Such a node costs less to compute again than to store,
constexpr double kManyRepeats = 8;        // unless each element is used this often,
constexpr double kNegligibleWork = 2048;  // in a kernel of more elements than this.
constexpr size_t kSiblingsTried = 4;

// A node that outgrows the cache, but is made of tensors that are far smaller, is worth computing a
// few times over at a higher cost. Differences between all pairs of points are like that.
constexpr double kUncachedBytes = 1 << 20, kFarSmaller = 16, kFewRepeats = 3;
constexpr int kModerateCost = 16;
constexpr int kCostOfAStore = 24;  // Of such a node, with loading it again.

constexpr double kLongReduction = 1 << 15;
constexpr double kLargeBytes = 1 << 23;  // Where holding one more tensor starts to matter.

// A draft, a product, or else the checkpoint.
struct Unit {
  std::unique_ptr<Draft> draft;
  std::optional<NodeId> product;
};

class Partition {
 public:
  explicit Partition(const Prepared& prepared)
      : prepared_(prepared),
        graph_(prepared.graph),
        survey_(prepared),
        readers_(graph_.size()),
        homes_(graph_.size(), -1),
        destinations_(graph_.size()),
        loaded_by_(graph_.size(), -1) {}

  Program run() && {
    bind_arguments();
    for (size_t n = graph_.size(); n-- > 0;) visit(static_cast<NodeId>(n));
    for (const Unit& unit : units_ | std::views::reverse) add_steps(unit);
    return std::move(program_);
  }

 private:
  void bind_arguments() {
    int argument = 0;
    for (const NodeId id : graph_.parameters) {
      homes_[index(id)] =
          program_.add({Buffer::Kind::Parameter, graph_.dtype(id), survey_.count(id), argument++});
    }
    for (const auto& [node, overwrites, is_handed] : graph_.outputs) {
      const BufferId buffer = overwrites >= 0
                                  ? add_version(homes_[index(graph_.parameters[overwrites])])
                                  : program_.add({Buffer::Kind::Result, graph_.dtype(node),
                                                  survey_.count(node), argument++});
      if (possibly(survey_.count(node) != 0))
        destinations_[index(survey_.dense_source(node))].push_back(buffer);
    }
  }

  // Another value in the same memory.
  BufferId add_version(BufferId buffer) { return program_.add(program_.buffers[buffer]); }

  int next_position() const { return static_cast<int>(units_.size()); }

  // The node must be in memory before the unit at this position runs.
  void require(NodeId id, int position) {
    int& earliest = loaded_by_[index(id)];
    earliest = std::max(earliest, position);
  }

  Draft& add_draft(NodeId root, BufferId buffer, std::span<const Size> strides, Size offset = 0) {
    units_.push_back({std::make_unique<Draft>(survey_, readers_, next_position(), root, buffer,
                                              strides, offset)});
    return *units_.back().draft;
  }

  Draft& add_whole_draft(NodeId root, BufferId buffer) {
    // Attention may have a layout of its own, and then it is a view of it that is row-major.
    const Placement where = survey_.placement(root);
    return add_draft(
        root, buffer,
        where.base == root ? where.strides : graph::row_major_strides(graph_.shape(root)));
  }

  std::vector<Draft*> readers_of(NodeId id) const {
    std::vector<Draft*> drafts = readers_[index(id)];
    std::erase_if(drafts, [&](const Draft* draft) { return !draft->demands(id); });
    return drafts;
  }

  void visit(NodeId id) {
    if (id == prepared_.passed) {
      require(survey_.dense_source(id), next_position());
      units_.emplace_back();
    }
    const Op op = graph_.op(id);
    if (op == Op::Reshape) return visit_reshape(id);

    const bool is_wanted = !destinations_[index(id)].empty() || loaded_by_[index(id)] >= 0;
    std::vector<Draft*> readers;
    if (!is_generated(op)) readers = readers_of(id);
    if (survey_.facts(id).from_reduce && !prepared_.partial_results.contains(id)) {
      for (Draft* reader : readers) reader->try_hoisting(id);
    }
    if (is_running_total(id, readers)) return store(id, readers, false);
    if (!is_wanted && !must_stand_alone(id)) {
      if (readers.size() == 1) readers[0]->try_unrolling(id, most_work(id));
      if (is_worth_absorbing(id, readers)) {
        std::erase_if(
            readers, [&](Draft* reader) { return !is_too_late(id, reader) && reader->absorb(id); });
      }
    }
    if (is_wanted || !readers.empty()) store(id, readers);
  }

  // It has no buffer of its own. Who cannot see through it loads from its base.
  void visit_reshape(NodeId id) {
    const NodeId base = survey_.placement(id).base;
    for (Draft* reader : readers_of(id)) {
      if (survey_.is_always_stored(base) || !reader->absorb(id)) require(base, reader->position());
    }
  }

  bool must_stand_alone(NodeId id) const {
    return survey_.is_always_stored(id) || prepared_.partial_results.contains(id) ||
           gathers_before_update(id);
  }

  // If this ran after the update, the whole of its source would have to be saved for it.
  bool gathers_before_update(NodeId id) const {
    if (graph_.op(id) != Op::Gather) return false;
    const NodeId source = survey_.placement(graph_.inputs(id)[0]).base;
    const auto update = updated_.find(source);
    if (update == updated_.end() || survey_.typical_count(id) >= survey_.typical_count(source)) {
      return false;
    }
    const std::vector<Draft*> readers = readers_of(id);
    const auto is_late = [&](const Draft* reader) { return reader->position() <= update->second; };
    return readers.empty() || std::ranges::any_of(readers, is_late);
  }

  // A long reduction does not wait behind products, as a bias's gradient would for the optimizer.
  // Its operand would leave the cache, and could not be freed.
  bool is_too_late(NodeId id, const Draft* reader) const {
    return graph::info(graph_.op(id)).kind == Kind::Reduce && reader->position() < first_product_ &&
           !prepared_.unstored.contains(id) &&
           survey_.typical_count(graph_.inputs(id)[0]) >= kLongReduction;
  }

  // A sum of large results is brought up to date as each is made, or all would wait for the last.
  bool is_running_total(NodeId id, std::span<Draft* const> readers) const {
    const auto is_large_result = [&](NodeId term) {
      const Facts& facts = survey_.facts(term);
      return (facts.from_product || facts.from_reduce) && bytes_of(term) >= kLargeBytes;
    };
    return graph_.op(id) == Op::Add && readers.size() == 1 &&
           readers[0]->position() < first_product_ &&
           std::ranges::all_of(graph_.inputs(id), is_large_result);
  }

  double bytes_of(NodeId id) const {
    return survey_.typical_count(id) * static_cast<double>(item_size(graph_.dtype(id)));
  }
  bool is_uncached(NodeId id) const { return bytes_of(id) >= kUncachedBytes; }

  // As the results of batch norm are, and of what follows it. Only its statistics need storing.
  bool rescales_one_tensor(NodeId id) const {
    const Facts& facts = survey_.facts(id);
    return facts.is_normalized && !facts.from_reduce && facts.cost <= kModerateCost &&
           facts.stream && *facts.stream != id && survey_.is_always_stored(*facts.stream) &&
           is_uncached(id);
  }

  // As a bias of halves is, which a product can then take as it lies.
  bool widens_a_vector(NodeId id) const {
    if (graph_.op(id) != Op::Cast || graph_.shape(id).size() != 1) return false;
    const NodeId source = graph_.inputs(id)[0];
    return graph_.op(source) == Op::Input && is_narrow(graph_.dtype(source));
  }

  // Its source is the smaller one to store, and to load again.
  bool widens(NodeId id) const {
    return graph_.op(id) == Op::Cast &&
           item_size(graph_.dtype(id)) > item_size(graph_.dtype(graph_.inputs(id)[0]));
  }

  double most_work(NodeId id) const {
    if (widens_a_vector(id) || prepared_.unstored.contains(id))
      return std::numeric_limits<double>::infinity();
    const Facts& facts = survey_.facts(id);
    const double count = survey_.typical_count(id);
    if (rescales_one_tensor(id) || widens(id)) return count * kFewRepeats;
    // A product's epilogue stores for free what would otherwise be computed from the product.
    if (facts.from_reduce || facts.from_product) return count * kTolerableWork;
    if (facts.cost <= kCheapCost) return std::max(count * kManyRepeats, kNegligibleWork);
    const bool swells = is_uncached(id) && facts.loaded * kFarSmaller <= count;
    return count * (swells && facts.cost <= kModerateCost ? kFewRepeats : kTolerableWork);
  }

  bool is_worth_absorbing(NodeId id, std::span<Draft* const> readers) const {
    double work = 0;
    for (const Draft* reader : readers) work += reader->work(id);
    if (work <= most_work(id)) return true;
    if (!survey_.facts(id).from_product || work > kFewRepeats * survey_.typical_count(id)) {
      return false;
    }
    // The backward pass of an activation loads its input, and can do without what that gave.
    const Draft* const first = std::ranges::max(readers, {}, &Draft::position);
    return std::ranges::all_of(readers, [&](const Draft* reader) {
      int budget = is_uncached(id) ? kCostOfAStore : kCheapCost;
      return reader == first || follows_from_loads(id, *reader, budget);
    });
  }

  // Whether elementwise work within the budget gives the node from what the draft demands anyway.
  bool follows_from_loads(NodeId id, const Draft& draft, int& budget) const {
    budget -= cost_of(graph_.op(id));
    if (!is_elementwise(graph_.op(id)) || budget < 0) return false;
    return std::ranges::all_of(graph_.inputs(id), [&](NodeId input) {
      return is_generated(graph_.op(input)) || draft.demands(input) ||
             follows_from_loads(input, draft, budget);
    });
  }

  void store(NodeId id, std::span<Draft* const> readers, bool may_wait = true) {
    const BufferId home = homes_[index(id)] = choose_home(id);
    for (const BufferId destination : destinations_[index(id)]) {
      if (program_.buffers[destination].memory == program_.buffers[home].memory) continue;
      require(id, next_position());
      add_whole_draft(id, destination);
    }

    const Op op = graph_.op(id);
    const Kind kind = graph::info(op).kind;
    if (op == Op::Input || op == Op::Literal) return;
    if (writes_over_base(op)) write_base_first(id);
    if (kind == Kind::Product) return add_product(id);
    if (op == Op::Update) return add_update(id);
    if (op == Op::Concat && !suits_one_draft(graph_, id)) return add_parts(id);
    const bool is_computed = kind != Kind::Leaf && op != Op::View;
    const bool may_join = may_wait && is_computed && !is_scan(op) && !gathers_before_update(id);
    if (may_join && join_kernel(id, readers)) return;
    Draft& draft = add_whole_draft(id, home);
    if (is_computed) draft.absorb_root(id);
    siblings_[survey_.facts(id).region].push_back(&draft);
  }

  BufferId choose_home(NodeId id) {
    if (graph_.op(id) == Op::Input) return homes_[index(id)];
    if (graph_.op(id) == Op::Literal) {
      const auto bits = graph_.attrs(id);
      return program_.add({Buffer::Kind::Literal, graph_.dtype(id), survey_.count(id), -1,
                           std::vector(bits.begin(), bits.end())});
    }
    const std::vector<BufferId>& destinations = destinations_[index(id)];
    if (destinations.empty()) return program_.add_temporary(graph_.dtype(id), survey_.count(id));
    // An update of a parameter that goes back to that parameter need not move the rest of it.
    const BufferId updated = homes_[index(survey_.facts(id).update_root)];
    for (const BufferId destination : destinations) {
      if (program_.buffers[destination].memory == updated) return destination;
    }
    return destinations.front();
  }

  // Has a kernel store the node, if one runs early enough and has suitable loops: the first to read
  // it, or else one that may share loads or work with it.
  bool join_kernel(NodeId id, std::span<Draft* const> readers) {
    int earliest = loaded_by_[index(id)] + 1;
    for (const Draft* reader : readers) earliest = std::max(earliest, reader->position());
    std::vector<Draft*> hosts;
    if (!prepared_.partial_results.contains(id)) hosts.assign(readers.begin(), readers.end());
    if (!survey_.facts(id).from_product) {
      const auto recent = siblings_[survey_.facts(id).region] | std::views::reverse;
      for (Draft* sibling : recent | std::views::take(kSiblingsTried)) {
        if (!sibling->demands(id)) hosts.push_back(sibling);
      }
    }
    // As an epilogue it would spare a large product its own store, but a reduction cannot be one.
    const Facts& facts = survey_.facts(id);
    if (facts.from_product && !facts.is_normalized && is_uncached(id)) {
      std::erase_if(hosts, [](const Draft* host) { return host->reduces(); });
    }
    return std::ranges::any_of(hosts, [&](Draft* host) {
      return host->position() >= earliest && !is_too_late(id, host) &&
             host->absorb_and_store(id, homes_[index(id)], most_work(id));
    });
  }

  // A Scatter finds its base where its result goes.
  std::span<const NodeId> product_operands(NodeId id) const {
    return graph_.inputs(id).subspan(writes_over_base(graph_.op(id)) ? 1 : 0);
  }

  void add_product(NodeId id) {
    for (const NodeId input : product_operands(id)) {
      require(survey_.placement(input).base, next_position());
    }
    first_product_ = next_position();
    units_.push_back({.product = id});
  }

  // The base is written to the same memory, and the changes then go over it.
  void write_base_first(NodeId id) {
    const NodeId base = survey_.dense_source(graph_.inputs(id)[0]);
    destinations_[index(base)].push_back(add_version(homes_[index(id)]));
    updated_[base] = next_position();
    require(base, next_position());
  }

  void add_update(NodeId id) {
    const Placement part = through(survey_.placement(id), graph_.index_map(id));
    add_draft(graph_.inputs(id)[1], homes_[index(id)], part.strides, part.offset);
  }

  void add_parts(NodeId concat) {
    const Shape strides = graph::row_major_strides(graph_.shape(concat));
    const auto axis = static_cast<size_t>(graph_.attrs(concat)[0]);
    Size start = graph_.shape(concat)[axis];
    for (const NodeId part : graph_.inputs(concat) | std::views::reverse) {
      start -= graph_.shape(part)[axis];
      add_draft(part, homes_[index(concat)], strides, start * strides[axis]);
    }
  }

  Tensor tensor_of(NodeId id) const {
    Placement where = survey_.placement(id);
    const auto shape = graph_.shape(id);
    return {homes_[index(where.base)], where.offset, Shape(shape.begin(), shape.end()),
            std::move(where.strides)};
  }

  bool holds_bfloat16(NodeId id) const {
    while (graph_.op(id) == Op::View || graph_.op(id) == Op::Reshape) id = graph_.inputs(id)[0];
    return graph_.dtype(id) == DType::BFloat16 ||
           (graph_.op(id) == Op::Cast && graph_.dtype(id) == DType::Float32 &&
            graph_.dtype(graph_.inputs(id)[0]) == DType::BFloat16);
  }

  void add_steps(const Unit& unit) {
    if (unit.draft) {
      for (Kernel& kernel : lower(*unit.draft, survey_, homes_)) {
        program_.steps.push_back({.kernel = std::move(kernel)});
      }
    } else if (unit.product) {
      const NodeId id = *unit.product;
      ProductCall call{graph_.op(id), graph_.dtype(graph_.inputs(id)[0]), {}, tensor_of(id)};
      call.attrs.assign(graph_.attrs(id).begin(), graph_.attrs(id).end());
      for (const NodeId input : product_operands(id)) call.operands.push_back(tensor_of(input));
      if (is_attention(call.op)) call.attention = graph_.attention_options(id);
      if (call.op == Op::MatMul && is_narrow(graph_.dtype(graph_.inputs(id)[1]))) {
        call.right_dtype = graph_.dtype(graph_.inputs(id)[1]);
      }
      call.in_bfloat16 =
          std::ranges::all_of(graph_.inputs(id), [&](NodeId x) { return holds_bfloat16(x); });
      if (is_convolution(call.op)) call.conv = graph_.conv_options(id);
      program_.steps.push_back({.product = std::move(call)});
    } else {
      const BufferId flag = homes_[index(survey_.dense_source(*prepared_.passed))];
      program_.steps.push_back({.checkpoint = Checkpoint{flag}});
    }
  }

  const Prepared& prepared_;
  const graph::Graph& graph_;
  const Survey survey_;
  Program program_;
  std::vector<Unit> units_;
  int first_product_ = -1;  // The position of the earliest so far.

  // These four are by node.
  Readers readers_;
  std::vector<BufferId> homes_;                      // Where loads find it.
  std::vector<std::vector<BufferId>> destinations_;  // Where it has to be written.
  std::vector<int> loaded_by_;  // The position of the earliest unit that needs it in memory, or -1.

  // The bases of the Updates met so far, and the position of the earliest of each.
  std::unordered_map<NodeId, int> updated_;
  std::unordered_map<NodeId, std::vector<Draft*>> siblings_;  // By region.
};

}  // namespace

Program partition(const Prepared& prepared) { return Partition(prepared).run(); }

}  // namespace dy2st::kernels::fusion
